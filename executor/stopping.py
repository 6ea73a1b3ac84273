"""Send SIGTERM to a task's processes in the order that lets its training scripts save."""

import signal
from collections.abc import Collection

from psutil import Process

from gangline.executor.process_tree import ProcessTree, is_alive, send_signal


class OrderlyStop:
    """Sends SIGTERM to the ranks' scripts first, and to all else once the scripts have exited.

    A shell that wraps a script is paused in the meantime. If the shell kept running, it would start
    its next command when the script exited. If it were killed, its EXIT trap would clean up while
    the script was still saving.
    """

    def __init__(self, rank_pids: Collection[int], then_the_rest: bool = True) -> None:
        self._rank_pids, self._then_the_rest = rank_pids, then_the_rest
        self._awaited: list[Process] = []
        self._paused: dict[Process, tuple[list[Process], signal.Signals]] = {}
        """Each shell, with the commands that must exit before it gets its own signal."""
        self.reached_a_rank = False
        """Whether any rank was still running when its signal was due."""

    def advance(self) -> None:
        """Send the signals that are now due. Call this repeatedly until no process is left."""
        for shell, (commands, number) in list(self._paused.items()):
            if not any(map(is_alive, commands)):
                del self._paused[shell]
                send_signal([shell], number)
                send_signal([shell], signal.SIGCONT)
        if any(map(is_alive, self._awaited)):
            return
        tree = ProcessTree()
        ranks = [root for root in tree.roots if root.pid in self._rank_pids]
        self._rank_pids, self._awaited = (), []
        for process in ranks or (tree.next_orphans() if self._then_the_rest else ()):
            self.reached_a_rank |= bool(ranks) and is_alive(process)
            self._stop(process, tree)

    def _stop(self, process: Process, tree: ProcessTree) -> None:
        self._awaited.append(process)
        inner = tree.to_stop_first(process)
        if not inner:
            send_signal([process], tree.stop_signal(process))
            send_signal([process], signal.SIGCONT)  # Ctrl-Z may have suspended it.
        elif tree.is_shell(process):
            send_signal([process], signal.SIGSTOP)
            self._paused[process] = (inner, tree.stop_signal(process))
        for each in inner:  # A launcher gets no signal, and exits once its children have exited.
            self._stop(each, tree)
