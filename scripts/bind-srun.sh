#!/bin/sh
# Binds each task of a Slurm step to its share of its node. Turn Slurm's own binding off:
#
#   srun --cpu-bind=none bind-srun.sh PROGRAM [ARGUMENT...]
set -eu

if [ -z "${SLURM_STEP_TASKS_PER_NODE:-}" ] || [ $# -eq 0 ]; then
	echo "usage: srun --cpu-bind=none $0 PROGRAM [ARGUMENT...]" >&2
	exit 2
fi

# "2(x3),1" means three nodes of two tasks, then one node of one.
ranks=$(echo "$SLURM_STEP_TASKS_PER_NODE" | awk -v RS=, -F '[(x)]+' -v node="$SLURM_NODEID" '
	{ node -= ($2 == "" ? 1 : $2) }
	node < 0 { print $1 + 0; exit }')
exec "$(dirname "$(readlink -f "$0")")/bind-rank.sh" "$SLURM_LOCALID" "$ranks" "$@"
