"""Warn of a launcher or a variable in a job's command that would undo what Gangline sets up."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gangline.cli.advice.shell_scripts import simple_commands
from gangline.launchers import doubled_launcher_advice, launcher_named

# Words after which a command's real program is still to come.
_PRELUDE = re.compile(
    r"\w+=.*|python[\d.]*|if|then|else|do|exec|env|time|timeout|nohup|nice|numactl|srun"
    r"|uv|conda|mamba|micromamba|pixi|poetry|pdm"
)
_MASK_ASSIGNMENT = re.compile(r"((?:CUDA|ROCR|HIP)_VISIBLE_DEVICES)=[^$]+")
_MASK_FLAGS = {
    "deepspeed": "--num_gpus --num_accelerators --include -i --exclude -e --hostfile -H",
    "accelerate": "--gpu_ids --gpu-ids",
}
_HOST_FLAGS = {"--node_rank", "--machine_rank", "--machine-rank"}
_OTHERS_GPUS = "so ranks may take GPUs that are another job's"


def launcher_warnings(fields: Mapping[str, Any], script: str) -> Iterator[str]:
    """For the command, and for each command of the shell script that it runs."""
    for words in (fields["command"], *simple_commands(script)):
        if fields.get("visible") != "all":
            yield from _mask_warnings(words)
        launcher, flags = _launcher_in(words)
        if launcher and not fields.get("per_host") and not _has_one_rank(fields):
            yield doubled_launcher_advice(launcher)
        elif launcher and _may_span_hosts(fields):
            if launcher == "torchrun" and "--standalone" in flags:
                yield "torchrun --standalone makes each host train alone; leave that flag out"
            elif launcher != "torchrun" and not flags & _HOST_FLAGS:
                yield (
                    f"{launcher} does not know the gang's other hosts, so each would train alone; "
                    f"leave out {launcher} and --per-host"
                )


def _mask_warnings(words: Sequence[str]) -> Iterator[str]:
    for word in words:
        if found := _MASK_ASSIGNMENT.fullmatch(word):
            yield f"the command sets {found[1]} itself, {_OTHERS_GPUS}; leave that to Gangline"
    launcher, flags = _launcher_in(words)
    for flag in sorted(flags.intersection(_MASK_FLAGS.get(launcher or "", "").split())):
        yield f"{launcher} {flag} replaces CUDA_VISIBLE_DEVICES, {_OTHERS_GPUS}; leave it out"


def _launcher_in(words: Sequence[str]) -> tuple[str | None, set[str]]:
    """The launcher that a command runs, also behind `uv run` and its like, and its own flags."""
    if words and not (launcher_named(words[0]) or _PRELUDE.fullmatch(os.path.basename(words[0]))):
        return None, set()
    head = list(itertools.takewhile(lambda word: not word.endswith(".py"), words))
    for place, word in enumerate(head):
        launcher, before, rest = launcher_named(word), head[:place], head[place + 1 :]
        is_a_package = {"install", "add"}.intersection(before) or before[-1:] == ["--with"]
        is_an_argument = "-m" in before[:-1]  # of another module
        launches = os.path.basename(word) != "accelerate" or rest[:1] == ["launch"]
        if launcher and launches and not (is_a_package or is_an_argument):
            return launcher, {each.partition("=")[0] for each in rest if each.startswith("-")}
    return None, set()


def _has_one_rank(fields: Mapping[str, Any]) -> bool:
    each = str(fields.get("gpus_per_rank") or 1)
    gpus = str(fields.get("gpus") or fields.get("gpus_per_host") or each)
    return gpus in ("0", each) and str(fields.get("hosts") or 1) == "1"


def _may_span_hosts(fields: Mapping[str, Any]) -> bool:
    on_one_host = str(fields.get("gpus_per_host") or fields.get("gpus_per_rank") or 1)
    if fields.get("hosts"):
        return str(fields["hosts"]) != "1"
    return str(fields.get("gpus") or 0) not in ("0", on_one_host)
