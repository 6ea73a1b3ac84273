"""Hosts in groups, so that placement need not look at every one of them."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from gangline.framework.core.state.hosts import Host

_Key = TypeVar("_Key", bound=Hashable)


class Index(Generic[_Key]):
    """Hosts grouped by a key, each group in the order in which they joined it."""

    def __init__(self) -> None:
        self.groups: defaultdict[_Key, dict[str, Host]] = defaultdict(dict)
        self._keys: dict[str, _Key] = {}

    def put(self, host: Host, key: _Key | None) -> bool:
        """None removes the host. Returns whether anything changed."""
        old = self._keys.get(host.info.id)
        if old == key:
            return False
        if old is not None:
            del self._keys[host.info.id], self.groups[old][host.info.id]
            if not self.groups[old]:
                del self.groups[old]
        if key is not None:
            self._keys[host.info.id] = key
            self.groups[key][host.info.id] = host
        return True


class GpuIndex(Index[int]):
    """Hosts grouped by a number of GPUs."""

    gpus = 0
    """The sum over all its hosts."""

    def put(self, host: Host, key: int | None) -> bool:
        self.gpus += (key or 0) - self._keys.get(host.info.id, 0)
        return super().put(host, key)

    def ascending(self, least: int, preferred: Collection[str] = ()) -> Iterator[Host]:
        """Among hosts with the same number, those whose ids are `preferred` come first."""
        for gpus in sorted(self.groups):
            if gpus >= least:
                yield from _preferring(preferred, self.groups[gpus])

    def descending(self, least: int = 0, preferred: Collection[str] = ()) -> Iterator[Host]:
        for gpus in sorted(self.groups, reverse=True):
            if gpus >= least:
                yield from _preferring(preferred, self.groups[gpus])


def _preferring(ids: Collection[str], hosts: Mapping[str, Host]) -> Iterable[Host]:
    if not ids:
        return hosts.values()
    others = (host for key, host in hosts.items() if key not in ids)
    return itertools.chain((hosts[key] for key in ids if key in hosts), others)
