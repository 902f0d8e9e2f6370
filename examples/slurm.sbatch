#!/usr/bin/env bash
# Trains on Slurm, and goes back into the queue whenever it has saved and stopped early:
#
#   sbatch --nodes 4 --gpus-per-node 8 --time 4:00:00 examples/slurm.sbatch CONFIG [key=value...]
#
# braidrun must be on PATH, and `output` on a file system that all nodes share.
#
#SBATCH --job-name=braid
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the time limit, each launcher is told to save and stop:
#SBATCH --signal=USR1@300
set -u

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# Preemption sends SIGTERM to this script too, and it must outlive the save.
trap : TERM

srun --cpus-per-task="$SLURM_CPUS_ON_NODE" \
  braidrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${RANKS_PER_NODE:-gpu}" \
  --rdzv-backend c10d --rdzv-endpoint "$first_node:$((20000 + SLURM_JOB_ID % 9000))" \
  --rdzv-id "$SLURM_JOB_ID" braid train "$@"
status=$?

if ((status == 75)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
