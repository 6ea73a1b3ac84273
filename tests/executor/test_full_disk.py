"""A host's disk fills while a rank prints."""

import re
from pathlib import Path

import pytest

from gangline.protocol import sandbox_paths
from support.executor import Executor
from support.installation import shell
from support.waiting import until

pytestmark = pytest.mark.root

# The executor gets a small disk of its own, in a mount namespace that ends with it.
SMALL_DISK = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=4m disk logs; "$@"', "-"]
FILL = "cat /dev/zero > logs/filler 2> /dev/null"
NO_SPACE = "No space left on device"


def on_small_disk(tmp_path, script):
    (tmp_path / "logs").mkdir()
    return Executor(tmp_path, shell(script), wrapper=SMALL_DISK, output="logs/mine")


def files_once_they_end_with(executor, tmp_path, ending):
    disk = Path(f"/proc/{executor.pid}/root{tmp_path}/logs")
    paths = [disk / "task" / sandbox_paths.segment_name(0, 0), disk / "mine"]
    until(lambda: all(path.exists() and path.read_text().endswith(ending) for path in paths), 10)
    return [path.read_text() for path in paths]


def test_a_moment_of_it_loses_nothing(tmp_path):
    """`seq` prints more than a pipe holds, so the executor has met the full disk when it ends."""
    with on_small_disk(tmp_path, f"{FILL}; seq 50000; rm logs/filler; sleep 999") as executor:
        for text in files_once_they_end_with(executor, tmp_path, "\n50000\n"):
            assert text.split() == [str(number + 1) for number in range(50000)]


def test_what_is_too_much_to_hold_is_marked_with_the_cause(tmp_path):
    script = f"echo first; {FILL}; seq 400000; rm logs/filler; sleep 999"
    with on_small_disk(tmp_path, script) as executor:
        for text in files_once_they_end_with(executor, tmp_path, "\n400000\n"):
            assert re.search(rf"\n\[gangline: .* MiB of output lost here: {NO_SPACE}]\n", text)


def test_output_that_never_reaches_the_disk_is_noted_in_the_result(tmp_path):
    with on_small_disk(tmp_path, f"{FILL}; seq 1000") as executor:
        result = executor.result()
    assert result.phase == "finished"
    assert result.notes == (
        f"output is missing: rank 0 could not write its last 3.8 KiB: {NO_SPACE}",
        f"rank 0 could not write its last 3.8 KiB to --output: {NO_SPACE}",
    )
