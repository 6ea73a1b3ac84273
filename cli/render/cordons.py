"""Cordons, as `devices --cluster` prints them."""

import time
from collections.abc import Sequence

from gangline.cli.render.tables import print_table
from gangline.protocol.api_types import Cordon
from gangline.units import format_seconds


def print_cordons(cordons: Sequence[Cordon]) -> None:
    print_table(
        ("CORDONED", "DEVICE", "CAUSE", "DEADLINE", "REASON"),
        (
            (each.host, each.device or "all", each.cause, _deadline(each), each.reason)
            for each in sorted(cordons, key=lambda each: (each.host, each.device or ""))
        ),
    )


def _deadline(cordon: Cordon) -> str | None:
    now = time.time()
    if cordon.until is not None:
        return f"ends in {format_seconds(max(0, cordon.until - now))}"
    if cordon.drain_at is None:
        return None
    if cordon.drain_at > now:
        return f"requeues its jobs in {format_seconds(cordon.drain_at - now)}"
    return f"requeued its jobs {format_seconds(now - cordon.drain_at)} ago"


def cordoned_name(cordon: Cordon) -> str:
    return f"{cordon.device} on {cordon.host}" if cordon.device else cordon.host
