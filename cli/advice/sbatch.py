"""Translate a script's #SBATCH lines into the equivalent Gangline command."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gangline.cli.advice.shell_scripts import simple_commands
from gangline.units import listed

_SHORT_NAMES = {
    "-a": "array",
    "-c": "cpus-per-task",
    "-C": "constraint",
    "-d": "dependency",
    "-D": "chdir",
    "-G": "gpus",
    "-J": "job-name",
    "-n": "ntasks",
    "-N": "nodes",
    "-o": "output",
    "-t": "time",
    "-w": "nodelist",
    "-x": "exclude",
}
_OUTPUT_NAMES = {"j": "{job}", "J": "{job}", "A": "{job}", "a": "{n}", "t": "{rank}", "%": "%"}
_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task")
_SIGNAL = re.compile(r"(?:B:)?([A-Z]\w+)(@\d+)?")
_LONGEST_ARRAY = 100  # A longer one would not be readable as a list of values.

Flags = list[tuple[str, object]]
"""Each flag's name, and its value or True for a switch."""


def sbatch_advice(script: str, command: Sequence[str], given: Mapping[str, Any]) -> str | None:
    """The advice. None if the script has no #SBATCH line, or the job has the equivalent flags."""
    if not (options := _read_options(script)):
        return None
    try:
        flags, translated = _shape(options)
    except (ValueError, ZeroDivisionError):  # A count is 0, or is not a number.
        flags, translated = [], []
    for name, value in options.items():
        with suppress(ValueError):  # The advice lists it as not translated.
            flags += _translate(name, value, options)
            translated.append(name)
    if flags and _already_given(flags, given):
        return None
    words = ["gangline", "submit"]
    for flag, setting in flags:
        words += [f"--{flag}"] if setting is True else [f"--{flag}", str(setting)]
    advice = (
        f"#SBATCH lines have no effect; the equivalent is: {shlex.join([*words, '--', *command])}"
    )
    if left := [name for name in options if name not in translated]:
        advice += f" (not translated: {listed(left, most=10)})"
    if any("srun" in each[:1] for each in simple_commands(script)):
        advice += "; take srun out of the script, which runs once for each rank"
        if ("per-host", True) in flags:
            advice += ", or replace --per-host with --script, "
            advice += "and srun with `gangline step --per-host --`"
        else:
            advice += ", or add --script and write `gangline step --` in its place"
    if "array" in translated:
        advice += "; have it read ARRAY_TASK_ID in place of SLURM_ARRAY_TASK_ID"
    return advice


def _already_given(flags: Flags, given: Mapping[str, Any]) -> bool:
    """Whether the job has each of these flags, and the same number of GPUs."""
    have = {key.replace("_", "-"): value for key, value in given.items() if value is not None}
    if "gpus-per-host" in have:
        with suppress(ValueError):  # The server reports a value that is not a number.
            total = int(have["gpus-per-host"]) * int(have.get("hosts", 1))
            have = {"gpus": total, "hosts": None} | have
    same_total = all(str(have.get(flag)) == str(value) for flag, value in flags if flag == "gpus")
    return same_total and all(flag in have for flag, _ in flags)


def _read_options(script: str) -> dict[str, str]:
    """The #SBATCH options, by long name. Like sbatch, stop at the script's first command."""
    options: dict[str, str] = {}
    for line in filter(None, map(str.strip, script.splitlines())):
        if not line.startswith("#"):
            break
        # A lone apostrophe, as in --comment=Bob's, would hide the rest of the line.
        arguments = line.removeprefix("#SBATCH").replace("'", "" if line.count("'") % 2 else "'")
        words = next(simple_commands(arguments), [])
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word.startswith("--"):
                name, _, value = word[2:].partition("=")
            elif word.startswith("-"):
                name, value = _SHORT_NAMES.get(word[:2], word[:2]), word[2:]
            else:
                continue
            options[name] = value or ("" if following.startswith("-") else following)
    return options


