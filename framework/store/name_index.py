"""Find finished jobs by a part of their name, at a cost that does not grow with the history.

A full-text index holds every piece of one to three characters of each name. Each piece is prefixed
with a shelf: the job's state, who may see that name, and either its user or "any user". A search
reads only the shelves that its filter admits, so it passes over no job of another state or user.
The index only proposes jobs, and the caller checks each against the whole filter.

Commits do not wait for the index. `catch_up` adds jobs later, and until then they are all proposed.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from typing import Literal

from gangline.framework.store.job_filter import JobFilter

_Seen = Literal["by all", "by its user", "by others"]

NOT_INDEXED = """
    SELECT id FROM jobs INDEXED BY jobs_to_index
    WHERE ended_at IS NOT NULL AND indexed_as IS NOT state
"""
_PIECE_LENGTH = 3
_MOST_PIECES_SOUGHT = 32
_BATCH_JOBS = 100
_ROWS = """
    SELECT json_group_array(json_array(id, user, name, public_name, state, indexed_as))
    FROM jobs WHERE id IN (SELECT value FROM json_each(?))
"""
_ENTRIES = "json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?)"


def search_expression(wanted: JobFilter, states: Sequence[str]) -> str:
    """What `names MATCH` takes to propose the jobs that the filter may admit."""
    shelves: list[tuple[str | None, _Seen]] = [(wanted.user, "by all")]
    if wanted.searched_by is None or wanted.searched_by == wanted.user:
        shelves += [(wanted.user, "by its user")]
    elif wanted.user is None:
        shelves += [(wanted.searched_by, "by its user"), (None, "by others")]
    else:
        shelves += [(wanted.user, "by others")]
    text = wanted.name_contains or ""
    pieces = _pieces(text, [min(len(text), _PIECE_LENGTH)])[:_MOST_PIECES_SOUGHT]
    return " OR ".join(
        f"({_words(user, state, seen, pieces)})" for user, seen in shelves for state in states
    )


def next_batch(db: sqlite3.Connection) -> list[int]:
    query = f"SELECT json_group_array(id) FROM ({NOT_INDEXED} LIMIT ?)"
    return list(json.loads(db.execute(query, (_BATCH_JOBS,)).fetchone()[0]))


def catch_up(db: sqlite3.Connection, job_ids: Sequence[int]) -> None:
    remove(db, job_ids)  # A job that was retried is still there under its earlier state.
    entries = [
        (key, _entry(user, state, name, public_name))
        for key, user, name, public_name, state, _ in _rows(db, job_ids)
    ]
    db.execute(f"INSERT INTO names (rowid, words) SELECT {_ENTRIES}", (json.dumps(entries),))
    db.execute(
        "UPDATE jobs SET indexed_as = state WHERE id IN (SELECT value FROM json_each(?))",
        (json.dumps(job_ids),),
    )


def remove(db: sqlite3.Connection, job_ids: Sequence[int]) -> None:
    # The index keeps no copy of an entry, so it must be given the very words that it was added
    # with. Changing how they are made takes a migration that empties the index.
    entries = [
        (key, _entry(user, indexed_as, name, public_name))
        for key, user, name, public_name, _, indexed_as in _rows(db, job_ids)
        if indexed_as
    ]
    delete = f"INSERT INTO names (names, rowid, words) SELECT 'delete', {_ENTRIES}"
    db.execute(delete, (json.dumps(entries),))


def _rows(db: sqlite3.Connection, job_ids: Sequence[int]) -> list[list[str]]:
    return sorted(json.loads(db.execute(_ROWS, (json.dumps(job_ids),)).fetchone()[0]))


def _entry(user: str, state: str, name: str, public_name: str | None) -> str:
    names: dict[_Seen, str] = (
        {"by all": name} if public_name is None else {"by its user": name, "by others": public_name}
    )
    words = []
    for seen, text in names.items():
        pieces = _pieces(text, range(1, _PIECE_LENGTH + 1))
        words += [_words(user, state, seen, pieces), _words(None, state, seen, pieces)]
    return " ".join(words)


def _pieces(text: str, lengths: Iterable[int]) -> list[str]:
    """In hexadecimal, since the index would fold case and split at punctuation."""
    found = (text[at : at + n] for n in lengths for at in range(len(text) - n + 1))
    return [piece.encode().hex() for piece in dict.fromkeys(found)]


def _words(user: str | None, state: str, seen: _Seen, pieces: Sequence[str]) -> str:
    shelf = f"{zlib.crc32(json.dumps([user, state, seen]).encode()):08x}"
    return shelf + f" {shelf}".join(pieces)
