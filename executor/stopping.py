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

    def __init__(self, rank_pids: Collection[int]) -> None:
        self._rank_pids = rank_pids
        self._awaited: list[Process] = []
        self._paused: dict[Process, list[Process]] = {}
        """Each shell, with the commands that must exit before it gets its own SIGTERM."""
        self.reached_a_rank = False
        """Whether any rank was still running when its signal was due."""

    def advance(self) -> None:
        """Send the signals that are now due. Call this repeatedly until no process is left."""
        for shell, commands in list(self._paused.items()):
            if not any(map(is_alive, commands)):
                del self._paused[shell]
                send_signal([shell], signal.SIGTERM)
                send_signal([shell], signal.SIGCONT)
        if any(map(is_alive, self._awaited)):
            return
        tree = ProcessTree()
        ranks = [root for root in tree.roots if root.pid in self._rank_pids]
        self._rank_pids, self._awaited = (), []
        for process in ranks or tree.next_orphans():
            self.reached_a_rank |= bool(ranks) and is_alive(process)
            self._stop(process, tree)

    def _stop(self, process: Process, tree: ProcessTree) -> None:
        self._awaited.append(process)
        inner = tree.to_stop_first(process)
        if not inner:
            send_signal([process], signal.SIGTERM)
        elif tree.is_shell(process):
            send_signal([process], signal.SIGSTOP)
            self._paused[process] = inner
        for each in inner:  # A launcher gets no signal, and exits once its children have exited.
            self._stop(each, tree)
