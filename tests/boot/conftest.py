import pytest

from support.booted import MESOS_SYSROOT, in_memory
from support.debian_root import bootstrap


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """PoCL, and otherwise less than any real Debian machine has. udev brings the `render` group."""
    packages = ["systemd-sysv", "udev", "ca-certificates", "python3", "pocl-opencl-icd"]
    if MESOS_SYSROOT:
        packages.append("qemu-user")
    with in_memory(tmp_path_factory.mktemp("image") / "memory") as folder:
        bootstrap(folder / "root", packages)
        yield folder / "root"
