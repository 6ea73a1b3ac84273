"""Leave out the checks that this machine cannot make, and end with what was found and what was not.

A test names the functions of `needs.py` that it depends on: `@pytest.mark.gpu(needs=[two_gpus])`.
"""

import functools
import os
from pathlib import Path

import pytest

from gpu import needs, nvidia_smi

_checked = set()
_not_checked = {}


@pytest.hookimpl(trylast=True)  # After -m has chosen, so that other targets never look for a GPU.
def pytest_collection_modifyitems(config, items):
    why_missing = functools.cache(lambda need: need())
    for item in items:
        wanted = [
            need for mark in item.iter_markers("gpu") for need in mark.kwargs.get("needs", ())
        ]
        if reason := next(filter(None, map(why_missing, wanted)), None):
            _not_checked[item] = reason
        elif item.get_closest_marker("gpu"):
            _checked.add(item.nodeid)
    config.hook.pytest_deselected(items=list(_not_checked))
    items[:] = [item for item in items if item not in _not_checked]


def pytest_terminal_summary(terminalreporter):
    lines = []
    for outcome, label in (("passed", "CONFIRMED"), ("failed", "FAILED"), ("error", "FAILED")):
        for report in terminalreporter.stats.get(outcome, []):
            if report.nodeid in _checked:
                lines.append(f"{label}: {report.head_line}")
                lines += [f"    {text}" for _, text in report.user_properties]
    lines += [f"NOT CHECKED: {item.name}\n    {why}" for item, why in _not_checked.items()]
    if lines:
        terminalreporter.section("what this machine showed")
        terminalreporter.line("\n".join(lines))


@pytest.fixture
def found(record_property):
    """Add a line to the summary. Call it before asserting, so that a failure has it too."""
    return functools.partial(record_property, "found")


@pytest.fixture(scope="session")
def gpus():
    return nvidia_smi.gpus()


@pytest.fixture(scope="session")
def uuids(gpus):
    return [gpu.uuid for gpu in gpus]


@pytest.fixture(autouse=True)
def _nvidia_icd(tmp_path, monkeypatch):
    """Containers get NVIDIA's OpenCL driver, but often not the .icd file that names it."""
    vendors = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
    if not any("nvidia" in icd.read_text() for icd in vendors.glob("*.icd")):
        (tmp_path / "vendors").mkdir()
        (tmp_path / "vendors" / "nvidia.icd").write_text(f"{needs.OPENCL_LIBRARY}\n")
        monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "vendors"))
