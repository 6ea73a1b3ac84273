"""Install as a user would, and run the demo outside the checkout."""

import subprocess
import sys
import venv
import zipfile

import pytest

from support.demo import check_demo

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(1200)]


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
