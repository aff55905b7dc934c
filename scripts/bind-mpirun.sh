#!/bin/sh
# Binds each rank of an MPI job to its share of its host. Turn MPI's own binding off:
#
#   mpirun -np 4 --bind-to none bind-mpirun.sh PROGRAM [ARGUMENT...]      Open MPI, MPICH
#   mpirun -np 4 -genv I_MPI_PIN 0 bind-mpirun.sh PROGRAM [ARGUMENT...]   Intel MPI
set -eu

rank=${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-}}
ranks=${OMPI_COMM_WORLD_LOCAL_SIZE:-${MPI_LOCALNRANKS:-}}
if [ -z "$rank" ] || [ -z "$ranks" ] || [ $# -eq 0 ]; then
	echo "usage: mpirun --bind-to none $0 PROGRAM [ARGUMENT...]" >&2
	exit 2
fi
exec "$(dirname "$(readlink -f "$0")")/bind-rank.sh" "$rank" "$ranks" "$@"
