"""Code that calls drivers. It runs only in a child process, since drivers crash and hang.

Each probe module has a `pieces()` that yields what it can read piece by piece, so that
`gangline.discovery.probing` can start it again without the piece that brought it down.
"""

from collections.abc import Callable

from gangline.discovery.devices import Device

Piece = tuple[str, Callable[[], list[Device]]]
"""A name to blame, and the function that reads that piece."""


class ProbeError(Exception):
    """Its message becomes a note in the inventory."""
