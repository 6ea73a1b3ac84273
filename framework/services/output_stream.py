"""One client's reading of a job's output. API thread only."""

from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from functools import partial

from gangline.framework.runtime.output.copies import Copy
from gangline.framework.runtime.output.reading import BLOCK_BYTES, Cursor
from gangline.framework.runtime.output.task_output import TaskOutput
from gangline.framework.services.output_feeds import Feed, Feeds, JobTasks, Run, refreshed
from gangline.protocol.api_types import LogChunk

Batch = list[LogChunk | None]
"""None is a keep-alive: there is no more output for the moment."""

_CHUNK_OVERHEAD_BYTES = 128


class OutputStream:
    """While it waits, for an agent or for its client, it holds no thread and at most one batch."""

    def __init__(self, feeds: Feeds, run: Run, rank: int | None, attempt: int | None) -> None:
        self._feeds, self._logs, self._run = feeds, feeds.logs, run
        self._rank, self._attempt = rank, attempt
        self._cursor = Cursor(self._logs.copies, rank)
        self._sent: dict[TaskOutput, Copy] = {}

    async def batches(self, job: JobTasks, follow: bool, tail: int | None) -> AsyncIterator[Batch]:
        if tail is not None:
            async for batch in self._catch_up(job, tail):
                yield batch
        if follow and not job.finished:
            feed = self._feeds.of(job, self._run)
            while not feed.job.finished:
                if feed.ended.is_set():  # It lapsed while this client was not reading.
                    feed = self._feeds.of(feed.job, self._run)
                news = feed.news
                if unsent := self._unsent(feed):
                    async for batch in self._batched(self._cursor.chunks(unsent), then=[None]):
                        yield batch
                else:
                    yield [None]
                await feed.wait(news)
            job, tail = feed.job, None
        if tail is None:
            async for batch in self._catch_up(job):
                yield batch
        yield [LogChunk(end=True)]

    async def _catch_up(self, job: JobTasks, tail: int | None = None) -> AsyncIterator[Batch]:
        """All output up to now, in order. The agents are all asked at once."""
        copies: list[tuple[TaskOutput, Copy]] = []
        for output, refresh in await self._run(partial(self._refresh_all, job)):
            if tail is None and copies and not refresh.done():
                async for batch in self._batched(self._cursor.chunks(copies), then=[]):
                    yield batch
                copies.clear()
            while not (copy := await refreshed(self._logs, self._run, output, refresh)):
                yield [None]
            copies.append((output, copy))
        if tail is not None:
            async for batch in self._batched(self._cursor.skip_to_tail(copies, tail), then=[]):
                yield batch
        async for batch in self._batched(self._cursor.chunks(copies), then=[]):
            yield batch

    def _refresh_all(self, job: JobTasks) -> list[tuple[TaskOutput, Future[Copy]]]:
        return [(output, self._refresh(output)) for output in self._wanted(job)]

    def _refresh(self, output: TaskOutput) -> Future[Copy]:
        if not (copy := self._logs.copies.look(output)).complete:
            return self._logs.copier.refresh(output)
        done = Future[Copy]()
        done.set_result(copy)
        return done

    def _unsent(self, feed: Feed) -> list[tuple[TaskOutput, Copy]]:
        """The copies that have changed. An attempt's wait until the earlier ones are up to date."""
        unsent, awaited_attempt = [], None
        for output in self._wanted(feed.job):
            if awaited_attempt not in (None, output.attempt):
                break
            if (copy := feed.copies.get(output)) is None:
                awaited_attempt = output.attempt
            elif copy is not self._sent.get(output):
                self._sent[output] = copy
                unsent.append((output, copy))
        return unsent

    def _wanted(self, job: JobTasks) -> Iterator[TaskOutput]:
        for output in job.outputs:
            has_rank = self._rank is None or self._rank in output.ranks
            if has_rank and self._attempt in (None, output.attempt):
                yield output

    async def _batched(self, chunks: Iterator[LogChunk], then: Batch) -> AsyncIterator[Batch]:
        more = True
        while more:
            batch, more = await self._run(partial(_next_batch, chunks))
            if batch := batch if more else batch + then:
                yield batch


def _next_batch(chunks: Iterator[LogChunk]) -> tuple[Batch, bool]:
    """Also returns whether there may be more."""
    batch: Batch = []
    size = 0
    for chunk in chunks:
        batch.append(chunk)
        if (size := size + len(chunk.data) + _CHUNK_OVERHEAD_BYTES) > BLOCK_BYTES:
            return batch, True
    return batch, False
