#!/bin/sh
# Gathers dicomnode and all that it needs into a folder, for install.sh.
# Usage: deploy/wheels.sh FOLDER [cpu|cuda]
set -eu
root=$(dirname "$0")/..
folder=${1:?Name a folder for the wheels.}

case ${2:-cpu} in
cpu) set -- --constraint "$root/constraints.txt" ;;
cuda) set -- ;;
*) echo "Choose cpu or cuda." >&2 && exit 2 ;;
esac
python3 -m pip wheel --quiet --wheel-dir "$folder" "$@" "$root[cluster]"
if [ $# -gt 0 ] && ls "$folder" | grep -q '^nvidia_'; then
    echo "pip took torch's CUDA build. Set PIP_EXTRA_INDEX_URL to PyTorch's CPU index," >&2
    echo "and start again with an empty folder." >&2
    exit 2
fi
cp "$root/deploy/install.sh" "$root/deploy/dicomnode.service" "$folder"
