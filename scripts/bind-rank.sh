#!/bin/sh
# Runs a program on one rank's share of this host's cores, as "cleave bind" lays them out.
#
#   bind-rank.sh LOCAL_RANK LOCAL_SIZE PROGRAM [ARGUMENT...]
#
# CLEAVE names the cleave binary if it is not on PATH.
set -eu

if [ $# -lt 3 ]; then
	echo "usage: $0 LOCAL_RANK LOCAL_SIZE PROGRAM [ARGUMENT...]" >&2
	exit 2
fi
rank=$1 ranks=$2
shift 2

layout() {
	"${CLEAVE:-cleave}" bind --ranks "$ranks" --rank "$rank" --format "$1"
}
variables=$(layout env)
numactl_args=$(layout numactl)
taskset_args=$(layout taskset)

# Each layout is a list of plain words.
# shellcheck disable=SC2086
{
	# numactl also places memory, but may be missing, or denied in a container.
	if numactl $numactl_args true 2>/dev/null; then
		exec env $variables numactl $numactl_args "$@"
	fi
	exec env $variables taskset $taskset_args "$@"
}
