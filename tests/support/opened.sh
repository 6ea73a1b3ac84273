#!/bin/bash
# `opened.sh PATH… -- COMMAND…`, inside a private mount namespace: let every user reach these paths,
# even if they are under root's home, and become COMMAND. No folder's own mode changes.
set -euo pipefail
while [[ $1 != -- ]]; do
  folder=
  IFS=/ read -ra parts <<<"${1#/}"
  for part in "${parts[@]}"; do
    folder+=/$part
    (($(stat -c 0%a "$folder") & 1)) && continue
    # Cover the private folder with an open one that has the same subfolders.
    cover=$(mktemp -d)
    mount -t tmpfs -o mode=755 none "$cover"
    while IFS= read -rd '' name; do
      mkdir "$cover/$name"
      mount --rbind "$folder/$name" "$cover/$name"
    done < <(find "$folder" -mindepth 1 -maxdepth 1 -type d -printf '%f\0')
    mount --move "$cover" "$folder"
    rmdir "$cover"
  done
  shift
done
shift
exec "$@"
