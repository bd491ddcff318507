#!/bin/sh
# Installs from the wheels beside this file, with no network.
# Usage: install.sh [FOLDER], by default /opt/dicomnode
set -eu
target=${1:-/opt/dicomnode}

if [ -e "$target" ]; then
    echo "$target exists. Stop the node and move it away, so that you can go back to it." >&2
    exit 2
fi
python3 -m venv "$target"
"$target/bin/pip" install --quiet --no-index --find-links "$(dirname "$0")" "dicomnode[cluster]"
