"""Warn about a launcher or variable in a job's command that would undo Gangline's setup."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from gangline.cli.advice.shell_scripts import program_and_arguments
from gangline.launchers import doubled_launcher_advice, launcher_named, program_of

# Two kinds of assignment are harmless and do not match: hiding every GPU, and deriving the value
# from the mask or LOCAL_RANK that Gangline set.
_MASK_ASSIGNMENT = re.compile(r"((?:CUDA|ROCR|HIP)_VISIBLE_DEVICES)=(?!-1$|.*\1|.*LOCAL_RANK).+")
_MASK_FLAGS = {
    "deepspeed": "--num_gpus --num_accelerators --include -i --exclude -e --hostfile -H",
    "accelerate": "--gpu_ids --gpu-ids",
}
_HOST_FLAGS = {"--node_rank", "--machine_rank", "--machine-rank"}
_OTHERS_GPUS = "so ranks may take GPUs that are another job's"


def launcher_warnings(
    fields: Mapping[str, Any], commands: Iterable[Sequence[str]]
) -> Iterator[str]:
    for words in commands:
        launcher, flags = _launcher_in(words)
        if fields.get("visible") != "all":
            yield from _mask_warnings(words, launcher, flags)
        if launcher and not fields.get("per_host") and not _has_one_rank(fields):
            yield doubled_launcher_advice(launcher)
        elif launcher and _may_span_hosts(fields):
            if launcher == "torchrun" and "--standalone" in flags:
                yield "torchrun --standalone makes each host train alone; leave that flag out"
            elif launcher == "torchrun" and flags.get("--nnodes") == "1":
                yield "torchrun is told of one host, and the gang may have more; leave --nnodes out"
            elif launcher != "torchrun" and not flags.keys() & _HOST_FLAGS:
                yield (
                    f"{launcher} does not know the gang's other hosts, so each would train alone; "
                    f"leave out {launcher} and --per-host"
                )


def _mask_warnings(
    words: Sequence[str], launcher: str | None, flags: Mapping[str, str]
) -> Iterator[str]:
    for word in words:
        if found := _MASK_ASSIGNMENT.fullmatch(word):
            yield f"the command sets {found[1]} itself, {_OTHERS_GPUS}; leave that to Gangline"
    for flag in sorted(flags.keys() & _MASK_FLAGS.get(launcher or "", "").split()):
        yield f"{launcher} {flag} replaces CUDA_VISIBLE_DEVICES, {_OTHERS_GPUS}; leave it out"


def _launcher_in(command: Sequence[str]) -> tuple[str | None, dict[str, str]]:
    """The launcher that a command runs, and its own flags, each with the word that follows it."""
    words = program_and_arguments(command)
    program = program_of(words)
    if not (launcher := launcher_named(program)):
        return None, {}
    arguments = words[words.index(program) + 1 :]
    if os.path.basename(program) == "accelerate" and "launch" not in arguments[:1]:
        return None, {}
    own = itertools.takewhile(lambda word: not word.endswith(".py"), arguments)
    parts = [part for word in own for part in word.split("=", 1)]
    pairs = itertools.pairwise([*parts, ""])
    return launcher, {flag: value for flag, value in pairs if flag.startswith("-")}


def _has_one_rank(fields: Mapping[str, Any]) -> bool:
    each = str(fields.get("gpus_per_rank") or 1)
    gpus = str(fields.get("gpus") or fields.get("gpus_per_host") or each)
    return gpus in ("0", each) and str(fields.get("hosts") or 1) == "1"


def _may_span_hosts(fields: Mapping[str, Any]) -> bool:
    on_one_host = str(fields.get("gpus_per_host") or fields.get("gpus_per_rank") or 1)
    if fields.get("hosts"):
        return str(fields["hosts"]) != "1"
    return str(fields.get("gpus") or 0) not in ("0", on_one_host)
