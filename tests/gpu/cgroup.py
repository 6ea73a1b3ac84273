"""A cgroup that denies one device node, as Mesos's isolator does, under cgroups v1 or v2."""

import contextlib
import ctypes
import errno
import os
import platform
import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

from support.waiting import until

# From linux/bpf.h.
_SYS_BPF = {"x86_64": 321, "aarch64": 280}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI = 15, 6, 2
_CHARACTER_DEVICE, _READ_OR_WRITE = 2, 6
_SET, _LOAD_16, _LOAD_32, _AND, _EXIT = 0xB7, 0x69, 0x61, 0x57, 0x95
_SKIP_IF_EQUAL, _SKIP_UNLESS_EQUAL = 0x15, 0x55


@dataclass(frozen=True)
class Cgroup:
    version: int
    folder: Path

    @property
    def prefix(self):
        """Put before a command, this runs it in the cgroup."""
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(self.folder / "cgroup.procs")]


@contextlib.contextmanager
def denying(node):
    """Make the cgroup below this process's own, whose limits therefore still apply."""
    device = os.stat(node).st_rdev
    major, minor = os.major(device), os.minor(device)
    own = _own_cgroup()
    folder = Path(tempfile.mkdtemp(prefix="gangline-test-", dir=own.folder))
    try:
        if own.version == 1:
            (folder / "devices.deny").write_text(f"c {major}:{minor} rw")
        else:
            _attach(_program_denying(major, minor), folder)
        yield Cgroup(own.version, folder)
    finally:
        # A process can take some time to leave a driver, and until then the cgroup is busy.
        until(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


def _own_cgroup():
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    paths = {
        name: line.split(":", 2)[2] for line in lines for name in line.split(":")[1].split(",")
    }
    found = []
    for mount in psutil.disk_partitions(all=True):
        if mount.fstype == "cgroup" and "devices" in mount.opts.split(","):
            version, path = 1, paths.get("devices", "/")
        elif mount.fstype == "cgroup2":
            version, path = 2, paths.get("", "/")
        else:
            continue
        # A container may have only its own cgroup mounted, and not the whole tree.
        folder = Path(mount.mountpoint + path)
        found.append(Cgroup(version, folder if folder.exists() else Path(mount.mountpoint)))
    if not found:
        raise OSError("neither cgroup2 nor the devices controller of cgroups v1 is mounted")
    return min(found, key=lambda cgroup: cgroup.version)


def _program_denying(major, minor):
    """Under v2, an eBPF program decides. Register 1 points to the request, and 0 is the answer."""
    instructions = [  # operation, target register, source register, offset, constant
        (_SET, 0, 0, 0, 1),
        (_LOAD_16, 2, 1, 0, 0),
        (_SKIP_UNLESS_EQUAL, 2, 0, 8, _CHARACTER_DEVICE),
        (_LOAD_16, 2, 1, 2, 0),
        (_AND, 2, 0, 0, _READ_OR_WRITE),
        (_SKIP_IF_EQUAL, 2, 0, 5, 0),
        (_LOAD_32, 2, 1, 4, 0),
        (_SKIP_UNLESS_EQUAL, 2, 0, 3, major),
        (_LOAD_32, 2, 1, 8, 0),
        (_SKIP_UNLESS_EQUAL, 2, 0, 1, minor),
        (_SET, 0, 0, 0, 0),
        (_EXIT, 0, 0, 0, 0),
    ]
    return b"".join(
        struct.pack("BBhi", operation, source << 4 | target, offset, constant)
        for operation, target, source, offset, constant in instructions
    )


def _attach(program, folder):
    code, licence = ctypes.create_string_buffer(program), ctypes.create_string_buffer(b"Apache-2.0")
    addresses = map(ctypes.addressof, (code, licence))
    with contextlib.ExitStack() as stack:
        loaded = _bpf(_PROG_LOAD, "IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(program) // 8, *addresses)
        stack.callback(os.close, loaded)
        cgroup = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, cgroup)
        _bpf(_PROG_ATTACH, "IIII", cgroup, loaded, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI)


def _bpf(command, layout, *fields):
    if (number := _SYS_BPF.get(platform.machine())) is None:
        raise OSError(errno.ENOSYS, f"the number of bpf(2) on {platform.machine()} is not known")
    request = struct.pack(layout, *fields)
    result = ctypes.CDLL(None, use_errno=True).syscall(number, command, request, len(request))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"bpf(2): {os.strerror(ctypes.get_errno())}")
    return result
