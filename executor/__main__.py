"""`python -m gangline.executor`, which a Mesos agent or the standalone backend starts."""

import contextlib
import logging
import os
import queue
import signal
import sys
import threading

from gangline.executor.inbox import Inbox, Link, Shutdown
from gangline.executor.prctl import adopt_orphans
from gangline.executor.probe_task import probe
from gangline.executor.task import TaskRunner
from gangline.protocol.executor_messages import Launch, Probe


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    adopt_orphans()
    inbox = Inbox()
    _shut_down_on_signals(inbox)
    link = _connect(inbox)
    # `queue.Empty` means that no further task arrived, which is a normal reason to exit.
    with contextlib.suppress(queue.Empty):
        _serve(inbox, link)
    link.close()
    os._exit(0)  # Mesos frees our resources only once we are gone, so skip Python's teardown.


def _shut_down_on_signals(inbox: Inbox) -> None:
    """Python's handlers run only once the main thread wakes, and any thread may get the signal."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)

    def relay() -> None:
        while os.read(reader, 1):
            inbox.put(Shutdown("the executor was told to stop"))

    threading.Thread(target=relay, daemon=True).start()


def _serve(inbox: Inbox, link: Link) -> None:
    """Run tasks one at a time. Raises queue.Empty if none arrives within `link.idle_s`."""
    idle_timeout_s = None
    while not isinstance(message := inbox.get(timeout=idle_timeout_s), Shutdown):
        if isinstance(message, Probe):
            link.report(probe(message, inbox))
            return
        if isinstance(message, Launch):
            task = TaskRunner(message, inbox, link)
            task.run()
            if task.told_to_shut_down:
                return
            idle_timeout_s = link.idle_s


def _connect(inbox: Inbox) -> Link:
    if sys.argv[1:] == ["--standalone"]:
        from gangline.executor.pipe_link import PipeLink

        return PipeLink(inbox)
    if "MESOS_AGENT_ENDPOINT" not in os.environ:
        sys.exit("gangline.executor is started by a Mesos agent, not by hand")
    from gangline.executor.mesos_link import MesosLink

    return MesosLink(inbox)


main()
