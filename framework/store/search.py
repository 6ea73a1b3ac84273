"""Find a page of jobs for the dashboard, finished or not.

Running jobs come first, then pending ones, each with the newest first, and then finished ones with
the latest to end first. A search that few jobs match reads one whole index. SQLite does that
without Python's global lock, so it delays nothing else.
"""

import json
import sqlite3
from dataclasses import dataclass
from typing import Literal

from gangline.framework.core.state.jobs import parse_job_id
from gangline.protocol.api_types import FINAL_STATES, State

StateGroup = State | Literal["launched", "ended"]

_LAUNCHED: tuple[State, ...] = ("starting", "running")
_STATES_OF: dict[StateGroup, tuple[State, ...]] = {"launched": _LAUNCHED, "ended": FINAL_STATES}
_BY_END = "jobs AS job INDEXED BY jobs_by_end"
_NEWEST_FIRST = "ended_at DESC, id DESC"
# A sweep that runs may also have members in the queue.
_IS_WAITING = """(state = 'pending' OR id IN (
    SELECT member_of FROM jobs INDEXED BY jobs_by_end
    WHERE ended_at IS NULL AND state = 'pending' AND member_of IS NOT NULL
))"""


@dataclass(frozen=True, kw_only=True)
class JobSearch:
    """A job must meet each condition that is given."""

    text: str = ""
    """A part of its name, in either case, or its id."""
    user: str | None = None
    state: StateGroup | None = None
    submitted_since: float | None = None
    submitted_before: float | None = None
    members: range | None = None
    """Search these members of a sweep, in order of id."""
    searched_by: str | None = None
    """A user whose search sees only the public names of other users' jobs. None for an admin."""

    @property
    def job_id(self) -> int | None:
        return parse_job_id(self.text.removeprefix("#"))

    @property
    def states(self) -> tuple[str, ...]:
        if self.state is None:
            return ("pending", *_LAUNCHED, *FINAL_STATES)
        return _STATES_OF.get(self.state, (self.state,))


def first_ids(db: sqlite3.Connection, wanted: JobSearch, count: int) -> list[int]:
    """The first `count` jobs that match, after the one whose id the text is."""
    members = wanted.members or range(0)
    values = vars(wanted) | {"id": wanted.job_id, "first": members.start, "end": members.stop}
    found: dict[int, None] = {}
    for source, tests, order in _sections(wanted):
        if len(found) < count:
            conditions = " AND ".join([*tests, *_filters(wanted)])
            query = f"SELECT id FROM {source} WHERE {conditions} ORDER BY {order} LIMIT {count}"
            (ids,) = db.execute(f"SELECT json_group_array(id) FROM ({query})", values).fetchone()
            found |= dict.fromkeys(json.loads(ids))
    return list(found)[:count]


def _sections(wanted: JobSearch) -> list[tuple[str, list[str], str]]:
    """The table, the conditions and the order of each part of the list."""
    any_state, named = _has_state(wanted.states), _is_named("job") if wanted.text else "1"
    if wanted.members is not None:
        tests = ["id >= :first AND id < :end", any_state, f"(id = :id OR {named})"]
        return [("jobs AS job NOT INDEXED", tests, "id")]
    # A sweep stands for its members, unless the text is in their names and not in its own.
    listed = "member_of IS NULL"
    if wanted.text:
        sweep = f"SELECT 1 FROM jobs AS sweep WHERE id = job.member_of AND {_is_named('sweep')}"
        listed = f"{named} AND ({listed} OR NOT EXISTS ({sweep}))"
    sections = [("jobs AS job NOT INDEXED", ["id = :id", any_state], "id")]
    for group, when in (
        (_LAUNCHED, "ended_at IS NULL"),
        (("pending",), "ended_at IS NULL"),
        (FINAL_STATES, "ended_at IS NOT NULL"),
    ):
        if states := tuple(state for state in group if state in wanted.states):
            in_state = _IS_WAITING if wanted.state == "pending" else _has_state(states)
            sections.append((_BY_END, [when, in_state, listed], _NEWEST_FIRST))
    return sections


def _filters(wanted: JobSearch) -> list[str]:
    tests = {
        "user = :user": wanted.user,
        "submitted_at >= :submitted_since": wanted.submitted_since,
        "submitted_at < :submitted_before": wanted.submitted_before,
    }
    return [test for test, value in tests.items() if value is not None]


def _has_state(states: tuple[str, ...]) -> str:
    return f"state IN ({', '.join(map(repr, states))})"


def _is_named(table: str) -> str:
    is_own = f"coalesce(:searched_by, {table}.user) = {table}.user"
    name = f"iif({is_own}, {table}.name, coalesce({table}.public_name, {table}.name))"
    return f"instr(lower({name}), lower(:text))"
