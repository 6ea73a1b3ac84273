"""`python -m gangline.executor.ssh`, which the executor starts.

At SIGTERM it stops all that it has started, and carries their output until they have ended. At
SIGHUP, which means that the executor has died, it kills them.
"""

import asyncio
import concurrent.futures.thread  # noqa: F401 (asyncio would import it on first use)
import os
import signal
import sys

from gangline.executor.identity import become
from gangline.executor.prctl import adopt_orphans, die_with_parent
from gangline.executor.ssh.children import Children
from gangline.executor.ssh.listening import Keys, listen
from gangline.executor.ssh.sessions import Sessions
from gangline.executor.ssh.setup import Setup
from gangline.executor.steps.requests import Requests
from gangline.protocol import codec


def main() -> None:
    setup = codec.decode(sys.stdin.buffer.read(), Setup)
    keys = Keys(setup.workplace.launch)
    adopt_orphans()
    # The user changes only now, since that user may be unable to read Python's own files.
    if setup.identity:
        become(setup.identity)
        die_with_parent(signal.SIGHUP)
    if os.getppid() == setup.executor_pid:
        asyncio.run(_serve(setup, keys))


async def _serve(setup: Setup, keys: Keys) -> None:
    loop, told_to_stop = asyncio.get_running_loop(), asyncio.Event()
    children = Children(setup)
    loop.add_signal_handler(signal.SIGCHLD, children.reap)
    loop.add_signal_handler(signal.SIGHUP, children.kill_all_and_exit)
    loop.add_signal_handler(signal.SIGTERM, told_to_stop.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    sessions = Sessions(setup, children)
    workplace = setup.workplace
    requests = (
        Requests(workplace) if workplace.steps and workplace.launch.ranks_with_command else None
    )
    async with await listen(setup, keys, sessions):
        await told_to_stop.wait()
        await asyncio.gather(children.stop_all(), *([requests.stop()] if requests else []))
        await sessions.finish()
        os._exit(0)  # Forwarded ports and file transfers are not waited for.


main()
