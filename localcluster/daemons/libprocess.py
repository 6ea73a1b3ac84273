"""The start-up steps that the master and the agent share."""

import os
import signal
import sys

from . import flags
from .flags import flag
from .libmesos import OPTIONAL_STRING, STRING, Library, virtual_base


def listen(mesos: Library, argv: list[str], delegate: str, realm: str, default_port: int) -> None:
    # Imported here because the containerizer, which starts before every executor, does not need it.
    import socket

    ip = os.environ["LIBPROCESS_IP"] = flag(argv, "ip") or "127.0.0.1"
    port = os.environ["LIBPROCESS_PORT"] = flag(argv, "port") or str(default_port)
    for name in ("advertise_ip", "advertise_port"):
        if value := flag(argv, name):
            os.environ[f"LIBPROCESS_{name.upper()}"] = value
    # Test the address first. If libprocess cannot bind, it aborts with a stack trace that hides
    # why.
    try:
        socket.create_server((ip, int(port))).close()
    except (OSError, OverflowError, ValueError) as error:
        sys.exit(f"Cannot listen on {ip}:{port}: {error}")
    _start_logging(mesos, argv)
    mesos.call(
        f"_ZN7process10initializeE{OPTIONAL_STRING}S9_S9_",
        mesos.option(delegate),
        mesos.option(f"{realm}-readwrite"),
        mesos.option(f"{realm}-readonly"),
    )
    _spawn(mesos, mesos.new("_ZN5mesos8internal14VersionProcessC1Ev"))


def serve(mesos: Library, process: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if os.environ.pop("GANGLINE_EXIT_WITH_STDIN", None):
        _exit_when_stdin_closes()
    forever = mesos.duration(-1)
    mesos.call("_ZN7process4waitERKNS_4UPIDERK8Duration", _spawn(mesos, process), forever)
    os._exit(0)


def files(mesos: Library, realm: str) -> int:
    symbol = f"_ZN5mesos8internal5FilesC1E{OPTIONAL_STRING}RKS2_IPNS_10AuthorizerEE"
    return mesos.new(symbol, mesos.option(f"{realm}-readonly"), mesos.option())


def detector(mesos: Library, where: str | None) -> int:
    return _elector(mesos, "8detector14MasterDetector", where)


def contender(mesos: Library, where: str | None) -> int:
    return _elector(mesos, "9contender15MasterContender", where)


def _elector(mesos: Library, kind: str, where: str | None) -> int:
    symbol = f"_ZN5mesos6master{kind}6createE{OPTIONAL_STRING}SC_RKS3_I8DurationE"
    return mesos.create(symbol, mesos.option(where), mesos.option(), mesos.option())


def _spawn(mesos: Library, process: int) -> int:
    return mesos.new("_ZN7process5spawnEPNS_11ProcessBaseEb", virtual_base(process), 0)


def _start_logging(mesos: Library, argv: list[str]) -> None:
    namespace = "_ZN5mesos8internal7logging"
    some_flags = mesos.memory()
    mesos.call(f"{namespace}5FlagsC1Ev", some_flags + 8)
    names = ("log_dir", "logbufsecs", "logging_level", "quiet")
    given = [f"--{name}={flag(argv, name)}" for name in names if flag(argv, name)]
    flags.load(mesos, some_flags + 8, "MESOS_", [argv[0], *given])
    initialize = f"{namespace}10initializeERK{STRING}bRK6OptionINS1_5FlagsEE"
    mesos.call(initialize, mesos.string(argv[0]), 1, some_flags)  # 1: log a trace on a crash


def _exit_when_stdin_closes() -> None:
    """Exit when the parent's end of stdin closes, which happens even if the parent is killed."""
    import threading

    def watch() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
