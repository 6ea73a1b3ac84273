"""Run one task from its launch to its final report. Nothing here knows Mesos."""

import logging
import math
import os
import queue
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from gangline.discovery import DiscoveryError
from gangline.executor.device_locks import Claim, claim
from gangline.executor.environment import devices_by_rank
from gangline.executor.errors import TaskError
from gangline.executor.fetch_upload import Download
from gangline.executor.identity import Identity, acting_as, identity_to_assume, with_umask
from gangline.executor.images.pull import HeldImage, ImagePull
from gangline.executor.inbox import (
    AllGone,
    Inbox,
    Kill,
    Link,
    Message,
    RankExited,
    Sampled,
    Shutdown,
    SshMessage,
)
from gangline.executor.monitoring import Monitor
from gangline.executor.output import Output
from gangline.executor.output_file import OutputFile
from gangline.executor.pinning import near_cpus
from gangline.executor.processes import Ranks
from gangline.executor.rank_status import rank_failure, rank_status
from gangline.executor.rendezvous import check_rank_ports, host_rendezvous
from gangline.executor.spawner import Spawner, bound_to
from gangline.executor.ssh.supervisor import SshServer, refuse_exec_by_message
from gangline.executor.stacks import StackReader
from gangline.executor.time_limit import TimeLimit
from gangline.executor.workplace import Workplace, prepare_workplace
from gangline.executor.world_check import WorldCheck
from gangline.protocol import codec, executor_messages, sandbox_paths
from gangline.protocol.executor_messages import (
    Exec,
    Failure,
    Go,
    Launch,
    Phase,
    Report,
    SetTimeLimit,
    TakeStacks,
)

log = logging.getLogger(__name__)

_STOP_POLL_S = 0.02
_HEARTBEAT_S = 3
_SHOW_EXIT_S = 0.2


