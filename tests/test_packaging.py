"""Install as a user would, and run the demo outside the checkout."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile

import pytest

from support.debian_root import DebianRoot, bootstrap
from support.demo import check_demo

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(1200)]

X86_64 = platform.machine() == "x86_64"  # Elsewhere there is no local Mesos and no wheel of PoCL.


def install_and_demo(requirement, folder):
    venv.create(folder / "venv", with_pip=True, symlinks=True)
    subprocess.run([folder / "venv/bin/pip", "install", "--quiet", requirement], check=True)
    check_demo(
        subprocess.check_output([folder / "venv/bin/gangline", "demo"], cwd=folder, text=True)
    )


def test_a_wheel_built_from_the_sdist(pytestconfig, tmp_path):
    subprocess.run(["git", "clone", "--quiet", pytestconfig.rootpath, tmp_path / "src"], check=True)
    subprocess.run([sys.executable, "-Pm", "build", "-o", tmp_path, tmp_path / "src"], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert all(name.startswith(("gangline/", "gangline-")) for name in names)
    assert any(name.endswith("pymesos.txt") for name in names)
    assert {"gangline/py.typed", "gangline/framework/dashboard/app.js"} <= set(names)
    install_and_demo(f"{wheel}[demo]", tmp_path)


def test_a_git_url(pytestconfig, tmp_path):
    install_and_demo(f"gangline[demo] @ git+file://localhost{pytestconfig.rootpath}", tmp_path)


@pytest.fixture(scope="module")
def bootstrapped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debian") / "root"
    bootstrap(folder, ["python3", "python3-venv", "make"])
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def bare_debian(bootstrapped, pytestconfig, tmp_path):
    yield DebianRoot(bootstrapped, tmp_path / "root", pytestconfig.rootpath)
    shutil.rmtree(tmp_path / "root")


def wheel_of_pocl_compiles():
    """Whether it knows this processor. The system's drivers are hidden by an empty folder."""
    context = "import pyopencl as cl; context = cl.create_some_context(False)"
    build = f"{context}; cl.Program(context, '').build()"
    with tempfile.TemporaryDirectory() as empty:
        env = os.environ | {"OCL_ICD_VENDORS": empty}
        subprocess.run([sys.executable, "-c", context], env=env, check=True)
        return subprocess.run([sys.executable, "-c", build], env=env).returncode == 0


def packages_named(printed):
    return set(" ".join(re.findall(r"apt install ([a-z0-9+ -]+)", printed)).split())


@pytest.mark.root
def test_on_a_bare_debian_the_demo_trains_and_names_exactly_what_it_lacks(bare_debian):
    for_linking = {"binutils", "libc6-dev", "libgcc-12-dev"}
    opencl = for_linking if X86_64 and wheel_of_pocl_compiles() else {"pocl-opencl-icd"}
    mesos = {"libsasl2-2"} if X86_64 else set()

    printed = bare_debian.as_user("make demo")
    check_demo(printed)
    assert packages_named(printed) == opencl | mesos
    assert "Using the standalone backend" in printed
    assert len(re.findall(r"computes on cpu-\d, with NumPy", printed)) == 2

    printed = bare_debian.as_user(".venv/bin/gangline cluster", code=1)
    assert printed.startswith("gangline: the local Mesos needs")
    assert packages_named(printed) == mesos

    printed = bare_debian.as_user(".venv/bin/gangline doctor --cpu-devices 2", code=int(X86_64))
    assert packages_named(printed) == opencl

    bare_debian.as_root(f"apt-get install -qq --no-install-recommends {' '.join(opencl | mesos)}")
    printed = bare_debian.as_user("make demo")
    check_demo(printed)
    assert not packages_named(printed)
    assert ("Started Apache Mesos" in printed) == X86_64
    assert len(re.findall(r"computes on cpu-\d, OpenCL device", printed)) == 2


@pytest.mark.root
def test_on_a_bare_debian_make_lists_what_is_missing_before_it_builds_anything(bare_debian):
    mesos = {"libsasl2-2" if X86_64 else "qemu-user", "pocl-opencl-icd"}
    needed, optional = bare_debian.as_user("make test", code=2).split("are left out")
    assert packages_named(needed) == {"gcc", "libc6-dev", "git", "openssh-client"} | mesos
    assert {"systemd", "vagrant"} <= packages_named(optional)

    bare_debian.as_root("apt-get purge -qq '?name(^python3.*-venv$)'")
    assert packages_named(bare_debian.as_user("make demo", code=2)) == {"python3-venv"}
    assert {"python3-venv", "gcc"} <= packages_named(bare_debian.as_user("make test", code=2))
    assert ".venv" not in bare_debian.as_user("ls -A").split()
