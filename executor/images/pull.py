"""Get a task's image from the cache, and wait for the puller if it is not there yet."""

import logging
import os
import queue
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from gangline.executor.errors import TaskError
from gangline.executor.identity import Identity, acting_as
from gangline.executor.images import apptainer
from gangline.executor.images.blame import blamed
from gangline.executor.images.cache import FOLDER_VARIABLE, SIZE_VARIABLE, Entry, ImageCache
from gangline.executor.inbox import Inbox, Link, Message
from gangline.executor.plain_text import one_line
from gangline.executor.prctl import die_with_parent
from gangline.images.archives import archive_status
from gangline.images.manifests import Description, digest_of
from gangline.images.references import Archive, parse_image
from gangline.protocol import codec
from gangline.protocol.executor_messages import Failure, Image, Launch, Pulling
from gangline.units import format_seconds

log = logging.getLogger(__name__)

_PULLER = (sys.executable, "-P", "-m", "gangline.executor.images.puller")
_FOR_PULLER = (FOLDER_VARIABLE, SIZE_VARIABLE, "PYTHONPATH", "LD_LIBRARY_PATH")
_POLL_S, _REPORT_EVERY_S, _CLEANUP_S = 0.02, 1, 5
_STALL_S = 600
_PROGRESS_LENGTH = 80


@dataclass(frozen=True)
class HeldImage:
    root: Path
    description: Description
    lock: int
    """A descriptor that keeps the image in the cache."""


@dataclass(frozen=True)
class PullOrder:
    """What the puller reads on its standard input."""

    key: str
    image: Image
    identity: Identity | None


class ImagePull:
    def __init__(self, launch: Launch, identity: Identity | None, inbox: Inbox, link: Link) -> None:
        assert launch.image
        self._task_id, self._image, self._identity = launch.task_id, launch.image, identity
        self._inbox, self._link = inbox, link

    def hold(self, is_stop: Callable[[Message], bool], cleanup: ExitStack) -> HeldImage | None:
        """The image, until `cleanup`. None if the task was stopped first. Raises TaskError."""
        with acting_as(self._identity):
            cache = ImageCache()
            with blamed(cache):
                entry = cache.entry(_key(self._image))
                lock = entry.hold()
            cleanup.callback(self._release, cache, lock)
            cached = entry.read()
        if not cached:
            with blamed(cache):
                if not self._pull(entry, is_stop):
                    return None
            with acting_as(self._identity):
                cached = entry.read()
        if not cached:
            raise TaskError("cluster", "the image was removed from the cache as it was pulled")
        return HeldImage(entry.root, cached.description, lock)

    def _pull(self, entry: Entry, is_stop: Callable[[Message], bool]) -> bool:
        order = PullOrder(entry.folder.name, self._image, self._identity)
        passed_on = {name: os.environ[name] for name in _FOR_PULLER if name in os.environ}
        with subprocess.Popen(
            _PULLER,
            cwd="/",
            env=apptainer.host_variables() | passed_on,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            preexec_fn=die_with_parent,
            process_group=0,
        ) as puller:
            assert puller.stdin
            assert puller.stdout
            try:
                with suppress(BrokenPipeError), puller.stdin:  # Its exit code is reported below.
                    puller.stdin.write(codec.encode(order))
                if not self._wait(puller, entry, is_stop):
                    return False
            finally:
                _stop(puller)
                self._link.send_unreliable(Pulling(task_id=self._task_id, progress=None))
            failure = puller.stdout.read()
        if failure:
            raise TaskError.of(codec.decode(failure, Failure))
        if puller.returncode:
            raise TaskError(
                "cluster",
                f"the image could not be pulled: the puller died (exit status {puller.returncode})",
            )
        return True

    def _wait(
        self, puller: subprocess.Popen[bytes], entry: Entry, is_stop: Callable[[Message], bool]
    ) -> bool:
        """Report the progress, even if another task on this host is doing the pull."""
        report_at = progress_at = time.monotonic()
        last_written, progress = None, "starting"
        while puller.poll() is None:
            if (now := time.monotonic()) >= report_at:
                report_at = now + _REPORT_EVERY_S
                # An error means that the download has not begun, or is just over.
                with suppress(OSError), acting_as(self._identity):
                    if (written := entry.progress.stat().st_mtime_ns) != last_written:
                        last_written, progress_at = written, now
                        text = entry.progress.read_text(errors="replace")
                        progress = one_line(text)[:_PROGRESS_LENGTH] or progress
                if now > progress_at + _STALL_S:
                    stall = f"no progress for {format_seconds(_STALL_S)}"
                    raise TaskError("cluster", f"the image could not be pulled: {stall}")
                self._link.send_unreliable(Pulling(task_id=self._task_id, progress=progress))
            with suppress(queue.Empty):
                if is_stop(self._inbox.get(timeout=_POLL_S)):
                    return False
        return True

    def _release(self, cache: ImageCache, lock: int) -> None:
        """Images in use may have kept the cache over its limit until now."""
        try:
            with acting_as(self._identity):
                try:
                    os.utime(lock)
                finally:
                    os.close(lock)
                cache.trim()
        except OSError as error:
            log.warning("cannot trim the image cache: %s", error)


def _key(image: Image) -> str:
    """An archive with no digest counts as the same image until its file changes."""
    digest = image.digest
    if digest is None:
        archive = parse_image(image.name)
        assert isinstance(archive, Archive)
        status = archive_status(archive)
        digest = digest_of(codec.encode([image.name, status.st_size, status.st_ctime_ns]))
    return digest.replace(":", "-")


def _stop(puller: subprocess.Popen[bytes]) -> None:
    """Give it a moment to delete what it has written. Otherwise the cache's next trim does."""
    puller.terminate()
    try:
        puller.wait(_CLEANUP_S)
    except subprocess.TimeoutExpired:
        os.killpg(puller.pid, signal.SIGKILL)
