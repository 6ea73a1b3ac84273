"""Run a step: wait for its GPUs, start its ranks on their hosts, and stop all if one fails."""

import asyncio
import itertools
import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial

from gangline.executor.ssh.pipes import first_of
from gangline.executor.steps.allocation import Allocation, Allocator
from gangline.executor.steps.caller import Caller
from gangline.executor.steps.lines import Lines
from gangline.executor.steps.options import StepError, StepOptions
from gangline.protocol.executor_messages import Launch, Rendezvous
from gangline.protocol.ssh_orders import Order, Origin, StepRank
from gangline.ssh import calling
from gangline.ssh.keys import keys_for

_STOPPED, _HOST_LOST = 128 + signal.SIGTERM, 255


class Coordinator:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        ports = [host.step_ports for host in launch.script]
        self._allocator = Allocator(launch.gpus_by_host, launch.gpus // len(launch.ranks), ports)
        self._numbers = itertools.count(1)
        self._step_ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run_step(self, caller: Caller, step: StepOptions) -> int:
        if not (allocation := await self._allocate(caller, step)):
            return _STOPPED
        try:
            orders = list(self._orders(caller, step, allocation))
            return await _Run(self._launch, caller, step.raw).run(orders)
        finally:
            self._allocator.release(allocation)
            self._step_ended.set_result(None)
            self._step_ended = asyncio.get_running_loop().create_future()

    async def run_remote_shell(self, caller: Caller) -> int:
        """Like rsh, it takes a host and words for its shell. It takes no GPU from the steps."""
        if len(caller.words) < 2:
            raise StepError("the remote shell takes a host and a command")
        name, *words = caller.words
        names = self._launch.hostnames
        short_names = [each.partition(".")[0] for each in names]  # Open MPI shortens them.
        if name not in (*names, *short_names):
            raise StepError(f"{name} is not one of the gang's hosts")
        host = (names if name in names else short_names).index(name)
        order = Order(command=("/bin/sh", "-c", " ".join(words)), origin=self._origin(caller))
        return await _Run(self._launch, caller, raw=True).run([(host, order)])

    async def _allocate(self, caller: Caller, step: StepOptions) -> Allocation | None:
        """None if it is stopped first."""
        said = False
        while not caller.wants_stop.done():
            if allocation := self._allocator.take(step):
                return allocation
            step_ended = self._step_ended
            if not said:
                said = True
                await caller.say("the step waits for other steps to free GPUs or ports")
            await first_of(step_ended, caller.wants_stop)
        return None

    def _orders(
        self, caller: Caller, step: StepOptions, allocation: Allocation
    ) -> Iterator[tuple[int, Order]]:
        """One for each rank, with its host."""
        shares, (torch_port, horovod_port) = allocation
        first = StepRank(
            step=next(self._numbers),
            rank=0,
            device_indices=(),
            per_host=step.per_host,
            ranks_by_host=tuple(share.ranks for share in shares),
            hostnames=tuple(self._launch.hostnames[share.host] for share in shares),
            gpus_by_host=tuple(len(share.devices) for share in shares),
            host_index=0,
            rendezvous=Rendezvous(
                address=self._launch.script[shares[0].host].address,
                torch_port=torch_port,
                horovod_port=horovod_port,
                secret=secrets.token_hex(16),
            ),
        )
        places = (index for index, share in enumerate(shares) for _ in range(share.ranks))
        origin = self._origin(caller)
        for rank, index in enumerate(places):
            own = replace(first, rank=rank, host_index=index, device_indices=shares[index].devices)
            yield shares[index].host, Order(command=step.command, origin=origin, step_rank=own)

    def _origin(self, caller: Caller) -> Origin:
        directory, upload = caller.directory, self._launch.directory
        if self._launch.upload_id and upload and f"{directory}/".startswith(f"{upload}/"):
            directory = os.path.relpath(directory, upload)
        return Origin(env=caller.env, directory=directory, umask=caller.umask)


class _Run:
    """The sessions of one step."""

    def __init__(self, launch: Launch, caller: Caller, raw: bool) -> None:
        self._launch, self._caller, self._raw = launch, caller, raw
        self._code = 0

    async def run(self, orders: list[tuple[int, Order]]) -> int:
        """Returns the code of the first failure."""
        self._ranks = len(orders)
        async with AsyncExitStack() as connected:
            hosts = list(dict.fromkeys(host for host, _ in orders))
            found = await asyncio.gather(*(self._connect(host, connected) for host in hosts))
            connections = dict(zip(hosts, found, strict=True))
            # Rank 0 goes first, since its start opens the rendezvous.
            rank_0_started = asyncio.Event()
            await asyncio.gather(
                *(
                    self._run_rank(rank, host, ssh, order, rank_0_started)
                    for rank, (host, order) in enumerate(orders)
                    if all(found) and (ssh := connections[host])
                )
            )
        return self._code

    async def _connect(self, host: int, connected: AsyncExitStack) -> calling.SshConnection | None:
        launch, peer = self._launch, self._launch.script[host]
        assert launch.ssh_seed
        keys = keys_for(launch.ssh_seed, rank=sum(launch.ranks_by_host[:host]))
        try:
            ssh = await calling.connect((peer.address, peer.ssh_port), keys)
        except calling.LOST as error:
            where = f"{launch.hostnames[host]}, port {peer.ssh_port}"
            await self._fail(_HOST_LOST, f"cannot reach {where}: {calling.cause(error)}")
            return None
        return await connected.enter_async_context(ssh)

    async def _run_rank(
        self,
        rank: int,
        host: int,
        ssh: calling.SshConnection,
        order: Order,
        rank_0_started: asyncio.Event,
    ) -> None:
        name = self._launch.hostnames[host]
        try:
            try:
                if rank:
                    await rank_0_started.wait()
                if self._caller.wants_stop.done():
                    return await self._fail(_STOPPED, None)
                session = await calling.start(ssh, order)
            finally:
                rank_0_started.set()
            code = await self._follow(rank, session)
        except calling.CannotStartError as error:
            return await self._fail(error.exit_code, f"on {name}: {error}")
        except calling.LOST as error:
            return await self._fail(_HOST_LOST, f"lost {name}: {calling.cause(error)}")
        # A single rank's code speaks for itself, and a stop explains any.
        explained = self._ranks == 1 or self._caller.wants_stop.done()
        problem = f"on {name}: rank {rank} of the step exited with code {code}"
        return await self._fail(code, None if explained else problem) if code else None

    async def _follow(self, rank: int, session: calling.Session) -> int:
        def send(name: str, _: object) -> None:
            with suppress(*calling.LOST):  # It has ended.
                session.send_signal(name)

        caller = self._caller
        caller.wants_stop.add_done_callback(partial(send, "TERM"))
        caller.wants_kill.add_done_callback(partial(send, "KILL"))
        if self._ranks == 1:
            return await calling.finish(session, caller.write_output, caller.write_errors)
        prefix = b"" if self._raw else b"[%d] " % rank
        output, errors = Lines(prefix, caller.write_output), Lines(prefix, caller.write_errors)
        try:
            return await calling.finish(session, output.write, errors.write)
        finally:
            await output.finish()
            await errors.finish()

    async def _fail(self, code: int, problem: str | None) -> None:
        if not self._code:
            self._code = code
            self._caller.stop()
            if problem:
                await self._caller.say(problem)
