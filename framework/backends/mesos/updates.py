"""Turn status updates and executors' messages into events."""

import base64
import contextlib
import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from addict import Dict

from gangline.framework.backends.base import Post, pass_on, update_from
from gangline.framework.backends.mesos import translate
from gangline.framework.backends.mesos.calls import END_OF_TASKS
from gangline.framework.core import events
from gangline.framework.worker import Worker
from gangline.protocol.executor_messages import Fetch, Report, decode_for_scheduler

log = logging.getLogger(__name__)

_EXECUTOR_GONE = ("REASON_EXECUTOR_TERMINATED", "REASON_EXECUTOR_REREGISTRATION_TIMEOUT")


class Updates:
    """For the inbound thread, which it never blocks.

    Two kinds of update wait, and hold back only their own task's later updates. `Reconciled` does
    not wait for them, since it is there to show which tasks are alive.

    - An executor has died. Its task may have ended first, and must then not run again, so its agent
      is asked for the result that the executor saved.
    - A task has failed, and the scheduler has just started. What becomes of the job and the host
      depends on the other hosts, so this waits until the master has been asked for them once.
    """

    def __init__(
        self,
        inbound: Worker,
        post: Post,
        fetch: Callable[[Fetch], None],
        acknowledge: Callable[[Dict], None],
        saved_result: Callable[[str, str, str], Report],
    ) -> None:
        """`saved_result` takes the ids of an agent, an executor and a task. It may block."""
        self._inbound, self._post, self._fetch = inbound, post, fetch
        self._acknowledge, self._saved_result = acknowledge, saved_result
        self._held: dict[str, list[Dict]] = {}
        """For each task with an update that waits, the updates that have come since."""
        self._early_failures: list[tuple[Dict, events.TaskUpdated]] = []
        self._has_connected = False

    def on_connected(self) -> None:
        self._has_connected = True
        while self._early_failures:
            self._pass_on(*self._early_failures.pop(0))

    def on_update(self, update: Dict) -> None:
        task_id = update.task_id.value
        if task_id == END_OF_TASKS:
            self._post(events.Reconciled())
        elif task_id in self._held:
            self._held[task_id].append(update)
        elif event := translate.parse_update(update):
            self._held[task_id] = []
            if update.reason in _EXECUTOR_GONE:
                read = partial(self._read_result, update, event)
                threading.Thread(target=read, name="mesos-result", daemon=True).start()
            else:
                self._pass_on(update, event)

    def on_message(self, data: str) -> None:
        # Drop a malformed message. Executors already allow for their messages being lost.
        with contextlib.suppress(ValueError):
            message = decode_for_scheduler(base64.b64decode(data))
            if not isinstance(message, Report):
                pass_on(message, self._post, self._fetch)
            else:
                self._post(events.UseSampled(message.task_id, message.use, message.ranks))

    def _read_result(self, update: Dict, event: events.TaskUpdated) -> None:
        """On a thread of its own. Without a readable result, Mesos's own update stands."""
        try:
            report = self._saved_result(event.host_id, update.executor_id.value, event.task_id)
            event = update_from(replace(report, task_id=event.task_id), event.host_id)
        except ValueError:
            pass  # The executor died before the task ended.
        except OSError as error:
            log.warning("cannot tell whether task %s had ended: %s", event.task_id, error)
        finally:
            self._inbound.submit(partial(self._pass_on, update, replace(event, executor_gone=True)))

    def _pass_on(self, update: Dict, event: events.TaskUpdated) -> None:
        if event.failure and not self._has_connected:
            self._early_failures.append((update, event))
            return
        self._post(event, partial(self._acknowledge, update))
        for later in self._held.pop(event.task_id):
            self.on_update(later)
