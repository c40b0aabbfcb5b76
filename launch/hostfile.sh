#!/usr/bin/env bash
# Trains on the machines of a DeepSpeed hostfile, whose lines read "NAME slots=RANKS". DATA and DIR must be shared.
#
#   launch/hostfile.sh HOSTFILE DATA --out DIR [any option of `gfnet train`]
#
# Run it once, on a machine with ssh and pdsh access to the others. Or run it on each machine, with NODE_RANK set to
# the machine's line number from 0, and MASTER_ADDR to the first one's address.
set -euo pipefail
hostfile=${1:?usage: launch/hostfile.sh HOSTFILE DATA --out DIR [options]}
shift
[[ -f $hostfile ]] || { echo "there is no hostfile $hostfile" >&2; exit 1; } # DeepSpeed would run on this machine alone
options=(--hostfile "$hostfile" --master_port "${MASTER_PORT:-29500}")
if [[ -n ${NODE_RANK:-} ]]; then
    options+=(--no_ssh --node_rank "$NODE_RANK" --master_addr "${MASTER_ADDR:?NODE_RANK needs MASTER_ADDR}")
fi

# pdsh passes on only the variables in DeepSpeed's environment file, so the caches' are added to the user's own.
# They travel on command lines that others can read, which is no place for a token.
variables=$(mktemp)
for file in "$HOME/${DS_ENV_FILE:-.deepspeed_env}" "${DS_ENV_FILE:-.deepspeed_env}"; do
    if [[ -f $file ]]; then grep = "$file" >>"$variables" || true; fi
done
for name in $(compgen -e); do
    case $name in
    *TOKEN) ;;
    GFNET_* | HF_* | TRANSFORMERS_* | XDG_CACHE_HOME) printf '%s=%s\n' "$name" "${!name}" >>"$variables" ;;
    esac
done
exec 3<"$variables" && rm "$variables"
export DS_ENV_FILE=/dev/fd/3
exec deepspeed "${options[@]}" --module gfnet train "$@"
