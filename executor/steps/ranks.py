"""Start the ranks of steps on this host, and mpirun's daemons."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from gangline.discovery import Device
from gangline.executor.environment import devices_by_rank, rank_environments, script_environment
from gangline.executor.errors import TaskError
from gangline.executor.hostfile import write_hostfile
from gangline.executor.inheritance import inherited_environment
from gangline.executor.pinning import near_cpus
from gangline.executor.preflight import runnable_command
from gangline.executor.process_tree import variables_of
from gangline.executor.rendezvous import host_rendezvous
from gangline.executor.spawner import bound_to
from gangline.executor.ssh import carrying
from gangline.executor.ssh.carrying import Session
from gangline.executor.ssh.children import Children, Command
from gangline.executor.ssh.setup import Setup
from gangline.protocol.executor_messages import Launch
from gangline.protocol.ssh_orders import Order, StepRank
from gangline.spec import reserved_env
from gangline.ssh.calling import CannotStartError

# A step takes these from the host that it runs on, and not from the script's environment.
_OF_THE_HOST = ("GANGLINE_DEADLINE", "GANGLINE_HOSTFILE")


class StepRanks:
    def __init__(self, setup: Setup, children: Children) -> None:
        self._workplace, self._claim, self._children = setup.workplace, setup.claim, children
        self._device_released: dict[Device, asyncio.Future[None]] = {}
        """For each device, the end of the rank that had it last."""

    async def run_rank(self, session: Session, order: Order) -> int:
        assert order.step_rank
        step, rank = order.step_rank, order.step_rank.rank
        launch = self._launch_of_step(order, step)
        devices = [self._claim.devices[index] for index in step.device_indices]
        own = devices_by_rank(launch, devices)[rank]
        # If a connection was lost, its step's GPUs count as free while its ranks are still saving.
        while busy := [
            end for d in own if (end := self._device_released.get(d)) and not end.done()
        ]:
            await asyncio.wait(busy)
        ended = asyncio.get_running_loop().create_future()
        self._device_released |= dict.fromkeys(own, ended)
        try:
            with bound_to(near_cpus(own, launch.cpus_per_rank or 1)):
                command = self._start_rank(launch, step, devices, session.get_extra_info("cleanup"))
            carrying.confirm_start(session)
            with closing(command), carrying.feeding(session, command, on_close=command.stop):
                over = asyncio.create_task(self._wait_and_clear_up(command, step))
                await asyncio.gather(over, carrying.send_output(session, command, until=over))
        finally:
            ended.set_result(None)
        # After a stop, 0 only means that it has saved. The script must not take it for done.
        return command.exit_code or (128 + signal.SIGTERM if command.was_stopped else 0)

    def start_remote_shell(self, order: Order) -> Command:
        if not (steps := self._workplace.steps):
            raise CannotStartError("the job has no --script", 2)
        launch, claim = self._launch_from(order), self._claim
        env = script_environment(launch, claim.devices, claim.by_uuid, _image_env(launch), steps)
        return self._start(order.command, self._with_host_variables(env), launch)

    def _start_rank(
        self, launch: Launch, step: StepRank, devices: list[Device], until_step_ends: ExitStack
    ) -> Command:
        if not (steps := self._workplace.steps):
            raise CannotStartError("the job has no --script", 2)
        try:
            by_rank = rank_environments(launch, devices, self._claim.by_uuid, _image_env(launch))
            env = self._with_host_variables(by_rank[step.rank]) | {
                reserved_env.STEP: str(step.step)
            }
            env["GANGLINE_HOSTFILE"] = write_hostfile(launch, Path(steps.path), until_step_ends)
            check = partial(runnable_command, launch, env.get("PATH", os.defpath))
            container = self._workplace.container
            words = container.call(check) if container else check()
            if step.rank == 0:
                host_rendezvous(launch, until_step_ends)
        except TaskError as error:
            raise CannotStartError(str(error), error.failure.exit_code or 1) from None
        return self._start(words, env, launch)

    def _start(self, words: Sequence[str], env: dict[str, str], launch: Launch) -> Command:
        command = self._children.start(words, env, launch.directory, umask=launch.umask)
        command.input.close()
        return command

    async def _wait_and_clear_up(self, command: Command, step: StepRank) -> None:
        """What a rank leaves may hold its GPU, even outside its group, as torchrun's workers do."""
        marks = {(reserved_env.STEP, str(step.step)), ("GANGLINE_RANK", str(step.rank))}

        def is_left_by_rank(process: psutil.Process) -> bool:
            with suppress(OSError):  # It has just exited.
                if os.getpgid(process.pid) == command.process.pid:
                    return True
            return marks <= variables_of(process).items()

        await command.exited
        await self._children.stop_matching(is_left_by_rank)

    def _launch_from(self, order: Order) -> Launch:
        """The job's `env` still overrides Gangline's variables, with the script's values."""
        assert order.origin
        launch = self._workplace.launch
        directory = os.path.normpath(os.path.join(launch.directory or "", order.origin.directory))
        return replace(
            launch,
            command=order.command,
            env={name: value for name, value in order.origin.env.items() if name in launch.env},
            inherited_env=order.origin.env,
            directory=directory,
            umask=order.origin.umask,
        )

    def _launch_of_step(self, order: Order, step: StepRank) -> Launch:
        launch, gpus = self._launch_from(order), len(step.device_indices)
        ranks = step.ranks_by_host[step.host_index]
        part = gpus / launch.gpus if gpus else 1
        return replace(
            launch,
            script=(),
            per_host=step.per_host,
            ranks_by_host=step.ranks_by_host,
            hostnames=step.hostnames,
            gpus_by_host=step.gpus_by_host,
            host_index=step.host_index,
            gpus=gpus,
            # Ranks with no GPU usually run beside others, so each is told to use one cpu.
            cpus=launch.cpus * part if gpus or not launch.gpus else ranks,
            memory_mib=int(launch.memory_mib * part),
            rendezvous=step.rendezvous,
        )

    def _with_host_variables(self, env: dict[str, str]) -> dict[str, str]:
        own = next(iter(self._workplace.environments.values()))
        return env | {name: own[name] for name in _OF_THE_HOST if name in own}


def _image_env(launch: Launch) -> dict[str, str] | None:
    """The script's environment is already the image's."""
    return inherited_environment(launch) if launch.image else None
