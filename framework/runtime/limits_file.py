"""The file of limits that an admin can change while the server runs."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from gangline.errors import InvalidRequestError, unknown_key
from gangline.framework.core.state.settings import Bounds, Limits, Team
from gangline.spec.model import problem_message
from gangline.units import parse_bytes, parse_seconds
from gangline.yamlfile import read_yaml

log = logging.getLogger(__name__)

_WAIT_FOR_RELOAD_S = 1
_Count = Annotated[int, Field(ge=0, lt=10**9)]
_Name = Annotated[str, Field(min_length=1, max_length=100)]
_Seconds = Annotated[float, BeforeValidator(lambda text: parse_seconds(str(text)))]
_Bytes = Annotated[
    int, BeforeValidator(lambda text: 0 if str(text) == "0" else parse_bytes(str(text)))
]


class _UserModel(BaseModel, extra="forbid"):
    gpus: _Count | None = None
    queued_jobs: _Count | None = None
    uploads_bytes: _Bytes | None = Field(None, alias="uploads")
    output_bytes: _Bytes | None = Field(None, alias="output")


def _user_fields(value: object) -> object:
    """A bare number is the user's GPUs."""
    if not isinstance(value, dict):
        return {"gpus": "" if value is None else value}
    return {str(key).replace("-", "_"): each for key, each in value.items()}


def _members(value: object) -> object:
    """`ann, bob` is read like the list `[ann, bob]`."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


class _TeamModel(BaseModel, extra="forbid"):
    members: Annotated[list[_Name], BeforeValidator(_members)]
    gpus: _Count | None = None
    weight: Annotated[float, Field(ge=0.001, le=1000)] = 1


def _team_fields(value: object) -> object:
    """Anything but a mapping is the team's members."""
    return value if isinstance(value, dict) else {"members": value}


class _LimitsModel(BaseModel):
    gpus_per_user: _Count | None = None
    queued_jobs_per_user: _Count = Bounds().queued_jobs
    uploads_per_user: _Bytes = Bounds().uploads_bytes
    output_per_user: _Bytes = Bounds().output_bytes
    users: dict[str, Annotated[_UserModel, BeforeValidator(_user_fields)]] = {}
    teams: dict[_Name, Annotated[_TeamModel, BeforeValidator(_team_fields)]] = {}
    default_time_limit: Annotated[_Seconds, Field(ge=1)] | None = None
    max_time_limit: Annotated[_Seconds, Field(ge=1)] | None = None
    min_run_time: _Seconds = Limits().min_run_s
    default_stall_timeout: Annotated[_Seconds, Field(ge=1)] | None = None
    max_grace: _Seconds | None = None
    quarantine_time: _Seconds = Limits().quarantine_s


def read_limits(path: Path) -> Limits:
    file = read_yaml(path, may_be_empty=True)
    file.refuse_unknown(_LimitsModel.model_fields)
    try:
        given = _LimitsModel.model_validate(file.fields)
    except ValidationError as error:
        problem = error.errors()[0]
        key, *user = map(str, problem["loc"])
        message = problem_message(problem)
        if problem["type"] == "extra_forbidden":
            fields = (_TeamModel if key == "teams" else _UserModel).model_fields
            keys = [field.alias or name for name, field in fields.items()]
            message = unknown_key(user[-1], keys)
        raise InvalidRequestError(f"{' '.join([file.locate(key), *user])}: {message}") from None
    if given.max_time_limit and (given.default_time_limit or 0) > given.max_time_limit:
        raise InvalidRequestError(f"{file.locate('default_time_limit')}: is above max_time_limit")
    team_of: dict[str, str] = {}
    for name, team in given.teams.items():
        for member in team.members:
            if team_of.setdefault(member, name) != name:
                raise InvalidRequestError(
                    f"{file.locate('teams')}: {member} is in both {team_of[member]} and {name}, "
                    "and can be in only one"
                )
    bounds = Bounds(
        queued_jobs=given.queued_jobs_per_user,
        uploads_bytes=given.uploads_per_user,
        output_bytes=given.output_per_user,
    )
    return Limits(
        gpus_per_user=given.gpus_per_user,
        users={name: user.gpus for name, user in given.users.items() if user.gpus is not None},
        teams={
            name: Team(members=tuple(dict.fromkeys(t.members)), gpus=t.gpus, weight=t.weight)
            for name, t in given.teams.items()
        },
        bounds=bounds,
        bounds_by_user={
            name: replace(bounds, **changes)
            for name, user in given.users.items()
            if (changes := user.model_dump(exclude={"gpus"}, exclude_none=True))
        },
        default_time_limit_s=given.default_time_limit,
        max_time_limit_s=given.max_time_limit,
        min_run_s=given.min_run_time,
        default_stall_timeout_s=given.default_stall_timeout,
        max_grace_s=given.max_grace,
        quarantine_s=given.quarantine_time,
    )


class LimitsFile:
    """A missing file means the defaults. After an invalid edit, the last valid limits apply."""

    def __init__(self, path: Path, changed: Callable[[Limits], None]) -> None:
        self.path, self._changed = path, changed
        self.refused: str | None = None
        """Why the last edit is not in force."""
        self._reloading = threading.Lock()
        self._stamp = self._read_stamp()
        self._limits = read_limits(path) if self._stamp else Limits()
        changed(self._limits)

    def current(self) -> Limits:
        """As last read, so that no request waits for the disk."""
        return self._limits

    def reload(self) -> Limits:
        """As the file now has them, unless its disk has kept another thread waiting."""
        if self._reloading.acquire(timeout=_WAIT_FOR_RELOAD_S):
            try:
                self._read_if_changed()
            finally:
                self._reloading.release()
        return self._limits

    def _read_if_changed(self) -> None:
        if (stamp := self._read_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                self._limits = read_limits(self.path) if stamp else Limits()
            except InvalidRequestError as error:
                self.refused = str(error)
                log.error("%s; the limits stay as they were", error)
            else:
                self.refused = None
                log.info("read the limits from %s", self.path)
                self._changed(self._limits)

    def _read_stamp(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        except OSError:
            return 0, 0  # Reading it will fail too, and report the cause.
        return status.st_mtime_ns, status.st_size