class TaskRunner:
    """Runs the part of a gang that is on this host.

    The runner locks devices, checks that the command can start, reports `ready`, and starts the
    ranks when the scheduler sends `Go`. If a rank fails, the runner reports it at once, so that the
    failure is attributed to that rank and not to the peers that fail because of it. While any
    process is left, it also sends its state every few seconds, as a heartbeat.

    The stop sequence runs after a failure, a kill, or the last rank's exit. First, each rank's
    script gets SIGTERM. Once the scripts have exited, the processes that they left behind get
    SIGTERM. After the grace period every descendant gets SIGKILL, repeatedly, until none is left.
    Then the devices are unlocked. Only after that does the task report its final state.
    """

    def __init__(self, launch: Launch, inbox: Inbox, link: Link) -> None:
        self._launch, self._inbox, self._link = launch, inbox, link
        self._folder = Path(sandbox_paths.task_folder(launch.task_id)).absolute()
        self._outputs: dict[int, Output] = {}
        self._exits: dict[int, RankExited] = {}
        self._output_files: dict[int, OutputFile] = {}
        self._download: Download | None = None
        self._image: HeldImage | None = None
        self._ssh_port: int | None = None
        self._rendezvous_used: Callable[[], bool] = lambda: True
        self._notes: list[str] = []
        self._world_notes: list[str] = []
        self._identity: Identity | None = None
        self._claim = Claim()
        self._monitor = Monitor(inbox, {})
        self._stacks: StackReader | None = None
        self._failure: Failure | None = None
        self._killed = False
        self._kill_by = math.inf
        self._heartbeat_at = math.inf
        self.told_to_shut_down = False

    def run(self) -> None:
        with ExitStack() as cleanup:
            try:
                if self._resolve_user_and_fetch(cleanup):
                    workplace, ssh = self._prepare(cleanup)
                    if self._wait_for_go():
                        self._run_ranks(workplace, ssh)
            except TaskError as error:
                self._failure = error.failure
        phase: Phase = "failed" if self._failure else "killed" if self._killed else "finished"
        # The folder may be missing or the disk full. The report below carries the same result.
        with suppress(OSError):
            (self._folder / sandbox_paths.RESULT).write_bytes(codec.encode(self._state(phase)))
        self._report(phase)

    def _resolve_user_and_fetch(self, cleanup: ExitStack) -> bool:
        """Find the job's user, upload and image. False if the task was stopped meanwhile."""
        launch = self._launch
        if launch.version > executor_messages.VERSION:
            raise TaskError("cluster", "its Gangline is older than the scheduler's; upgrade it")
        self._identity = identity_to_assume(launch.user)
        if launch.upload_id:
            download = self._download = Download(
                launch.task_id, launch.upload_id, self._identity, self._inbox, self._link
            )
            cleanup.callback(download.discard)
            if not (folder := download.unpack(self._is_stop)):
                return False
            self._launch = replace(launch, directory=str(folder))
        if launch.image:
            pull = ImagePull(launch, self._identity, self._inbox, self._link)
            self._image = pull.hold(self._is_stop, cleanup)
            return self._image is not None
        return True

    def _prepare(self, cleanup: ExitStack) -> tuple[Workplace, SshServer]:
        launch = self._launch
        if launch.gpus:
            try:
                self._claim = claim(launch, cleanup)
            except DiscoveryError as error:
                raise TaskError("cluster", str(error)) from error
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise TaskError("cluster", f"cannot write in the sandbox: {error}") from error
        # Only the executor's user can enter the task's folder.
        folder = None if self._identity else self._folder
        with acting_as(self._identity), with_umask(launch.umask):
            workplace, self._output_files = prepare_workplace(
                launch, self._claim, self._image, folder, cleanup
            )
        self._launch = workplace.launch
        self._notes += workplace.notes
        check_rank_ports(launch)
        if launch.host_index == 0:
            self._rendezvous_used = host_rendezvous(launch, cleanup)
        ssh = SshServer(launch, self._inbox, cleanup)
        self._ssh_port = ssh.port
        return workplace, ssh

    def _wait_for_go(self) -> bool:
        starts_at_once = len(self._launch.ranks_by_host) == 1 and not self._launch.wait_for_go
        if starts_at_once and self._inbox.empty():
            return True
        self._report("ready")
        while True:
            message = self._inbox.get()
            if isinstance(message, Go) and message.task_id == self._launch.task_id:
                return True
            if self._is_stop(message):
                return False

    def _run_ranks(self, workplace: Workplace, ssh: SshServer) -> None:
        launch, identity = self._launch, self._identity
        spawner = Spawner(launch, workplace.locks, identity, workplace.container, os.getpid())
        ranks = Ranks(self._inbox, launch, spawner)
        time_limit = TimeLimit(launch)
        for env in workplace.environments.values():
            for name, value in time_limit.variables.items():
                env.setdefault(name, value)
        self._stacks = StackReader(launch, identity, self._link, ranks, self._exits)
        try:
            self._start_ranks(ranks, workplace, ssh)
            self._report("running")
            self._heartbeat_at = time.monotonic() + _HEARTBEAT_S
            self._watch(ranks, ssh, time_limit)
            if self._failure and self._failure.fault == "job":
                self._monitor.take_last_reading()
                self._blame_broken_devices()
        finally:
            self._monitor.stop()
            # Without a rank of our own to stop, `ranks` cannot tell that a stop cut the task short.
            cut_short = not launch.ranks_with_command or (
                launch.awaits_client and 0 not in self._exits
            )
            self._stop(ranks, ssh)
        if not (cut_short or ranks.interrupted or any(each.code for each in self._exits.values())):
            self._failure, self._killed = None, False  # They finished before any stop reached them.
        for output in self._outputs.values():
            output.drain(5)
            self._notes += output.losses()
        if self._download and (note := self._download.note_on_written_files()):
            self._notes.append(note)
        if self._failure and self._failure.rank in self._outputs:
            last_lines = self._outputs[self._failure.rank].last_lines()
            self._failure = replace(self._failure, last_lines=last_lines)

    def _start_ranks(self, ranks: Ranks, workplace: Workplace, ssh: SshServer) -> None:
        launch = self._launch
        devices = devices_by_rank(launch, self._claim.devices)
        try:
            with ExitStack() as sinks:
                for rank in launch.ranks_with_command:
                    output = Output(self._folder, rank, self._output_files.get(rank))
                    self._outputs[rank] = output
                    sinks.callback(os.close, output.sink)
                    if rank > 0 or not launch.awaits_client:
                        own = self._claim.devices if launch.script else devices[rank]
                        with bound_to(near_cpus(own, launch.cpus_per_rank or 1)):
                            ranks.start(rank, workplace.environments[rank], output.sink)
                log_sink = self._outputs[0].sink if launch.awaits_client else None
                ssh.serve(ranks, workplace, self._claim, self._identity, log_sink)
            self._monitor = Monitor(self._inbox, {d: r for r, own in devices.items() for d in own})
            self._monitor.start()
        except OSError as error:
            if error.filename == launch.command[0]:
                # The file itself was there a moment ago, when `runnable_command` looked.
                missing = isinstance(error, FileNotFoundError)
                cause = (
                    "its interpreter or dynamic loader is missing" if missing else error.strerror
                )
                message = f"cannot run {launch.command[0]}: {cause}"
                # A start check runs nothing, so on other hosts it would pass and prove nothing.
                raise TaskError("job", message, exit_code=126, same_everywhere=True) from error
            raise TaskError("cluster", f"cannot start the ranks: {error}") from error
        finally:
            ranks.watch()

    def _watch(self, ranks: Ranks, ssh: SshServer, time_limit: TimeLimit) -> None:
        world = WorldCheck(self._launch, self._rendezvous_used)
        sampled = False
        monitor_notes: tuple[str, ...] = ()
        # A host that has no command of its own waits for steps until it is stopped.
        while len(self._exits) < (len(self._launch.ranks_with_command) or math.inf):
            if time.monotonic() >= time_limit.warn_at:
                time_limit.mark_warned()
                self._warn_of_time_limit(ranks)
            if time.monotonic() >= world.look_at:
                world.look()
                if world.notes != self._world_notes:
                    self._world_notes = world.notes
                    self._report("running")
            message = self._next_message(until=min(time_limit.warn_at, world.look_at))
            if isinstance(message, RankExited):
                if message.code:
                    self._failure = rank_failure(message)
                    self._report("running")
                    return
                # Show it soon, but send nothing for ranks that all finish together.
                self._heartbeat_at = min(self._heartbeat_at, time.monotonic() + _SHOW_EXIT_S)
            elif isinstance(message, Sampled):
                if self._blame_broken_devices():
                    return
                if self._monitor.notes != monitor_notes:
                    monitor_notes = self._monitor.notes
                    self._report("running")
                if not sampled:
                    sampled = True
                    self._send_heartbeat()
            elif isinstance(message, SshMessage):
                if failure := ssh.handle(message):
                    self._failure = failure
                    self._report("running")
                    return
            elif isinstance(message, Exec):
                refuse_exec_by_message(self._folder, message)
            elif isinstance(message, SetTimeLimit) and message.task_id == self._launch.task_id:
                time_limit.change(message.time_limit_s)
            elif self._is_stop(message):
                return
        world.look(succeeded=True)
        self._world_notes = world.notes

    def _next_message(self, until: float) -> Message | None:
        """The next message, or None by `until` on the monotonic clock, and perhaps sooner.

        This also does what is the same whether the ranks are running or being stopped.
        """
        if time.monotonic() >= self._heartbeat_at:
            self._send_heartbeat()
        timeout_s = min(until, self._heartbeat_at) - time.monotonic()
        try:
            message = self._inbox.get(timeout=max(0, timeout_s))
        except queue.Empty:
            return None
        if isinstance(message, RankExited):
            self._exits[message.rank] = message
        elif isinstance(message, TakeStacks) and self._stacks:
            self._stacks.answer(message)
        return message

    def _send_heartbeat(self) -> None:
        self._heartbeat_at = time.monotonic() + _HEARTBEAT_S
        self._link.send_unreliable(self._state("running"))

    def _warn_of_time_limit(self, ranks: Ranks) -> None:
        name = str(self._launch.warning_signal)
        if not ranks.warn(signal.Signals[name]) and not self._launch.script:
            self._notes.append(f"{name} was not sent, as no process had a handler for it")
            self._report("running")

    def _blame_broken_devices(self) -> bool:
        if faults := self._monitor.faults:
            message = ", ".join(f"{device} failed ({why})" for device, why in faults.items())
            self._failure = Failure(fault="cluster", message=message, broken_devices=tuple(faults))
            self._report("running")
        return bool(faults)

    def _stop(self, ranks: Ranks, ssh: SshServer) -> None:
        kill_at = time.monotonic() + self._launch.grace_s
        ranks.terminate_next()
        ssh.stop_its_ranks()
        while (message := self._next_message(time.monotonic() + _STOP_POLL_S)) != AllGone():
            self.told_to_shut_down |= isinstance(message, Shutdown)
            self._note_kill_deadline(message)
            if time.monotonic() >= min(kill_at, self._kill_by):
                ranks.kill_all()
            else:
                ranks.terminate_next()

    def _is_stop(self, message: object) -> bool:
        if isinstance(message, Shutdown):
            self.told_to_shut_down = True
            self._failure = Failure(fault="cluster", message=message.reason)
            return True
        self._killed = self._note_kill_deadline(message)
        return self._killed

    def _note_kill_deadline(self, message: object) -> bool:
        """Returns whether the message is a kill for this task."""
        if isinstance(message, Kill) and message.task_id == self._launch.task_id:
            self._kill_by = min(self._kill_by, time.monotonic() + message.most_grace_s)
            return True
        return False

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
            notes=(*self._claim.notes, *self._world_notes, *self._monitor.notes, *self._notes),
            ssh_port=self._ssh_port,
            ranks=tuple(
                rank_status(rank, output, self._exits.get(rank))
                for rank, output in self._outputs.items()
            ),
        )