def _shape(options: Mapping[str, str]) -> tuple[Flags, list[str]]:
    """The flags for hosts, ranks, GPUs and memory, and the options that they stand for."""

    def number(name: str) -> int:
        return int(options.get(name) or 0)

    requests = {name: options[name] for name in _GPU_OPTIONS if name in options}
    for kind, _, request in (each.partition(":") for each in options.get("gres", "").split(",")):
        if kind == "gpu":
            requests["gres"] = request
    counts, models = dict.fromkeys(("gres", *_GPU_OPTIONS), 0), []
    for name, request in requests.items():  # like 4, a100:4 or a100
        parts = list(filter(None, request.split(":")))
        counts[name] = int(parts.pop()) if parts and parts[-1].isdecimal() else 1
        models += parts
    exact_hosts = options.get("nodes", "").isdecimal()  # and not a range
    hosts = int(options.get("nodes", "1").partition("-")[0])
    ranks = number("ntasks") or hosts * (number("ntasks-per-node") or 1)
    gpus_per_host = counts["gres"] or counts["gpus-per-node"]
    gpus = counts["gpus"] or gpus_per_host * hosts or counts["gpus-per-task"] * ranks
    flags: Flags = [("gpus", gpus)]
    if exact_hosts or gpus_per_host:
        flags.append(("hosts", hosts))
    used = ["nodes", *(name for name in requests if "," not in options[name])]
    # Gangline has no ranks that share a GPU, have none, or have more than others.
    if ranks == hosts or (gpus and gpus % ranks == 0):
        used += ["ntasks", "ntasks-per-node"]
    else:
        ranks = gpus or hosts
    if gpus > ranks:
        flags.append(("per-host", True) if ranks == hosts else ("gpus-per-rank", gpus // ranks))
    # A site's name for a model, like a100-80gb, may order the words differently from the driver's
    # name, so require each word separately.
    flags += [("require", f"model~{word}") for each in models for word in re.split("[-_]", each)]
    to_one_rank = {
        "mem": hosts / ranks,
        "mem-per-cpu": number("cpus-per-task") or 1,
        "mem-per-gpu": gpus / ranks,
    }
    for name, factor in to_one_rank.items():
        if size := re.fullmatch(r"([1-9]\d*)([KMGT]?)B?", options.get(name, "").upper()):
            mib = math.ceil(int(size[1]) * 1024 ** ("KMGT".index(size[2] or "M") - 1) * factor)
            flags.append(("memory-per-rank", f"{mib}M" if mib % 1024 else f"{mib // 1024}G"))
            used.append(name)
    return flags, used


def _translate(name: str, value: str, options: Mapping[str, str]) -> Flags:
    """Translate an option that `_shape` does not cover. Raises ValueError with no equivalent."""
    match name, value:
        case "time", _:
            return [("time-limit", _duration(value))]
        case "cpus-per-task", _:
            return [("cpus-per-rank", value)]
        case "job-name", _:
            return [("name", value)]
        case "chdir", _:
            return [("directory", value)]
        case "no-requeue", _:
            return [("no-requeue", True)]
        case "export", "NONE":
            return [("clean-env", True)]
        case "output", _:
            return [("output", _output(value, options))]
        case "array", _:
            return _sweep(value)
        case "dependency", _ if found := re.fullmatch(r"afterok:([\d:]+)", value):
            return [("after", found[1].replace(":", ","))]
        case "constraint", _ if re.fullmatch(r"[a-zA-Z]+\d+\w*", value):  # like a100
            return [("require", f"model~{value}")]
        case "signal", _ if "time" in options and (found := _SIGNAL.fullmatch(value)):
            return [("signal", f"{found[1]}{found[2] or '@60'}s")]
        case "nodelist" | "exclude", _ if "[" not in value:
            comparison = "=" if name == "nodelist" else "!="
            return [("require", f"host{comparison}{value.replace(',', '|')}")]
    raise ValueError(name)


def _duration(text: str) -> str:
    """Slurm reads `90` and `90:00` as minutes, `1:30:00` as hours, and `2-12` as days and hours."""
    days, _, clock = text.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = "hms" if days or len(parts) == 3 else "ms"
    counts = [(int(days or 0), "d"), *zip(parts, units, strict=False)]
    if words := "".join(f"{count}{unit}" for count, unit in counts if count):
        return words
    raise ValueError("0 means no limit")


def _output(pattern: str, options: Mapping[str, str]) -> str:
    names = _OUTPUT_NAMES | {"x": options.get("job-name", "job")}
    if "%a" in re.sub(r"%\d+", "%", pattern):
        _sweep(options.get("array", ""))  # Raises unless --array gives {n} its values.
    if set(re.findall(r"%\d*(.)", pattern)) - names.keys():
        raise ValueError(pattern)
    return re.sub(r"%\d*(.)", lambda found: names[found[1]], pattern)


def _sweep(array: str) -> Flags:
    indices, _, parallel = array.partition("%")
    values: list[int] = []
    for part in indices.split(","):
        span, _, step = part.partition(":")
        first, _, last = span.partition("-")
        values += range(int(first), int(last or first) + 1, int(step or 1))[: _LONGEST_ARRAY + 1]
    if len(values) > _LONGEST_ARRAY:
        raise ValueError(array)
    flags: Flags = [("sweep", f"n={','.join(map(str, values))}"), ("env", "ARRAY_TASK_ID={n}")]
    return [*flags, ("max-parallel", parallel)] if parallel else flags
