"""Recognise other launchers, such as torchrun, in a command or a running process."""

import os
from collections.abc import Sequence
from itertools import pairwise

SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")

_TAKE_A_VALUE = ("-W", "-X", "--check-hash-based-pycs")  # Python's own options
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed", "horovodrun")
_LAUNCHER_OF_MODULE = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
    "accelerate.commands.accelerate_cli": "accelerate",
    "deepspeed.launcher.runner": "deepspeed",
    "deepspeed.launcher.launch": "deepspeed",
}


def launcher_named(word: str) -> str | None:
    """The launcher that a program's path or a Python module's name stands for."""
    name = os.path.basename(word)
    return name if name in _LAUNCHERS else _LAUNCHER_OF_MODULE.get(word)


def program_of(arguments: Sequence[str]) -> str:
    """What a process runs. For Python that is its script or module."""
    if arguments and os.path.basename(arguments[0]).startswith("python"):
        words = (word for before, word in pairwise(arguments) if before not in _TAKE_A_VALUE)
        return next((word for word in words if not word.startswith("-")), "")
    return arguments[0] if arguments else ""


def doubled_launcher_advice(launcher: str) -> str:
    advice = f"{launcher} starts a process for each GPU, and so does Gangline; leave {launcher} out"
    return f"{advice}, or add --per-host" if launcher == "torchrun" else advice
