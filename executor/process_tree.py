"""Find, among a rank's processes, the ones that a signal is meant for.

A signal is meant for the training script, and not for what the script started: without its
DataLoader workers it cannot save. But the script often runs behind wrappers that pass signals on
badly. A shell does not pass them on at all, and torchrun sends them to whole process groups. So we
look through the wrappers that we know, and signal the script ourselves.
"""

import os
import signal
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from psutil import Process

from gangline.launchers import SHELLS, launcher_named, program_of

# Each waits for one command and ends with it. `timeout` would signal its whole process group, and
# `uv` would signal a torchrun.
_RUNNERS = ("uv", "uvx", "pixi", "timeout")


class ProcessTree:
    """The executor's living descendants at one moment."""

    def __init__(self) -> None:
        self._children: defaultdict[int, list[Process]] = defaultdict(list)
        self._programs: dict[Process, str] = {}
        for process in Process().children(recursive=True):
            with suppress(psutil.Error):  # It has just exited.
                if is_alive(process):
                    self._programs[process] = program_of(process.cmdline())
                    self._children[process.ppid()].append(process)

    @property
    def roots(self) -> list[Process]:
        """The executor's own children, adopted ones included."""
        return self._children[os.getpid()]

    def launchers(self) -> set[str]:
        return {name for program in self._programs.values() if (name := launcher_named(program))}

    def next_orphans(self) -> list[Process]:
        """The roots to stop next: scripts whose wrapper has died, before the helpers they need."""

        def is_helper(process: Process) -> bool:
            with suppress(OSError):  # It has just exited.
                is_daemon = os.getsid(process.pid) != os.getsid(0)
                return is_daemon or self._reads_from_another(process)
            return True

        return [root for root in self.roots if not is_helper(root)] or self.roots

    def to_stop(self, process: Process) -> Iterator[Process]:
        """Who gets SIGTERM to stop this process, parents first."""
        children = self._children[process.pid]
        if self._is_shell(process):
            yield process  # or it would go on to its next command
            # A shell runs no trap until its foreground command has ended, so that gets the signal
            # too. A background command is left to the trap, or to the shell's death.
            deaf = signal.SIGTERM in _signals(process, "SigIgn")
            for child in children:
                waited_for = deaf or not self._put_in_background(process, child)
                if waited_for and not self._reads_from_another(child):
                    yield from self.to_stop(child)
        elif children and self._is_launcher(process):
            for child in children:
                yield from self.to_stop(child)
        else:
            yield process

    def to_warn(self, process: Process, number: signal.Signals) -> list[Process]:
        """The outermost processes that handle the signal. It would kill any other."""
        handled = _signals(process, "SigCgt") | _signals(process, "SigBlk")
        handles = number in handled and not self._is_launcher(process)
        if handles and not self._is_shell(process):
            return [process]
        # Shells catch SIGINT with no trap on it, and bash with an EXIT trap catches every signal.
        has_trap = handles and number != signal.SIGINT and signal.SIGVTALRM not in handled
        inner = [
            each
            for child in self._children[process.pid]
            if not (has_trap and self._put_in_background(process, child))
            for each in self.to_warn(child, number)
        ]
        return [process, *inner] if has_trap or (handles and not inner) else inner

    def _reads_from_another(self, process: Process) -> bool:
        """Whether it is later in a pipeline, like `tee`, and so ends when its input does."""
        source = _open_file(process, 0)
        return source.startswith("pipe:") and any(
            source == _open_file(other, 1) for other in self._programs if other != process
        )

    def _is_shell(self, process: Process) -> bool:
        return os.path.basename(self._programs[process]) in SHELLS

    def _is_launcher(self, process: Process) -> bool:
        program = self._programs[process]
        return os.path.basename(program) in _RUNNERS or launcher_named(program) is not None

    def _put_in_background(self, shell: Process, child: Process) -> bool:
        """POSIX has a script's `&` commands ignore SIGINT and SIGQUIT, which children inherit."""

        def marked(process: Process) -> bool:
            # Bash always ignores SIGQUIT, and training scripts often take SIGINT back.
            mark = signal.SIGINT if self._is_shell(process) else signal.SIGQUIT
            return mark in _signals(process, "SigIgn")

        return marked(child) and not marked(shell)


def is_alive(process: Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _signals(process: Process, field: str) -> set[int]:
    """A set of signals from the process's status. Empty if it has exited, or with no /proc."""
    with suppress(OSError):
        status = Path(f"/proc/{process.pid}/status").read_text(errors="replace")
        mask = int(status.partition(f"\n{field}:")[2].split()[0], 16)
        return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}
    return set()


def _open_file(process: Process, descriptor: int) -> str:
    with suppress(OSError):  # as in `_signals`
        return os.readlink(f"/proc/{process.pid}/fd/{descriptor}")
    return ""
