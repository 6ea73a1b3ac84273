"""`make test-gpu` on a machine that has no GPU. These tests need none."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "test-gpu.sh"


@pytest.mark.parametrize(
    ("nvidia_smi", "words"),
    [
        (None, "nvidia-smi is not on PATH"),
        ("echo No devices found.", "says: No devices found."),
        ("echo NVIDIA-SMI has failed; exit 9", "says: NVIDIA-SMI has failed"),
    ],
)
def test_with_no_gpu_it_says_so_and_fails(tmp_path, nvidia_smi, words):
    for tool in ("dirname", "grep"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    if nvidia_smi:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    done = subprocess.run([SCRIPT], env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "NVIDIA GPU" in done.stderr
    assert words in done.stderr
