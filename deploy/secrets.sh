#!/bin/sh
# Makes a cluster's certificates; and for the Compose file, the console's and Orthanc's password.
# Usage: deploy/secrets.sh NEW_FOLDER
set -eu
# The folder guards them, since a container's user must be able to read the files.
mkdir -m 700 "${1:?Name a new folder.}"
cd "$1"

certify() {
    name=$1 && shift
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 825 \
        -subj "/CN=$name" -keyout "$name.key" -out "$name.crt" "$@"
}
certify cluster-ca -addext keyUsage=critical,keyCertSign
certify cluster -CA cluster-ca.crt -CAkey cluster-ca.key -addext basicConstraints=CA:FALSE
certify console -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1
rm cluster-ca.key
printf '{"AuthenticationEnabled": true, "RegisteredUsers": {"admin": "%s"}}\n' \
    "$(openssl rand -hex 16)" >orthanc.json
chmod 644 ./*
