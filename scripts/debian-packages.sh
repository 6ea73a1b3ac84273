#!/bin/bash
# Install those of these Debian packages that are missing. Without root or apt, only say so.
set -euo pipefail

missing=()
for package in "$@"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $status == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

if ((EUID == 0)) && command -v apt-get >/dev/null; then
  echo "Installing ${missing[*]}" >&2
  export DEBIAN_FRONTEND=noninteractive
  apt-get update -qq && apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null && exit
fi
echo "Some tests need these Debian packages, or their like: ${missing[*]}" >&2
