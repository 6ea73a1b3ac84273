"""Choose which of a rank's processes should get a signal, or have their stack read.

The training script should get it, but not the script's children: it cannot save a checkpoint
without its DataLoader workers. The script often runs inside wrappers that forward signals badly. A
shell does not forward them at all, and torchrun sends them to whole process groups. So we skip the
wrappers that we recognise and signal the script directly.
"""

import os
import re
import signal
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil
from psutil import Process

from gangline.launchers import SHELLS, launcher_named, program_of

# Programs that run one command and exit with it. We do not signal them: `timeout` would pass the
# signal to its whole process group, and `uv` would pass it to a torchrun that it runs.
_RUNNERS = ("uv", "uvx", "pixi", "timeout")
_PYTHON_RUNNERS = ("conda", "mamba")  # Written in Python, and so easily taken for the script.
_TRAP = re.compile(r"""\btrap\s+(?:'[^']*'|"(?:\\.|[^"\\])*"|\S+)((?:[ \t]+\w+)+)""")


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

    def children(self, process: Process) -> list[Process]:
        return self._children[process.pid]

    def launchers(self) -> set[str]:
        return {name for program in self._programs.values() if (name := launcher_named(program))}

    def next_orphans(self) -> list[Process]:
        """The roots to stop next.

        Scripts whose wrapper has died come first. Helpers that they may still need, such as daemons
        and `tee`, come once no such script is left.
        """

        def is_helper(process: Process) -> bool:
            with suppress(OSError):  # It has just exited.
                is_daemon = os.getsid(process.pid) != os.getsid(0)
                return is_daemon or self._reads_from_another(process)
            return True

        return [root for root in self.roots if not is_helper(root)] or self.roots

    def to_stop_first(self, process: Process) -> list[Process]:
        """If the process is a wrapper, the children that get SIGTERM instead of it. Else empty."""
        children = self._children[process.pid]
        if not self.is_shell(process):
            return children if self._is_launcher(process) else []
        commands = [child for child in children if not self._reads_from_another(child)]
        if foreground := [each for each in commands if not self._put_in_background(process, each)]:
            return foreground
        # The shell is in `wait`. Its trap may turn SIGTERM into a signal that the script handles.
        handled = any(self.to_warn(each, signal.SIGTERM) for each in commands)
        return [] if self._has_trap(process, signal.SIGTERM) and not handled else commands

    def to_warn(self, process: Process, number: signal.Signals) -> list[Process]:
        """The outermost processes that handle the signal, which would kill one with no handler."""
        children = self._children[process.pid]
        if self.is_shell(process):
            if self._has_trap(process, number):
                # A shell runs its trap only after the foreground command ends, so signal that
                # command too.
                waited_for = (c for c in children if not self._put_in_background(process, c))
                return [process, *(each for c in waited_for for each in self.to_warn(c, number))]
        elif not self._is_launcher(process) and (
            number in _signals(process, "SigCgt") | _signals(process, "SigBlk")
        ):
            return [process]
        return [each for child in children for each in self.to_warn(child, number)]

    def python_scripts(self, process: Process) -> list[Process]:
        """The outermost Python processes that are not wrappers, so no DataLoader workers."""
        is_python, program = _is_python(process), os.path.basename(self._programs[process])
        if is_python and not self._is_launcher(process) and program not in _PYTHON_RUNNERS:
            return [process]
        commands = [c for c in self._children[process.pid] if not self._reads_from_another(c)]
        foreground = [each for each in commands if not self._put_in_background(process, each)]
        for children in (foreground, self._children[process.pid]):
            if scripts := [each for child in children for each in self.python_scripts(child)]:
                return scripts
        return [process] if is_python else []  # A launcher may hang before it starts a script.

    def _has_trap(self, shell: Process, number: signal.Signals) -> bool:
        caught = _signals(shell, "SigCgt")
        if number not in caught or (number != signal.SIGINT and signal.SIGVTALRM not in caught):
            return number in caught
        # Shells catch SIGINT even without a trap, and bash with an EXIT trap catches every signal.
        # In those cases, only the script's text shows whether the signal has a trap.
        traps = _TRAP.findall(_script_text(shell))
        names = {name.removeprefix("SIG") for each in traps for name in each.upper().split()}
        return number.name.removeprefix("SIG") in names

    def _reads_from_another(self, process: Process) -> bool:
        """Whether it is later in a pipeline, like `tee`, and so ends when its input does."""
        source = _open_file(process, 0)
        return source.startswith("pipe:") and any(
            source == _open_file(other, 1) for other in self._programs if other != process
        )

    def is_shell(self, process: Process) -> bool:
        return os.path.basename(self._programs[process]) in SHELLS

    def stop_signal(self, process: Process) -> signal.Signals:
        """A shell that reads commands from a terminal ignores SIGTERM, but not a hang-up."""
        with suppress(psutil.Error):  # It has just exited.
            if self.is_shell(process):
                words = process.cmdline()[1:]
                on_terminal = _open_file(process, 0).startswith("/dev/pts/")
                if "-i" in words or (on_terminal and all(w.startswith("-") for w in words)):
                    return signal.SIGHUP
        return signal.SIGTERM

    def _is_launcher(self, process: Process) -> bool:
        program = self._programs[process]
        return os.path.basename(program) in _RUNNERS or launcher_named(program) is not None

    def _put_in_background(self, shell: Process, child: Process) -> bool:
        """Whether the shell started the child with `&`.

        POSIX makes a script's `&` commands ignore SIGINT and SIGQUIT, and their children inherit
        that.
        """

        def marked(process: Process) -> bool:
            # Test SIGINT for a shell, because bash always ignores SIGQUIT. Test SIGQUIT for other
            # programs, because training scripts often install their own SIGINT handler.
            mark = signal.SIGINT if self.is_shell(process) else signal.SIGQUIT
            return mark in _signals(process, "SigIgn")

        return marked(child) and not marked(shell)


