#!/bin/bash
# Run a command where the local Mesos works. Mesos is an x86-64 build, so on another processor, or
# with EMULATE=1, it gets an x86-64 Python under qemu-user. That needs Debian 12 and `qemu-user`.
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
