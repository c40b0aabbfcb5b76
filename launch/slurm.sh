#!/usr/bin/env bash
# Trains under Slurm, with a rank for each GPU. A job that is preempted and requeued resumes. DATA and DIR must be shared.
#
#   sbatch --nodes 2 --gpus-per-node 8 launch/slurm.sh DATA --out DIR [any option of `gfnet train`]
#
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --signal=TERM@120
set -euo pipefail
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-120} # or the ranks get 30 s to save
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
# shellcheck disable=SC2016 # each node expands its own SLURM_NODEID
exec srun --kill-on-bad-exit bash -c 'exec torchrun --node-rank "$SLURM_NODEID" "$@"' torchrun \
    --nnodes "$SLURM_NNODES" --nproc-per-node "${RANKS_PER_NODE:-gpu}" \
    --master-addr "$first" --master-port "${MASTER_PORT:-29500}" --module gfnet train "$@" --resume
