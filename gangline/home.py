"""GANGLINE_HOME: a server's state, and where clients look for its address and a token."""

import os
import tempfile
from pathlib import Path

from gangline.errors import GanglineError


def home() -> Path:
    return Path(os.environ.get("GANGLINE_HOME") or "~/.gangline").expanduser().absolute()


def save_login(folder: Path, url: str, token: str) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(folder / "token", f"{token}\n")
    write_private(folder / "url", f"{url}\n")


def read_line(path: Path) -> str | None:
    try:
        return path.read_text("utf-8-sig", errors="replace").strip()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise GanglineError(f"cannot read {path}: {error.strerror}") from None


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, readable by its owner alone. An unchanged one needs no disk."""
    if read_line(path) == text.strip():
        return
    descriptor, scratch = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(scratch, path)
    finally:
        Path(scratch).unlink(missing_ok=True)