def is_alive(process: Process) -> bool:
    # An error means that the process has just exited.
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def send_signal(processes: Iterable[Process], number: signal.Signals) -> None:
    # psutil checks a process's start time, so a reused pid is never signalled.
    for process in processes:
        with suppress(psutil.Error):  # It has just exited.
            process.send_signal(number)


def variables_of(process: Process) -> dict[str, str]:
    """Those that it started with. Empty if it has exited, or hides them."""
    with suppress(psutil.Error):
        return process.environ()
    return {}


def _is_python(process: Process) -> bool:
    """Judged by its executable, since a script can rewrite its command line."""
    with suppress(psutil.Error):  # It has just exited, or hides its executable.
        return os.path.basename(process.exe()).startswith("python")
    with suppress(psutil.Error):
        return process.name().startswith("python")
    return False


def _script_text(shell: Process) -> str:
    """The shell's arguments, which hold a `-c` script, and the start of its script file.

    Bash keeps its script file open as descriptor 255.
    """
    text = ""
    with suppress(psutil.Error, OSError):  # It has exited, or runs no file.
        text = " ".join(shell.cmdline())
        if (script := Path(f"/proc/{shell.pid}/fd/255")).is_file():
            with script.open(errors="replace") as file:
                text += f"\n{file.read(1 << 20)}"
    return text


def _signals(process: Process, field: str) -> set[int]:
    """A set of signals from the process's status. Empty if it has exited, or with no /proc."""
    with suppress(OSError):
        status = Path(f"/proc/{process.pid}/status").read_text(errors="replace")
        mask = int(status.partition(f"\n{field}:")[2].split()[0], 16)
        return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}
    return set()


def _open_file(process: Process, descriptor: int) -> str:
    with suppress(OSError):  # The process has exited, or there is no /proc.
        return os.readlink(f"/proc/{process.pid}/fd/{descriptor}")
    return ""


def living_descendants() -> list[Process]:
    return list(filter(is_alive, Process().children(recursive=True)))
