"""Delete expired copies. After a start, also count the rest and resume the unfinished ones."""

import itertools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator

from gangline.errors import UnavailableError
from gangline.framework.core.state.jobs import Job, parse_job_id
from gangline.framework.runtime.output.copies import Copies
from gangline.framework.runtime.output.task_output import TaskOutput, newly_ended
from gangline.framework.store.database import Store

log = logging.getLogger(__name__)

_EVERY_S, _RETRY_S = 3600, 60
_BATCH = 500
_CATCH_UP_S = 3600


class Upkeep:
    def __init__(
        self, copies: Copies, store: Store, keep_s: float, resume: Callable[[TaskOutput], None]
    ) -> None:
        self._copies, self._store = copies, store
        self._keep_s, self._resume = keep_s, resume
        # A job that ended well before the newest folder was made has its own folder by now.
        self._copied_until = min(time.time(), copies.folder.stat().st_mtime) - _CATCH_UP_S
        self.counted = threading.Event()
        """Set once the ledger has the copies that were made before the server started."""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="output-upkeep", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(5)

    def expired(self, ended_at: float | None) -> bool:
        return ended_at is not None and ended_at < time.time() - self._keep_s

    def _run(self) -> None:
        pause_s, resumed = 0, False
        while not self._stopping.wait(pause_s):
            try:
                incomplete = self._expire_and_count(count=not resumed)
                self.counted.set()
                if not resumed:
                    self._resume_copies(incomplete)
                pause_s, resumed = _EVERY_S, True
            except (UnavailableError, OSError) as error:
                log.warning("cannot look after jobs' output; trying again in a minute: %s", error)
                pause_s = _RETRY_S

    def _expire_and_count(self, count: bool) -> list[int]:
        """With `count`, returns the jobs that have a copy that is not complete."""
        names = os.listdir(self._copies.folder)
        ids = [key for key in map(parse_job_id, names) if key is not None]
        incomplete = []
        for batch in self._batches(ids):
            last_id = self._store.last_id()  # First, so that a new job does not look pruned.
            owners = self._store.owners(batch)
            for job_id in batch:
                try:
                    if job_id > last_id:
                        continue  # It is another store's, or newer than a restored backup.
                    if job_id not in owners or self.expired(owners[job_id][1]):
                        self._copies.delete(job_id)
                    elif count and not self._copies.count(job_id, owners[job_id][0]):
                        incomplete.append(job_id)
                except OSError as error:
                    log.warning("cannot count or delete job %d's output: %s", job_id, error)
        return incomplete

    def _resume_copies(self, incomplete: list[int]) -> None:
        jobs: Iterator[Job] = itertools.chain(
            (job for batch in self._batches(incomplete) for job in self._store.jobs(batch)),
            self._store.unfinished_jobs(),
            self._store.jobs_ended_since(max(self._copied_until, time.time() - self._keep_s)),
        )
        resumed: set[str] = set()
        for job in itertools.takewhile(lambda _: not self._stopping.is_set(), jobs):
            for output in newly_ended(job, resumed):
                if not self._copies.look(output).complete:
                    resumed.add(output.task.id)
                    self._resume(output)

    def _batches(self, ids: list[int]) -> Iterator[list[int]]:
        for start in range(0, len(ids), _BATCH):
            if not self._stopping.is_set():
                yield ids[start : start + _BATCH]
