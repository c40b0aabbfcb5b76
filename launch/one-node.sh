#!/usr/bin/env bash
# Trains on this machine's GPUs, or on CPU ranks if it has none.
#
#   launch/one-node.sh RANKS DATA --out DIR [any option of `gfnet train`]
set -euo pipefail
ranks=${1:?usage: launch/one-node.sh RANKS DATA --out DIR [options]}
shift
exec deepspeed --num_accelerators "$ranks" --master_addr 127.0.0.1 --master_port "${MASTER_PORT:-29500}" \
    --module gfnet train "$@"
