#!/bin/sh
# Checks these files with their own programs. Nothing is started.
set -eu
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# verify wants the unit's program to exist, and only warns of a key that it does not know.
sed 's|/opt/dicomnode/bin/dicomnode|/bin/true|' dicomnode.service >"$scratch/dicomnode.service"
warnings=$(systemd-analyze verify "$scratch/dicomnode.service" 2>&1)
[ -z "$warnings" ] || { echo "$warnings" >&2 && exit 1; }
systemd-analyze security --offline=true "$scratch/dicomnode.service" | tail -n 1
docker-compose --file compose/compose.yaml --profile cluster config --quiet
promtool check rules alerts.yml
