"""The hosts that have lately left the cluster, so that users can be shown what is missing."""

from typing import NamedTuple

_KEPT_S = 86400  # A host that is gone for good would otherwise be reported for ever.


class LostHost(NamedTuple):
    name: str
    gpus: int
    at: float


class LostHosts:
    def __init__(self) -> None:
        self._by_name: dict[str, LostHost] = {}
        """The earliest loss first."""

    def add(self, host: LostHost) -> None:
        self.remove(host.name)
        self._by_name[host.name] = host
        while (oldest := next(iter(self._by_name.values()))).at < host.at - _KEPT_S:
            self.remove(oldest.name)

    def remove(self, name: str) -> None:
        self._by_name.pop(name, None)

    def recent(self, now: float) -> list[LostHost]:
        return [host for host in self._by_name.values() if host.at >= now - _KEPT_S]

    def shift(self, step_s: float) -> None:
        self._by_name = {h.name: h._replace(at=h.at + step_s) for h in self._by_name.values()}
