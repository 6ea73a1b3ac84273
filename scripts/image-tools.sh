#!/bin/bash
# Usage: image-tools.sh FOLDER
# Put Apptainer and a container registry into FOLDER/bin, for the tests and benchmarks of images.
set -euo pipefail
mkdir -p "$1"
folder=$(realpath "$1")
rm -rf "$folder"/{bin,apptainer,registry}
mkdir "$folder"/{bin,registry}

# Debian 12 has no Apptainer.
if ! apptainer=$(command -v apptainer); then
  if ! command -v micromamba >/dev/null; then
    echo "Cannot go on without Apptainer, or micromamba to fetch it from conda-forge." >&2
    exit 1
  fi
  micromamba create --quiet --yes --always-copy --prefix "$folder/apptainer" \
    --override-channels --channel conda-forge 'apptainer=1.4' >/dev/null
  apptainer=$folder/apptainer/bin/apptainer
fi
ln -s "$apptainer" "$folder/bin/apptainer"

# Installing this package would start a registry that listens on every address.
cd "$folder/registry"
download() { apt-get -qq -oAPT::Sandbox::User="$(id -un)" download docker-registry; }
download 2>/dev/null || { apt-get update -qq && download; }
dpkg -x docker-registry_*.deb .
ln -s "$folder/registry/usr/bin/docker-registry" "$folder/bin/docker-registry"
