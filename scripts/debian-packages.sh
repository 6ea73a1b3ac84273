#!/bin/bash
# Usage: debian-packages.sh NEEDED... [--optional PACKAGE...]
# When run as root, install whichever of these Debian packages are missing. Then, as any user, list
# those that are still missing. Fail if a NEEDED package is among them.
set -euo pipefail

# Look for what the package provides, which may have come from another package or distribution.
present() {
  case $1 in
    python3-venv) "${PYTHON:-python3}" -c 'import ensurepip, venv' ;;
    libsasl2-2) PATH=$PATH:/sbin:/usr/sbin ldconfig -p | grep -F libsasl2.so.2 ;;
    libc6-dev) [[ -e /usr/include/stdio.h ]] ;;
    pocl-opencl-icd) compgen -G '/etc/OpenCL/vendors/pocl*.icd' ;;
    zookeeper) [[ -e /usr/share/java/zookeeper.jar ]] ;;
    default-jre-headless) command -v java ;;
    gcc) command -v cc ;;
    iproute2) command -v ip ;;
    qemu-user) command -v qemu-x86_64 ;;
    systemd) command -v systemd-analyze ;;
    *) command -v "$1" || [[ $(dpkg-query -Wf '${db:Status-Status}' "$1") == installed ]] ;;
  esac &>/dev/null
}

missing() {
  local package absent=()
  for package in "$@"; do
    present "$package" || absent+=("$package")
  done
  echo "${absent[*]}"
}

# Try to install the missing packages, then print those that are still missing.
provide() {
  local absent
  read -ra absent <<<"$(missing "$@")"
  if ((${#absent[@]} && EUID == 0)) && command -v apt-get >/dev/null; then
    echo "Installing ${absent[*]}" >&2
    export DEBIAN_FRONTEND=noninteractive
    # Ignore a failure: apt prints its cause, and the caller lists what is still missing.
    { apt-get update -qq && apt-get install -qq --no-install-recommends "${absent[@]}"; } >/dev/null ||
      true
  fi
  missing "${absent[@]}"
}

needed=()
while (($#)) && [[ $1 != --optional ]]; do
  needed+=("$1")
  shift
done
lacking=$(provide "${needed[@]}")
lacking_optional=$(provide "${@:2}")

if [[ -n $lacking ]]; then
  echo "Cannot go on without these packages. On Debian 12, as root:"
  echo "    apt install $lacking"
fi >&2
if [[ -n $lacking_optional ]]; then
  echo "Some tests are left out without these optional packages. On Debian 12, as root:"
  echo "    apt install $lacking_optional"
fi >&2
[[ -z $lacking ]]
