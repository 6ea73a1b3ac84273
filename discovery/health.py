"""What the monitor reads from a GPU, and which readings mean that the GPU is broken."""

from dataclasses import dataclass

# The Xid errors for which NVIDIA's catalog prescribes a reset, a reboot or a hardware procedure.
_HARDWARE_XIDS = frozenset({46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 140, 143, 149})


@dataclass(frozen=True, kw_only=True)
class Reading:
    device_id: str
    lost: bool = False
    busy_percent: int | None = None
    memory_mib: int | None = None
    pids: tuple[int, ...] = ()
    xids: tuple[int, ...] = ()

    @property
    def fault(self) -> str | None:
        """The hardware fault that this reading shows, if any.

        An Xid that is not in `_HARDWARE_XIDS` is either caused by the program or harmless.
        """
        if hardware := _HARDWARE_XIDS.intersection(self.xids):
            return f"Xid {min(hardware)}"
        return "fell off the bus" if self.lost else None
