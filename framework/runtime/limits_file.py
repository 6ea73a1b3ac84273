"""The file of limits that an admin can change while the server runs."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from gangline.errors import InvalidRequestError
from gangline.framework.core.state.settings import Limits
from gangline.units import parse_seconds
from gangline.yamlfile import read_yaml

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_KEYS = ("gpus_per_user", "users", "default_time_limit", "max_time_limit", "min_run_time")


def read_limits(path: Path) -> Limits:
    file = read_yaml(path, may_be_empty=True)
    file.refuse_unknown(_KEYS)

    def field(key: str, parse: Callable[[Any], _T]) -> _T | None:
        try:
            return parse(file.fields[key]) if key in file.fields else None
        except ValueError as error:
            raise InvalidRequestError(f"{file.locate(key)}: {error}") from None

    min_run_s = field("min_run_time", lambda text: parse_seconds(str(text)))
    limits = Limits(
        gpus_per_user=field("gpus_per_user", _count),
        users=field("users", _counts) or {},
        default_time_limit_s=field("default_time_limit", _limit),
        max_time_limit_s=field("max_time_limit", _limit),
        min_run_s=Limits().min_run_s if min_run_s is None else min_run_s,
    )
    if (limits.default_time_limit_s or 0) > (limits.max_time_limit_s or float("inf")):
        raise InvalidRequestError(f"{file.locate('default_time_limit')}: is above max_time_limit")
    return limits


class LimitsFile:
    """No file means no limits. One that turns bad leaves the last good limits in force."""

    def __init__(self, path: Path, changed: Callable[[Limits], None]) -> None:
        self._path, self._changed = path, changed
        self._stamp = self._look()
        self._limits = read_limits(path) if self._stamp else Limits()
        changed(self._limits)

    def current(self) -> Limits:
        if (stamp := self._look()) != self._stamp:
            self._stamp = stamp
            try:
                self._limits = read_limits(self._path) if stamp else Limits()
            except InvalidRequestError as error:
                log.error("%s; the limits stay as they were", error)
            else:
                log.info("read the limits from %s", self._path)
                self._changed(self._limits)
        return self._limits

    def _look(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size


def _count(text: object) -> int:
    if not re.fullmatch(r"\d{1,9}", str(text)):
        raise ValueError(f"{text!r} is not a number of GPUs")
    return int(str(text))


def _counts(users: object) -> dict[str, int]:
    if not isinstance(users, dict):
        raise ValueError("must map each user to a number of GPUs")
    return {user: _count(text) for user, text in users.items()}


def _limit(text: object) -> float:
    if (seconds := parse_seconds(str(text))) < 1:
        raise ValueError("must be at least 1s")
    return seconds
