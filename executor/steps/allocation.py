"""Divide a gang's GPUs and rendezvous ports among its steps."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from gangline.executor.steps.options import StepError, StepOptions
from gangline.units import counted, listed

_MOST_RANKS_ON_A_HOST = 256


class Share(NamedTuple):
    """A step's part of one host."""

    host: int
    ranks: int
    devices: tuple[int, ...]
    """Places among that host's devices."""


class Allocation(NamedTuple):
    shares: list[Share]
    """In the gang's order. The first one's host has the rendezvous."""
    ports: tuple[int, int]


class Allocator:
    def __init__(
        self, gpus_by_host: Sequence[int], gpus_per_rank: int, ports: Sequence[Sequence[int]]
    ) -> None:
        self._gpus, self._gpus_per_rank = gpus_by_host, gpus_per_rank
        self._free = [set(range(gpus)) for gpus in gpus_by_host]
        self._ports = [deque(each) for each in ports]
        self._ranks: Counter[int] = Counter()
        """By host, how many ranks of steps are running."""

    def take(self, step: StepOptions) -> Allocation | None:
        """None if the step must wait for others to end. Raises StepError if it could never fit."""
        if not self._place(step, self._gpus):
            have = listed([str(gpus) for gpus in self._gpus], most=8)
            raise StepError(f"the step does not fit the gang, whose hosts have {have} GPUs")
        placed = self._place(step, list(map(len, self._free)))
        if not placed or not (ports := self._ports[min(placed)]):
            return None
        shares = []
        for host, (ranks, gpus) in sorted(placed.items()):
            shares.append(Share(host, ranks, tuple(sorted(self._free[host])[:gpus])))
            self._free[host].difference_update(shares[-1].devices)
            self._ranks[host] += ranks
        return Allocation(shares, (ports.popleft(), ports.popleft()))

    def release(self, allocation: Allocation) -> None:
        """Its ports are used last, since the kernel may not let go of them at once."""
        self._ports[allocation.shares[0].host].extend(allocation.ports)
        for share in allocation.shares:
            self._free[share.host].update(share.devices)
            self._ranks[share.host] -= share.ranks

    def _place(self, step: StepOptions, free: Sequence[int]) -> dict[int, tuple[int, int]] | None:
        """By host, the step's ranks and GPUs there."""
        hosts = len(self._gpus)
        if step.per_host and (step.ranks or 0) > hosts:
            raise StepError(f"--per-host allows one rank on each of the {counted(hosts, 'host')}")
        if step.gpus == 0 or not (step.gpus or any(self._gpus)):
            return self._without_gpus(step.ranks or hosts)
        if step.per_host:
            return self._one_on_each_host(step.ranks or hosts, step.gpus, free)
        if step.ranks and step.gpus:
            ranks, each = step.ranks, _divided(step.gpus, step.ranks)
        else:
            each = self._gpus_per_rank or 1
            ranks, rest = divmod(step.gpus or sum(self._gpus), each)
            if rest:
                raise StepError(f"the job's ranks have {each} GPUs each, so also give --ranks")
        return _on_fewest_hosts(step.ranks or ranks, each, free)

    def _without_gpus(self, ranks: int) -> dict[int, tuple[int, int]]:
        """Evenly, and any that are left over on the hosts that run the fewest."""
        hosts = sorted(range(len(self._gpus)), key=self._ranks.__getitem__)[:ranks]
        each, extra = divmod(ranks, len(hosts))
        if each + bool(extra) > _MOST_RANKS_ON_A_HOST:
            raise StepError(f"a step may have at most {_MOST_RANKS_ON_A_HOST} ranks on a host")
        return {host: (each + (place < extra), 0) for place, host in enumerate(hosts)}

    def _one_on_each_host(
        self, hosts: int, gpus: int | None, free: Sequence[int]
    ) -> dict[int, tuple[int, int]] | None:
        wanted = [_divided(gpus, hosts)] * len(free) if gpus else self._gpus
        able = [host for host, count in enumerate(free) if count >= wanted[host]][:hosts]
        return {host: (1, wanted[host]) for host in able} if len(able) == hosts else None


def _on_fewest_hosts(
    ranks: int, each: int, free: Sequence[int]
) -> dict[int, tuple[int, int]] | None:
    """Fill the emptiest hosts, and put the rest on the fullest one that can take it."""
    room = {host: count // each for host, count in enumerate(free)}
    placed = {}
    while ranks and any(room.values()):
        enough = [host for host, count in room.items() if count >= ranks]
        host = min(enough, key=room.__getitem__) if enough else max(room, key=room.__getitem__)
        taken = min(ranks, room.pop(host))
        placed[host], ranks = (taken, taken * each), ranks - taken
    return None if ranks else placed


def _divided(gpus: int, ranks: int) -> int:
    if gpus % ranks:
        raise StepError(f"{counted(gpus, 'GPU')} cannot be split evenly among {ranks} ranks")
    return gpus // ranks
