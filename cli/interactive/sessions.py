"""`gangline exec -i` and `gangline run -i`, with or without a terminal."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Iterator, Sequence

from gangline.cli.interactive.console import Console
from gangline.cli.interactive.entering import entered
from gangline.cli.render.rank_output import print_output
from gangline.cli.render.stderr import say, say_retrying
from gangline.client.api import Api
from gangline.client.connection import Connection, ConnectionLostError
from gangline.client.tunnel import UpgradeRefusedError
from gangline.errors import GanglineError, InvalidRequestError, UnavailableError
from gangline.protocol.api_types import JobView, LogChunk
from gangline.protocol.ssh_orders import Order
from gangline.ssh.calling import CannotStartError

_RECONNECT_EVERY_S = 0.5


def execute(
    connection: Connection, job_id: int, rank: int, command: Sequence[str], terminal: bool
) -> int:
    async def run() -> int:
        async with entered(connection, job_id, rank) as ssh:
            return await Console(terminal).run(ssh, Order(command=tuple(command)))

    leave_on_signals()
    try:
        return asyncio.run(run())
    except CannotStartError as error:
        say(str(error))
        return error.exit_code


def attach(api: Api, job: JobView, terminal: bool, raw: bool) -> None:
    """Be rank 0's input and output until it ends. Other ranks' output is shown too."""
    others = asyncio.run(_attach(api, job, terminal, raw))
    if others:
        others.join()


async def _attach(api: Api, job: JobView, terminal: bool, raw: bool) -> threading.Thread | None:
    console = Console(terminal)
    others = None
    if not job.script and job.attempts[-1].hosts[-1].ranks[-1] > 0:
        arguments = (_of_other_ranks(api, job.id), raw, console.write_lines)
        others = threading.Thread(target=print_output, args=arguments, daemon=True)
        others.start()
    told_of_loss = False
    while True:
        try:
            async with entered(api.connection, job.id, 0) as ssh:
                told_of_loss = False
                await console.run(ssh, Order())
            return others
        except UpgradeRefusedError:
            await asyncio.to_thread(api.cancel, job.id)
            raise
        except (InvalidRequestError, CannotStartError):
            return others  # The job has ended or is ending, and its status will say why.
        except UnavailableError as error:
            if not await asyncio.to_thread(_may_be_running, api, job.id):
                return others
            # Bytes may have been lost on the way, which only a terminal can do without.
            if console.began and not terminal:
                raise
            if not told_of_loss:
                told_of_loss = True
                say_retrying(error)
        await asyncio.sleep(_RECONNECT_EVERY_S)


def _may_be_running(api: Api, job_id: int) -> bool:
    with contextlib.suppress(ConnectionLostError):
        return api.status(job_id).state == "running"
    return True


def _of_other_ranks(api: Api, job_id: int) -> Iterator[LogChunk | None]:
    with contextlib.suppress(GanglineError):  # The session itself reports a lost server.
        for chunk in api.logs(job_id, follow=True):
            if chunk is None or chunk.rank != 0:
                yield chunk


def leave_on_signals() -> None:
    """Leave as on Ctrl-C, so that the terminal is restored."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
