"""`mesos-master`."""

import ctypes
import os
import struct
import sys

from . import flags, libprocess
from .flags import flag
from .libmesos import OBJECT_BYTES, OPTIONAL_STRING, STRING, Library, word


def run(mesos: Library, argv: list[str]) -> None:
    argv = flags.with_defaults(argv, hostname_lookup="false")
    settings = flags.parse(mesos, "6master", argv)
    work_dir = flag(argv, "work_dir") or sys.exit("--work_dir=DIR is required")
    os.makedirs(work_dir, exist_ok=True)
    zk = flag(argv, "zk")
    libprocess.listen(mesos, argv, "master", "mesos-master", 5050)

    log = _replicated_log(mesos, f"{work_dir}/replicated_log", zk, int(flag(argv, "quorum") or 1))
    storage = mesos.new("_ZN5mesos5state10LogStorageC1EPNS_3log3LogEm", log, 0)
    state_vtable = mesos.address("_ZTVN5mesos5state8protobuf5StateE") + 16
    state = mesos.memory(struct.pack("2Q", state_vtable, storage))
    registrar = mesos.new(
        f"_ZN5mesos8internal6master9RegistrarC1ERKNS1_5FlagsEPNS_5state5StateE{OPTIONAL_STRING}",
        settings, state, mesos.option("mesos-master-readonly"),
    )  # fmt: skip
    allocator = mesos.new(
        "_ZN5mesos8internal6master9allocator14MesosAllocatorINS2_28HierarchicalAllocatorProcess"
        "INS2_9DRFSorterES5_EEEC1Ev"
    )
    detector = libprocess.detector(mesos, zk)
    master = mesos.new(
        "_ZN5mesos8internal6master6MasterC1EPNS_9allocator9AllocatorEPNS1_9RegistrarEPNS0_5Files"
        "EPNS_6master9contender15MasterContenderEPNSA_8detector14MasterDetectorERK6OptionIPNS_10"
        "AuthorizerEERKSH_ISt10shared_ptrIN7process11RateLimiterEEERKNS1_5FlagsE",
        allocator, registrar, libprocess.files(mesos, "mesos-master"),
        libprocess.contender(mesos, zk), detector, mesos.option(), mesos.option(), settings,
    )  # fmt: skip
    if not zk:
        _appoint(mesos, detector, master)
    libprocess.serve(mesos, master)


def _replicated_log(mesos: Library, folder: str, zk: str | None, quorum: int) -> int:
    metrics = mesos.option("registrar/")
    if zk:
        servers, path = zk.removeprefix("zk://").split("/", 1)
        return mesos.new(
            f"_ZN5mesos3log3LogC1EiRK{STRING}S9_RK8DurationS9_"
            "RK6OptionIN9zookeeper14AuthenticationEEbRKSD_IS7_E",
            quorum, mesos.string(folder), mesos.string(servers), mesos.duration(10),
            mesos.string(f"/{path}/log_replicas"), mesos.option(), 1, metrics,
        )  # fmt: skip
    no_peers = mesos.memory()  # an empty std::set, whose header points at itself
    ctypes.memmove(no_peers + 24, struct.pack("2Q", no_peers + 8, no_peers + 8), 16)
    return mesos.new(
        f"_ZN5mesos3log3LogC1EiRK{STRING}RKSt3setIN7process4UPIDESt4lessISC_ESaISC_EE"
        "bRK6OptionIS7_E",
        1, mesos.string(folder), no_peers, 1, metrics,
    )  # fmt: skip


def _appoint(mesos: Library, detector: int, master: int) -> None:
    """Make the only master the leader.

    This needs the master's MasterInfo. Master::info() is inline and has no symbol to call, so
    search the Master object for the member's vtable pointer.
    """
    vtable = mesos.address("_ZTVN5mesos10MasterInfoE") + 16
    info = next(a for a in range(master, master + OBJECT_BYTES, 8) if word(a) == vtable)
    some_info = mesos.memory()
    mesos.call("_ZN5mesos10MasterInfoC1ERKS0_", some_info + 8, info)
    mesos.call(
        "_ZN5mesos6master8detector24StandaloneMasterDetector7appointERK6OptionINS_10MasterInfoEE",
        detector, some_info,
    )  # fmt: skip
