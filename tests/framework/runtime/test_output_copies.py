"""The copies on the server's disk, with no server."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gangline.framework.runtime.output import reading
from gangline.framework.runtime.output.copies import Copies
from gangline.framework.runtime.output.ledger import Ledger
from gangline.framework.runtime.output.task_output import outputs_of
from gangline.framework.runtime.output.upkeep import Upkeep
from gangline.framework.store.database import Store
from gangline.protocol import sandbox_paths
from support import stores
from support.core_harness import CoreHarness


def running_job():
    return CoreHarness({"gpu-1": 1}).run(1)


def empty_copies(folder):
    return Copies(folder, Ledger(lambda _: 1 << 30))


@given(st.lists(st.text("a\n", max_size=20), min_size=1, max_size=3), st.integers(0, 12))
def test_a_tail_is_the_last_lines_over_blocks_segments_and_attempts(tmp_path_factory, texts, lines):
    copies, (first,) = empty_copies(tmp_path_factory.mktemp("logs")), outputs_of(running_job())
    kept = []
    for number, text in enumerate(texts, 1):
        output = replace(first, attempt=number, task=replace(first.task, id=str(number)))
        for start in range(0, len(text), 8):
            copies.append(output, (0, start // 8), 0, text[start : start + 8].encode())
        kept.append((output, copies.look(output)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "SEGMENT_BYTES", 8)
        patch.setattr(reading, "BLOCK_BYTES", 3)
        cursor = reading.Cursor(copies, rank=None)
        list(cursor.skip_to_tail(kept, lines))
        tail = b"".join(chunk.data for chunk in cursor.chunks(kept)).decode()
    every_line = [line for text in texts for line in text.splitlines(keepends=True)]
    assert tail == "".join(every_line[-lines:] if lines else [])


def test_what_an_executor_could_not_write_is_told_once_to_its_readers(tmp_path):
    job, copies = running_job(), empty_copies(tmp_path)
    job.attempt.tasks[0].notes = ("another note", f"{sandbox_paths.MISSING_OUTPUT}the cause")
    kept = [(output, copies.look(output)) for output in outputs_of(job)]
    told = [chunk.problem for chunk in reading.Cursor(copies, rank=None).chunks(kept * 2)]
    assert told == ["attempt 1's output is missing: the cause"]


def test_a_copy_under_way_does_not_bring_deleted_output_back(tmp_path):
    copies, (output,) = empty_copies(tmp_path), outputs_of(running_job())
    assert copies.append(output, (0, 0), 0, b"abc")
    assert copies.delete(output.job_id, [(output, "deleted")]) == 3
    assert not copies.append(output, (0, 1), 0, b"def")
    copy = copies.mark(output, complete=True, problem=None)
    assert (copy.sizes, copy.problem) == ({}, "deleted")


def test_a_folder_that_cannot_be_deleted_is_logged_and_stops_no_other(tmp_path, caplog):
    (logs := tmp_path / "logs").mkdir()
    for job in (1, 2, 4, 5, 6):
        (logs / str(job)).mkdir()
    (logs / "3").touch()
    store = Store(tmp_path / "db")
    stores.finish(store, [job for _ in range(5) for job in stores.add(store)])
    upkeep = Upkeep(empty_copies(logs), store, keep_s=0, resume=print)
    upkeep.start()
    assert upkeep.counted.wait(60)
    upkeep.stop()
    store.close()
    # The store never had job 6, so that output may belong to a store that will be put back.
    assert sorted(path.name for path in logs.iterdir()) == ["3", "6"]
    assert "cannot count or delete job 3's output" in caplog.text
