"""Bundle pymesos. Everything else about the package is in setup.cfg.

pymesos cannot be an ordinary dependency, because it requires http-parser, which does not build on
Python 3.11 or later. So this script copies pymesos's modules, unchanged, into `gangline._pymesos`,
and `gangline.mesos_compat` supplies a replacement parser. An sdist already contains the modules, so
building from one does not download them.
"""

import runpy
import tarfile
import tempfile
from pathlib import Path

from setuptools import setup

ROOT = Path(__file__).parent
BUNDLE = ROOT / "gangline" / "_pymesos"
RELEASE = "pymesos-0.3.15"
SHA256 = "ee8d5ac0664467fcc70bb5a639d1520547523c80f0e83e73f689778f46a846de"
MODULES = "executor interface operator_v1 process scheduler utils __init__"


def bundle_pymesos() -> None:
    download = runpy.run_path(str(ROOT / "localcluster" / "download.py"))["download"]
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, f"{RELEASE}.tar.gz")
        download("pymesos", archive, SHA256)
        BUNDLE.mkdir(exist_ok=True)
        with tarfile.open(archive) as tar:
            for module in MODULES.split():
                source = tar.extractfile(f"{RELEASE}/pymesos/{module}.py")
                (BUNDLE / f"{module}.py").write_bytes(source.read())


# `__init__.py` is written last, so it exists only if the bundle is complete.
if not (BUNDLE / "__init__.py").exists():
    bundle_pymesos()
setup()
