#!/bin/bash
# `isolated.sh GPUS COMMAND…`, inside a private mount namespace: lay out what Mesos's gpu/nvidia
# isolator needs on a machine with no GPU, and become COMMAND. In a task, opening /dev/nvidiaN then
# gives ENXIO for a granted GPU and EPERM for any other.
set -euo pipefail
gpus=$1
shift
mount -t tmpfs none /run

# Mesos 1.11.0 reads only the old layout of the loader's cache, with no trailing extension.
ldconfig -X -c compat -C /run/ld.so.cache
python3 - <<'PYTHON'
import pathlib, struct
path = pathlib.Path("/run/ld.so.cache")
cache = bytearray(path.read_bytes())
header = cache.index(b"glibc-ld.so.cache1.1")
entries, strings = struct.unpack_from("<II", cache, header + 20)
struct.pack_into("<I", cache, header + 32, 0)
path.write_bytes(cache[: header + 48 + 24 * entries + strings])
PYTHON
mount --bind /run/ld.so.cache /etc/ld.so.cache

mkdir /run/dev
mount -t tmpfs none /run/dev
node() { mknod -m 666 "/run/dev/$1" c "$2" "$3"; }
node null 1 3; node zero 1 5; node random 1 8; node urandom 1 9
node nvidiactl 195 255; node nvidia-uvm 240 0
for ((minor = 0; minor < gpus; minor++)); do node "nvidia$minor" 195 "$minor"; done
mkdir /run/dev/infiniband
node infiniband/uverbs0 231 192; node infiniband/rdma_cm 10 58
ln -s /proc/self/fd /run/dev/fd
mkdir -m 1777 /run/dev/shm
mount --move /run/dev /dev

exec "$@"
