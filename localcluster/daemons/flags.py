"""Command-line flags, parsed by Mesos itself."""

import os
import struct
import sys

from .libmesos import OPTIONAL_STRING, Library, exit_on_error, text_at, virtual_base

# These flags are implemented in Apache's own `main` functions, which this package replaces. Refuse
# them, because Mesos would otherwise accept them and silently ignore them.
_UNSUPPORTED = """
    acls agent_removal_rate_limit allocator authorizer authorizers csi_plugin_config_dir
    framework_sorter hooks ip_discovery_command jwt_secret_key master_contender master_detector
    modules modules_dir qos_controller registry resource_estimator role_sorter secret_resolver
    volume_gid_range zk_session_timeout
"""


def flag(argv: list[str], name: str) -> str | None:
    """A flag's value, in any of the forms that Mesos accepts."""
    for argument in argv:
        if argument.startswith(f"--{name}="):
            return argument.split("=", 1)[1]
        if argument in (f"--{name}", f"--no-{name}"):
            return "true" if argument == f"--{name}" else "false"
    return os.getenv(f"MESOS_{name.upper()}")


def with_defaults(argv: list[str], **defaults: str) -> list[str]:
    return argv + [f"--{k}={v}" for k, v in defaults.items() if flag(argv, k) is None]


def load(mesos: Library, flags: int, prefix: str, argv: list[str]) -> None:
    """Fill a FlagsBase from `argv` and from the variables that begin with `prefix`."""
    words = [mesos.memory(os.fsencode(argument), 0) for argument in argv]
    vector = mesos.memory(struct.pack(f"{len(words) + 1}Q", *words, 0), 0)
    outcome = mesos.new(
        f"_ZN5flags9FlagsBase4loadE{OPTIONAL_STRING}iPKPKcbb",
        virtual_base(flags), mesos.option(prefix), len(argv), vector, 0, 0,
    )  # fmt: skip
    exit_on_error(outcome, value_bytes=24)


def parse(mesos: Library, namespace: str, argv: list[str]) -> int:
    """Build the master's or the agent's Flags, and answer --help and --version."""
    flags = mesos.new(f"_ZN5mesos8internal{namespace}5FlagsC1Ev")
    logging_flags = virtual_base(flags)
    if "--help" in argv:
        load(mesos, logging_flags, "MESOS_", [argv[0], "--work_dir=/"])  # a required flag
        usage = f"_ZNK5flags9FlagsBase5usageE{OPTIONAL_STRING}"
        print(text_at(mesos.new(usage, virtual_base(logging_flags), mesos.option())))
        sys.exit()
    if "--version" in argv:
        print("mesos 1.11.0")
        sys.exit()
    load(mesos, logging_flags, "MESOS_", argv)
    for name in _UNSUPPORTED.split():
        if flag(argv, name) is not None:
            sys.exit(f"--{name} is not supported by this build of Mesos")
    return flags
