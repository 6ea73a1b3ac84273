#!/bin/bash
# Run tests/gpu on this machine's NVIDIA GPUs, with no network. See docs/test-gpu.md.
#
#   test-gpu.sh [PYTEST_ARGUMENT…]   runs the tests
#   test-gpu.sh --prepare [VERSION]  downloads what they need, for that version of Python
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHON=${PYTHON:-python3}
wheels=build/gpu-wheels
test_tools=(hypothesis pytest pytest-timeout)

fail() {
  echo "test-gpu: $*" >&2
  exit 1
}

python_version() {
  "$PYTHON" -c 'import sys; print(*sys.version_info[:2], sep=".")'
}

prepare() {
  local version=$1 platforms=() glibc
  for glibc in 2014 _2_{17..28}; do
    platforms+=(--platform "manylinux${glibc}_$(uname -m)")
  done
  rm -rf $wheels
  "$PYTHON" -m pip download --quiet --dest $wheels --only-binary :all: \
    --python-version "$version" "${platforms[@]}" . pip setuptools "${test_tools[@]}"
  # setup.py has just fetched this, and would try to again in a checkout that lacks it.
  cp -r gangline/_pymesos $wheels/
  echo "$version" >$wheels/python-version
  echo "test-gpu: copy $wheels ($(du -sm $wheels | cut -f1) MiB) to the checkout on the GPU machine"
}

install_into() {
  local venv=$1 version
  version=$(python_version)
  [[ -f $wheels/python-version && $(<$wheels/python-version) == "$version" ]] ||
    fail "found neither a working .venv nor wheels for Python $version; on a machine with a" \
      "network, run \`scripts/test-gpu.sh --prepare $version\` and copy $wheels here"
  [[ -f gangline/_pymesos/__init__.py ]] || cp -r $wheels/_pymesos gangline/
  # pip runs from its wheel, because Debian's Python cannot install it without python3-venv.
  "$PYTHON" -m venv --clear --without-pip "$venv"
  "$venv/bin/python" "$(echo $wheels/pip-*.whl)/pip" install --quiet --disable-pip-version-check \
    --no-index --find-links "$PWD/$wheels" --editable . "${test_tools[@]}"
}

if [[ ${1-} == --prepare ]]; then
  prepare "${2:-$(python_version)}"
  exit
fi

command -v nvidia-smi >/dev/null ||
  fail "needs an NVIDIA GPU, but nvidia-smi is not on PATH; run it on a machine with one"
listed=$(nvidia-smi -L 2>&1) && grep -q '^GPU [0-9]' <<<"$listed" ||
  fail "needs a working NVIDIA GPU, but \`nvidia-smi -L\` says: $listed"

venv=.venv
if ! $venv/bin/python -Pc 'import gangline, hypothesis, pytest_timeout' 2>/dev/null; then
  venv=build/gpu-venv
  install_into $venv
fi
exec $venv/bin/python -Pum pytest tests/gpu -m gpu --verbose --tb=short "$@"
