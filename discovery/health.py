"""What the monitor reads from a GPU, and which readings mean that the GPU is broken."""

from dataclasses import dataclass, field

# The Xid errors for which NVIDIA's catalog prescribes a reset, a reboot or a hardware procedure.
_HARDWARE_XIDS = frozenset(
    {46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158}  # reset
    | {79}  # reboot
    | {48}  # ECC
    | {74, *range(144, 151)}  # NVLink
)


@dataclass(frozen=True, kw_only=True)
class Reading:
    device_id: str
    lost: bool = False
    error: str | None = None
    """Why the device could not be read, although it is not known to be lost."""
    busy_percent: int | None = None
    memory_mib: int | None = None
    mib_by_pid: dict[int, int] = field(default_factory=dict)
    """The memory of each compute process, or 0 where the driver does not say."""
    xids: tuple[int, ...] = ()

    @property
    def pids(self) -> tuple[int, ...]:
        return tuple(self.mib_by_pid)

    @property
    def fault(self) -> str | None:
        """The hardware fault that this reading shows, if any.

        An Xid that is not in `_HARDWARE_XIDS` is either caused by the program or harmless.
        """
        if hardware := _HARDWARE_XIDS.intersection(self.xids):
            return f"Xid {min(hardware)}"
        return "fell off the bus" if self.lost else None
