#!/bin/bash
# Run mypy on the source. It cannot follow setup.cfg's package_dir, so it is shown the installed
# layout, made of links.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
mypy=$(realpath --no-symlinks "$1")
view=$(mktemp -d)
trap 'rm -r "$view"' EXIT

mkdir "$view/gangline"
ln -s "$root"/gangline/*.py "$root"/{cli,discovery,executor,framework,localcluster} "$view/gangline"
cd "$view"
"$mypy" --config-file "$root/pyproject.toml" --cache-dir "$root/.mypy_cache" -p gangline
