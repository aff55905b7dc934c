#!/bin/bash
# A sample job: one model over two nodes, with a rank on each of their two sockets.
#
#   sbatch scripts/slurm-job.sh MODEL "A prompt"
#
#SBATCH --job-name=cleave
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=00:30:00
set -euo pipefail

model=${1:?usage: sbatch slurm-job.sh MODEL PROMPT}
prompt=${2:?usage: sbatch slurm-job.sh MODEL PROMPT}
# Slurm runs a copy of this file, so $0 does not lead to the other scripts.
scripts=${CLEAVE_SCRIPTS:-$SLURM_SUBMIT_DIR/scripts}

# srun hands these to every task. The port differs between jobs that share a node.
MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
CLEAVE_JOB_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
export MASTER_ADDR MASTER_PORT CLEAVE_JOB_TOKEN

srun --export=ALL --kill-on-bad-exit=1 --cpu-bind=none \
	"$scripts/bind-srun.sh" "${CLEAVE:-cleave}" generate --model "$model" -- "$prompt"
