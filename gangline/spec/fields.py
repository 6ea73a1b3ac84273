"""The fields of a job that a user sets: each is a flag, a key of a job file and a Python option.

To add one, add a row here, its type to `model.JobSpec` and to `client.handles.JobOptions`. This
module imports only the standard library, because `gangline submit` loads it.
"""

from enum import Enum, auto
from typing import NamedTuple

DEFAULT_GRACE = "10s"


class Kind(Enum):
    """How a field is written and combined, where its type does not say."""

    PLAIN = auto()
    TEXT = auto()
    """Free text, which in YAML may look like a number."""
    DURATION = auto()
    """A duration that may be 0, which YAML reads as a number."""
    PATH = auto()
    """A path, which clients make absolute."""
    LIST = auto()
    """Its flag may be repeated, and adds to the job file's values."""
    ID_LIST = auto()
    """A list that may also be written with commas."""
    MAPPING = auto()
    """Its flag takes NAME=VALUE, may be repeated, and adds to the job file's entries."""


class JobField(NamedTuple):
    name: str
    placeholder: str | None
    """The name that --help shows for the flag's value. None for a flag that takes no value."""
    help: str
    kind: Kind = Kind.PLAIN

    @property
    def flag(self) -> str:
        return self.name.replace("_", "-")


FIELDS = (
    JobField("gpus", "N", "the gang's total, or a range like 2-8 (default: 1)"),
    JobField("gpus_per_rank", "N", "the GPUs that each rank gets (default: 1)"),
    JobField(
        "hosts", "N", "exactly this many hosts (default: the fewest that could hold the gang)"
    ),
    JobField("gpus_per_host", "N", "exactly this many GPUs on each host"),
    JobField("per_host", None, "one process on each host, for launchers such as torchrun"),
    JobField("script", None, "run the command once; it starts ranks with `gangline step`"),
    JobField("port", "NAME", "reserve a port on each host, as $GANGLINE_PORT_NAME", Kind.LIST),
    JobField("launcher", "tensorflow|jax", "also set what that framework needs to find its peers"),
    JobField(
        "sweep", "NAME=A,B", "a gang for each combination, with {NAME} filled in", Kind.MAPPING
    ),
    JobField("max_parallel", "N", "how many sweep members may be queued or running at once"),
    JobField("after", "ID", "start once that job or sweep has succeeded", Kind.ID_LIST),
    JobField("cpus_per_rank", "N", "cpus for each rank (default: its GPUs' share of the host)"),
    JobField("memory_per_rank", "SIZE", "like 16G (default: its GPUs' share of the host)"),
    JobField(
        "require",
        "CONDITION",
        "a condition that devices must meet, like 'memory>=40GiB'",
        Kind.LIST,
    ),
    JobField(
        "prefer", "CONDITION", "a condition to meet if possible, like 'model~H100'", Kind.LIST
    ),
    JobField(
        "patience",
        "TIME",
        "with --gpus 0-N: how long to wait before running without GPUs",
        Kind.DURATION,
    ),
    JobField("mix_vendors", None, "the gang may have GPUs of several vendors"),
    JobField("visible", "gang|rank|all", "the GPUs that a rank sees (default: gang)"),
    JobField("retries", "N", "how many times to start again after the job's own failure"),
    JobField("no_requeue", None, "never start again after a fault of the cluster"),
    JobField("time_limit", "TIME", "like 90m or 1:30:00"),
    JobField(
        "stall_timeout",
        "TIME",
        "fail an attempt once no rank has printed for this long (0s: never)",
        Kind.DURATION,
    ),
    JobField("grace", "TIME", f"from SIGTERM to SIGKILL (default: {DEFAULT_GRACE})", Kind.DURATION),
    JobField("signal", "USR1@5m", "send ranks this signal that long before the time limit"),
    JobField("priority", "N", "higher goes first; above 0 is for admins"),
    JobField("preemptible", None, "may be stopped and requeued to make room"),
    JobField("output", "PATTERN", "also write to files, like '{job}.{rank}.log'"),
    JobField("env", "NAME[=VALUE]", "set a variable, or pass on your own", Kind.MAPPING),
    JobField("secret", "NAME", "pass on your own variable, and never show or keep it", Kind.LIST),
    JobField("clean_env", None, "do not pass on your environment"),
    JobField("directory", "DIR", "where ranks start (default: here)", Kind.PATH),
    JobField(
        "upload",
        "DIR",
        "send this folder, except what .gitignore names, and start in it",
        Kind.PATH,
    ),
    JobField("image", "NAME", "run in this container image, like pytorch/pytorch:TAG"),
    JobField("mount", "SRC[:DST][:ro]", "with --image: also show this host folder", Kind.LIST),
    JobField("name", "S", "shown in listings", Kind.TEXT),
)
FILLED_BY_CLIENTS = (
    "image_digest",
    "image_login",
    "inherited_env",
    "inherited_umask",
    "inherited_limits",
    "interactive",
    "secret_values",
    "upload_id",
)
"""The HTTP API takes these too, but no user types them."""


def names_of(*kinds: Kind) -> set[str]:
    return {field.name for field in FIELDS if field.kind in kinds}
