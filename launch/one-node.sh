#!/usr/bin/env bash
# Trains on this machine's GPUs, or on CPU ranks if it has none. It keeps to CUDA_VISIBLE_DEVICES, if that is set.
#
#   launch/one-node.sh RANKS DATA --out DIR [any option of `gfnet train`]
set -euo pipefail
ranks=${1:?usage: launch/one-node.sh RANKS DATA --out DIR [options]}
shift
address=(--master_addr 127.0.0.1 --master_port "${MASTER_PORT:-29500}")
if [[ -n ${CUDA_VISIBLE_DEVICES:-} ]]; then # `deepspeed` would replace that list with 0, 1, ...
    export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$((($(nproc) + ranks - 1) / ranks))} # torchrun's default is 1
    exec torchrun --nproc-per-node "$ranks" "${address[@]}" --module gfnet train "$@"
fi
exec deepspeed --num_accelerators "$ranks" "${address[@]}" --module gfnet train "$@"
