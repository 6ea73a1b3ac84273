"""Run one task from its launch to its final report. Nothing here knows Mesos."""

import logging
import os
import queue
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from gangline import codec, logfiles, messages
from gangline.discovery import DiscoveryError
from gangline.executor.checks import check_command, check_worker_ports, open_output_files
from gangline.executor.claims import Claim, claim
from gangline.executor.environment import devices_by_rank, rank_environments
from gangline.executor.errors import TaskError
from gangline.executor.identity import Identity, acting_as, identity_to_assume
from gangline.executor.inbox import AllGone, Inbox, Kill, Link, RankExited, Sampled, Shutdown
from gangline.executor.monitoring import Monitor
from gangline.executor.output import Output
from gangline.executor.pinning import near_cpus
from gangline.executor.processes import Ranks, bound_to
from gangline.executor.rendezvous import host_rendezvous
from gangline.executor.upload import Download
from gangline.executor.visits import Visits
from gangline.messages import Exec, Failure, Go, Launch, Phase, Report

log = logging.getLogger(__name__)

_KILL_AGAIN_S = 0.05
_MENTION_USE_S = 3


class Task:
    """One host's share of a gang.

    It claims devices and checks what it can, reports `ready`, and starts its ranks when told to
    go. A rank that fails is reported at once, so that it is blamed and not the peers that it takes
    down. Then, or on a kill, or after the last rank's exit, the stop sequence runs: SIGTERM to
    every descendant; after the grace period SIGKILL, repeated until none is left; then the
    devices are unlocked; and only then does the task turn terminal.
    """

    def __init__(self, launch: Launch, inbox: Inbox, link: Link) -> None:
        self._launch, self._inbox, self._link = launch, inbox, link
        self._folder = Path(logfiles.task_folder(launch.task_id)).absolute()
        self._outputs: dict[int, Output] = {}
        self._output_files: dict[int, int] = {}
        self._identity: Identity | None = None
        self._claim = Claim()
        self._monitor = Monitor(inbox, {})
        self._failure: Failure | None = None
        self._killed = False
        self.told_to_shut_down = False

    def run(self) -> None:
        with ExitStack() as cleanup:
            try:
                if self._settle_in(cleanup):
                    environments = self._prepare(cleanup)
                    if self._pass_barrier():
                        self._run_ranks(environments)
            except TaskError as error:
                self._failure = error.failure
        phase: Phase = "failed" if self._failure else "killed" if self._killed else "finished"
        with suppress(OSError):
            (self._folder / logfiles.RESULT).write_bytes(codec.encode(self._state(phase)))
        self._report(phase)

    def _settle_in(self, cleanup: ExitStack) -> bool:
        """Find the job's user and fetch its upload. False if the task was stopped meanwhile."""
        launch = self._launch
        if launch.version > messages.VERSION:
            raise TaskError("cluster", "its Gangline is older than the scheduler's; upgrade it")
        self._identity = identity_to_assume(launch.user)
        if launch.upload_id:
            download = Download(
                launch.task_id, launch.upload_id, self._identity, self._inbox, self._link
            )
            cleanup.callback(download.discard)
            if not (folder := download.unpack(self._is_stop)):
                return False
            self._launch = replace(launch, directory=str(folder))
        return True

    def _prepare(self, cleanup: ExitStack) -> dict[int, dict[str, str]]:
        launch = self._launch
        if launch.gpus:
            try:
                self._claim = claim(launch, cleanup)
            except DiscoveryError as error:
                raise TaskError("cluster", str(error)) from error
        environments = rank_environments(launch, self._claim.devices, self._claim.by_uuid)
        with acting_as(self._identity):
            check_command(launch, environments[launch.ranks[0]].get("PATH", os.defpath))
            self._output_files = open_output_files(launch, cleanup)
        check_worker_ports(launch)
        if launch.host_index == 0:
            host_rendezvous(launch.rendezvous, cleanup)
        return environments

    def _pass_barrier(self) -> bool:
        alone = len(self._launch.ranks_by_host) == 1 and not self._launch.wait_for_go
        if alone and self._inbox.empty():
            return True
        self._report("ready")
        while True:
            message = self._inbox.get()
            if isinstance(message, Go) and message.task_id == self._launch.task_id:
                return True
            if self._is_stop(message):
                return False

    def _run_ranks(self, environments: dict[int, dict[str, str]]) -> None:
        ranks = Ranks(self._inbox, self._launch, self._claim.locks, self._identity)
        visits = Visits(self._folder, ranks, environments)
        try:
            self._start_ranks(ranks, environments)
            self._report("running")
            self._watch(visits)
            if self._failure and self._failure.fault == "job":
                self._monitor.take_last_reading()
                self._blame_broken_devices()
        finally:
            self._stop(ranks)
        visits.drain()
        for output in self._outputs.values():
            output.drain(5)
        if self._failure and self._failure.rank in self._outputs:
            last_lines = self._outputs[self._failure.rank].last_lines()
            self._failure = replace(self._failure, last_lines=last_lines)

    def _start_ranks(self, ranks: Ranks, environments: dict[int, dict[str, str]]) -> None:
        launch = self._launch
        devices = devices_by_rank(launch, self._claim.devices)
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for rank, env in environments.items():
                output = self._outputs[rank] = Output(
                    self._folder, rank, self._output_files.get(rank)
                )
                try:
                    with bound_to(near_cpus(devices[rank], launch.cpus_per_rank or 1)):
                        ranks.start(rank, env, output.sink)
                finally:
                    os.close(output.sink)
            self._monitor = Monitor(self._inbox, {d: r for r, own in devices.items() for d in own})
            self._monitor.start()
        except OSError as error:
            if error.filename == launch.command[0]:
                message = f"cannot run {launch.command[0]}: {error.strerror}"
                raise TaskError("job", message, exit_code=126) from error
            raise TaskError("cluster", f"cannot start the ranks: {error}") from error
        finally:
            ranks.watch()

    def _watch(self, visits: Visits) -> None:
        running = set(self._launch.ranks)
        mention_at = 0.0
        while running:
            message = self._inbox.get()
            if isinstance(message, RankExited):
                running.remove(message.rank)
                if message.code:
                    self._failure = _rank_failure(message)
                    self._report("running")
                    return
            elif isinstance(message, Sampled):
                if self._blame_broken_devices():
                    return
                if time.monotonic() >= mention_at:
                    mention_at = time.monotonic() + _MENTION_USE_S
                    self._link.mention(self._state("running"))
            elif isinstance(message, Exec) and message.task_id == self._launch.task_id:
                visits.take(message)
            elif self._is_stop(message):
                return

    def _blame_broken_devices(self) -> bool:
        if faults := self._monitor.faults:
            message = ", ".join(f"{device} failed ({why})" for device, why in faults.items())
            self._failure = Failure(fault="cluster", message=message, broken_devices=tuple(faults))
            self._report("running")
        return bool(faults)

    def _stop(self, ranks: Ranks) -> None:
        ranks.signal_all(signal.SIGTERM)
        kill_at = time.monotonic() + self._launch.grace_s
        while True:
            try:
                message = self._inbox.get(timeout=max(0, kill_at - time.monotonic()))
                self.told_to_shut_down |= isinstance(message, Shutdown)
                if message == AllGone():
                    return
            except queue.Empty:
                ranks.signal_all(signal.SIGKILL)
                kill_at = time.monotonic() + _KILL_AGAIN_S

    def _is_stop(self, message: object) -> bool:
        if isinstance(message, Shutdown):
            self.told_to_shut_down = True
            self._failure = Failure(fault="cluster", message=message.reason)
            return True
        self._killed = message == Kill(self._launch.task_id)
        return self._killed

    def _report(self, phase: Phase) -> None:
        log.info(
            "task %s: %s %s",
            self._launch.task_id,
            phase,
            self._failure.message if self._failure else "",
        )
        self._link.report(self._state(phase))

    def _state(self, phase: Phase) -> Report:
        return Report(
            task_id=self._launch.task_id,
            phase=phase,
            device_ids=tuple(device.id for device in self._claim.devices),
            failure=self._failure,
            use=tuple(self._monitor.use.values()),
        )


def _rank_failure(exited: RankExited) -> Failure:
    if exited.code > 0:
        code, what = exited.code, f"exited with code {exited.code}"
    else:
        number = -exited.code
        code, what = 128 + number, f"was killed by signal {number} ({signal.strsignal(number)})"
        if number == signal.SIGKILL:  # as the kernel's out-of-memory killer does
            what += "; if it ran out of memory, raise --memory-per-rank"
    return Failure(
        fault="job",
        message=f"rank {exited.rank} {what}",
        rank=exited.rank,
        exit_code=code,
        at=time.time(),
    )
