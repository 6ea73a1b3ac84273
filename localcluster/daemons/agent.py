"""`mesos-agent`, and the `mesos-containerizer launch` with which it starts each executor."""

import os
import signal
import sys

from . import flags, libprocess
from .flags import flag
from .libmesos import OPTIONAL_STRING, STRING, Library, virtual_base

_SLAVE = "_ZN5mesos8internal5slave"


def run(mesos: Library, argv: list[str]) -> None:
    work_dir = flag(argv, "work_dir") or ""
    argv = flags.with_defaults(
        argv,
        hostname_lookup="false",
        launcher="posix",
        launcher_dir=os.path.dirname(argv[0]),
        runtime_dir=f"{work_dir}/run",
        fetcher_cache_dir=f"{work_dir}/fetch",
    )
    settings = flags.parse(mesos, "5slave", argv)
    # Executors start in their sandbox, where a relative path would point somewhere else.
    if not os.path.isabs(work_dir):
        sys.exit("--work_dir must be an absolute path")
    master = flag(argv, "master") or sys.exit("--master=HOST:PORT is required")
    os.makedirs(flag(argv, "runtime_dir") or "", exist_ok=True)
    libprocess.listen(mesos, argv, "slave(1)", "mesos-agent", 5051)

    none = mesos.option
    fetcher = mesos.new(f"{_SLAVE}7FetcherC1ERKNS1_5FlagsE", settings)
    collector = mesos.new(f"{_SLAVE}16GarbageCollectorC1ERK{STRING}", mesos.string(work_dir))
    secrets = mesos.create(f"_ZN5mesos14SecretResolver6createE{OPTIONAL_STRING}", none())
    containerizer = mesos.create(
        f"{_SLAVE}13Containerizer6createERKNS1_5FlagsEbPNS1_7FetcherEPNS1_16GarbageCollectorEPNS_14"
        "SecretResolverEPNS1_16VolumeGidManagerEPNS0_20PendingFutureTrackerEPNS1_9CSIServerE",
        settings, 0, fetcher, collector, secrets, 0, 0, 0,
    )  # fmt: skip
    agent = mesos.new(
        f"{_SLAVE}5SlaveC1ERK{STRING}RKNS1_5FlagsEPNS_6master8detector14MasterDetectorEPNS1_13"
        "ContainerizerEPNS0_5FilesEPNS1_16GarbageCollectorEPNS1_23TaskStatusUpdateManagerEPNS_5"
        "slave17ResourceEstimatorEPNSQ_13QoSControllerEPNS_15SecretGeneratorEPNS1_16"
        "VolumeGidManagerEPNS0_20PendingFutureTrackerEON7process5OwnedINS1_9CSIServerEEERK6"
        "OptionINS11_7network8internal6SocketINS17_4unix7AddressEEEERKS16_IPNS_10AuthorizerEE",
        mesos.string("slave(1)"), settings, libprocess.detector(mesos, master), containerizer,
        libprocess.files(mesos, "mesos-agent"), collector,
        mesos.new(f"{_SLAVE}23TaskStatusUpdateManagerC1ERKNS1_5FlagsE", settings),
        mesos.create(f"_ZN5mesos5slave17ResourceEstimator6createE{OPTIONAL_STRING}", none()),
        mesos.create(f"_ZN5mesos5slave13QoSController6createE{OPTIONAL_STRING}", none()),
        0, 0, 0, mesos.memory(), none(), none(),
    )  # fmt: skip
    libprocess.serve(mesos, agent)


def launch_container(mesos: Library, argv: list[str]) -> None:
    if argv[1:2] != ["launch"]:
        sys.exit("only the launch subcommand is available")
    launch = f"{_SLAVE}24MesosContainerizerLaunch"
    command = mesos.memory()
    # getFlags() returns the address of the `flags` member's virtual base, not of the member itself.
    # Build a scratch instance to measure the offset between the two.
    scratch = mesos.new(f"{launch}5FlagsC1Ev")
    settings = mesos.call(f"{launch}8getFlagsEv", command) - (virtual_base(scratch) - scratch)
    mesos.call(f"{launch}5FlagsC1Ev", settings)
    flags.load(mesos, settings, "MESOS_CONTAINERIZER_", argv[1:])
    # Python ignores SIGPIPE, and the executor would inherit that across exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os._exit(mesos.call(f"{launch}7executeEv", command) & 0xFF)
