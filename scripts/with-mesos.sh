#!/bin/bash
# Run a command in an environment in which the local Mesos works. Mesos is built for x86-64. On
# another processor, or with EMULATE=1, this script unpacks an x86-64 Python, in which Mesos then
# runs under qemu-user. That needs Debian 12 and the `qemu-user` package.
set -euo pipefail

if [[ $(uname -m) != x86_64 || -n ${EMULATE:-} ]]; then
  export GANGLINE_MESOS_SYSROOT=${XDG_CACHE_HOME:-$HOME/.cache}/gangline/sysroot
  if [[ ! -d $GANGLINE_MESOS_SYSROOT ]]; then
    mkdir -p "$(dirname "$GANGLINE_MESOS_SYSROOT")"
    work=$(mktemp -d "$GANGLINE_MESOS_SYSROOT.XXXX")
    mkdir -p "$work/lists/partial" "$work/root"
    apt=(apt-get -qq -oAPT::Architecture=amd64 -oAPT::Architectures=amd64 -oDir::Cache="$work"
      -oDir::State::Lists="$work/lists" -oDir::State::status=/dev/null -oAPT::Sandbox::User="$(id -un)")
    "${apt[@]}" update
    (cd "$work" && "${apt[@]}" download python3.11-minimal libpython3.11-minimal \
      libpython3.11-stdlib libc6 libstdc++6 libgcc-s1 zlib1g libexpat1 libffi8 libsasl2-2)
    for package in "$work"/*.deb; do dpkg -x "$package" "$work/root"; done
    mv "$work/root" "$GANGLINE_MESOS_SYSROOT"
    rm -r "$work"
  fi
fi
exec "$@"
