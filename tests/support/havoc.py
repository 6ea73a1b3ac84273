"""Random faults of a cluster's parts, which overlap with each other and with its gangs."""

import contextlib
import random
import time
from collections import Counter
from pathlib import Path

import psutil

from gangline.protocol import sandbox_paths
from support.faults import frozen
from support.rank_records import RankRecords
from support.waiting import until

# All are shorter than --unreachable-grace, after which a gang may rightly run twice.
_DURATIONS_S = (1, 2, 3, 5, 8, 13, 21)
_GPU_IS_LOST = 15


class Havoc:
    """Each kind of fault is a generator. It does its harm and yields, and mends it when resumed.

    One that finds no victim returns without yielding.
    """

    def __init__(self, cluster, site, machines, shared, seed):
        self._cluster, self._site, self._machines, self._shared = cluster, site, machines, shared
        self._random = random.Random(seed)
        self._deck = []
        self._unmended = {}
        self._victims = set()
        self._gpus_ever_lost = set()
        self.counts = Counter()
        self.frozen_for_good = []

    @property
    def scheduler_is_paused(self):
        return self._site in self._victims

    def strike(self):
        """Kinds are dealt from a shuffled deck, so that even a short run meets them all."""
        if not self._deck:
            self._deck = [
                self.scheduler_killed,
                self.scheduler_paused,
                self.master_killed,
                self.agent_killed,
                self.agent_frozen,
                self.agent_frozen_until_killed,
                self.executor_killed,
                self.executor_killed,
                self.executor_frozen,
                self.executor_frozen_for_good,
                self.gpu_lost,
                self.folder_lost,
            ]
            self._random.shuffle(self._deck)
        fault = self._deck.pop()()
        with contextlib.suppress(StopIteration):
            self._unmended[fault] = next(fault) + time.monotonic()
            self.counts[fault.__name__] += 1

    def mend(self, everything=False):
        """Mend the faults whose time is up."""
        for fault, due_at in list(self._unmended.items()):
            if everything or due_at <= time.monotonic():
                del self._unmended[fault]
                next(fault, None)

    def uncordon_mended_gpus(self, cordons):
        """All that an admin has to do. Any other cordon must end by itself."""
        for cordon in cordons:
            mended = cordon.device in self._gpus_ever_lost - self._victims
            if cordon.cause == "gpu_fault" and mended:
                self._site.api.uncordon(cordon.host, cordon.device)

    def scheduler_killed(self):
        self._site.stop(kill=True)
        self._site.serve()
        yield 0

    def scheduler_paused(self):
        with self._victim([self._site]), frozen(self._site.server.pid):
            yield self._a_while()

    def master_killed(self):
        self._cluster.wait_for_agents(0)  # It finds the leader.
        self._cluster.master.kill()
        self._cluster.master.start()
        yield 0

    def agent_killed(self):
        with self._victim(self._cluster.agents) as agent:
            if agent:
                agent.kill()
                agent.start()
                yield 0

    def agent_frozen(self):
        with self._victim(self._cluster.agents) as agent:
            if agent:
                with frozen(agent.process.pid):
                    yield self._a_while()

    def agent_frozen_until_killed(self):
        with self._victim(self._cluster.agents) as agent:
            if agent:
                _freeze(psutil.Process(agent.process.pid))
                yield self._a_while()
                agent.kill()
                agent.start()

    def executor_killed(self):
        if executor := self._freeze_an_executor_to_lose():
            with contextlib.suppress(psutil.NoSuchProcess):
                executor.kill()
            yield 0

    def executor_frozen(self):
        for executor in self._executors():
            if _freeze(executor):
                yield self._a_while()
                _thaw(executor)
                return

    def executor_frozen_for_good(self):
        if executor := self._freeze_an_executor_to_lose():
            self.frozen_for_good.append(executor)
            yield 0

    def gpu_lost(self):
        cards = {card["uuid"]: (m, card) for m in self._machines for card in m.devices}
        with self._victim(cards) as uuid:
            machine, card = cards[uuid]
            self._gpus_ever_lost.add(uuid)
            card["nvml_fault"] = _GPU_IS_LOST
            machine.save()
            yield 5 + self._a_while()
            card["nvml_fault"] = None
            machine.save()

    def folder_lost(self):
        agents = {agent.folder: agent for agent in self._cluster.agents}
        with self._victim(agents) as folder:
            if folder:
                self._shared.unmount(agents[folder])
                yield 5 + self._a_while()
                self._shared.mount(agents[folder])

    def _a_while(self):
        return self._random.choice(_DURATIONS_S)

    @contextlib.contextmanager
    def _victim(self, choices):
        """One of `choices` that no other fault has, or None."""
        victim = self._random.choice([c for c in choices if c not in self._victims] or [None])
        self._victims.add(victim)
        yield victim
        self._victims.discard(victim)

    def _executors(self):
        """Those that are not frozen, in random order."""
        found = []
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "gangline.executor" in process.cmdline() and not _is_frozen(process):
                    found.append(process)
        return self._random.sample(found, len(found))

    def _freeze_an_executor_to_lose(self):
        """Spare one whose ranks have finished but whose result is not yet saved.

        Nobody can know how those ranks ended, so docs/reliability.md lets their gang run again. To
        keep the chosen one out of that state, one of its ranks is frozen too, as it would be once
        it had filled the pipe for its output.
        """
        for executor in self._executors():
            with contextlib.suppress(psutil.Error):
                if _freeze(executor) and self._has_no_result_to_lose(executor):
                    return executor
            _thaw(executor)
        return None

    def _has_no_result_to_lose(self, executor):
        children = executor.children()
        for child in children:
            if _freeze(child) and child.pid in RankRecords(self._site.folder).unfinished_pids():
                return True
            _thaw(child)
        logs = Path(executor.cwd()).glob("logs/*/rank-*.log")
        return not children and all(log.with_name(sandbox_paths.RESULT).exists() for log in logs)


def _is_frozen(process):
    return process.status() == psutil.STATUS_STOPPED


def _freeze(process):
    """Returns whether the process was still there."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process.suspend()
        until(lambda: process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        return _is_frozen(process)
    return False


def _thaw(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.resume()
