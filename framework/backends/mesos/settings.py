"""How to reach a Mesos cluster, and the settings with which to register there."""

import base64
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from gangline.errors import InvalidRequestError
from gangline.framework.backends.base import EXECUTOR_COMMAND


@dataclass(frozen=True)
class Credential:
    principal: str
    secret: str = field(repr=False)

    @property
    def header(self) -> str:
        return "Basic " + base64.b64encode(f"{self.principal}:{self.secret}".encode()).decode()


@dataclass(frozen=True, kw_only=True)
class MesosSettings:
    master: str
    role: str = "*"
    credential: Credential | None = None
    failover_timeout_s: float = 7 * 86400
    executor_command: tuple[str, ...] = EXECUTOR_COMMAND
    executor_env: dict[str, str] = field(default_factory=dict)


def parse_master(text: str) -> str:
    """Normalise a master's address, as a user wrote it, to `HOST:PORT` or a zk:// URL."""
    master = text.strip().rstrip("/")
    return master if re.fullmatch(r"zk://[\w.,:-]+/\S+", master) else parse_address(master, 5050)


def parse_address(text: str, default_port: int) -> str:
    match = re.fullmatch(r"(?:http://)?([\w.-]+)(?::(\d{1,5}))?/?", text.strip())
    if not match or not 0 < int(match[2] or default_port) < 65536:
        raise InvalidRequestError(
            "a Mesos address must be HOST:PORT, or for masters zk://HOST:PORT,…/PATH, with no "
            "login and no TLS"
        )
    return f"{match[1]}:{match[2] or default_port}"


def read_credential(path: Path) -> Credential:
    """Either form that Mesos's own --credential takes: JSON, or `principal secret`."""
    try:
        text = path.read_text("utf-8-sig").strip()
        if text.startswith("{"):
            fields = json.loads(text)
            return Credential(str(fields["principal"]), str(fields["secret"]))
        principal, secret = text.split()
        return Credential(principal, secret)
    except OSError as error:
        raise InvalidRequestError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError):
        raise InvalidRequestError(
            f'{path} must be UTF-8 with `PRINCIPAL SECRET` or {{"principal": …, "secret": …}}'
        ) from None
