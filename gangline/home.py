"""GANGLINE_HOME: the folder with a server's state, and with the URL and token that clients use."""

import os
import re
from pathlib import Path

from gangline.errors import GanglineError

STORE_NAME = "jobs.db"


def home() -> Path:
    return Path(os.environ.get("GANGLINE_HOME") or "~/.gangline").expanduser().absolute()


def save_login(folder: Path, url: str, token: str, ca_file: Path | None) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if ca_file:
            # Copy only the certificates, never a private key that is in the same file.
            pem = r"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----"
            write_private(
                folder / "ca.pem", "\n".join(re.findall(pem, read_stripped(ca_file) or ""))
            )
        else:
            (folder / "ca.pem").unlink(missing_ok=True)
        write_private(folder / "token", f"{token}\n")
        write_private(folder / "url", f"{url}\n")
    except OSError as error:
        raise GanglineError(f"cannot save the login in {folder}: {error.strerror}") from None


def read_stripped(path: Path) -> str | None:
    try:
        return path.read_text("utf-8-sig", errors="replace").strip()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise GanglineError(f"cannot read {path}: {error.strerror}") from None


def write_private(path: Path, text: str) -> None:
    """Replace a file atomically, making it readable only by its owner.

    If the content is unchanged, nothing is written, so this then succeeds even on a full disk.
    """
    if read_stripped(path) != text.strip():
        replace_file(path, text, 0o600)


def replace_file(path: Path, text: str, mode: int) -> None:
    """Atomically, whatever the umask, and without opening what is there now."""
    scratch = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
    descriptor = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            os.fchmod(descriptor, mode)
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)
