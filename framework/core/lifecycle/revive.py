"""Ask Mesos for offers while there is a use for them, and only then."""

from gangline.framework.core.actions import Revive, Suppress
from gangline.framework.core.context import Context

_REVIVE_GAP_S = 0.02  # Each REVIVE clears every filter and costs the master an allocation.


class OfferRequests:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._suppressed = False
        self._revived_at = -_REVIVE_GAP_S

    def subscribed(self) -> None:
        self._suppressed = False

    def shift(self, step_s: float) -> None:
        self._revived_at += step_s

    def regulate(self, waiting: bool) -> None:
        """Suppress or revive offers. `waiting` is whether any job or probe needs one."""
        context = self._context
        if not waiting:
            context.want_offers = False
            if not self._suppressed:
                self._suppressed = True
                context.emit(Suppress())
        elif context.want_offers or self._suppressed:
            if context.now < self._revived_at + _REVIVE_GAP_S:
                context.timers.set("revive", self._revived_at + _REVIVE_GAP_S)
                return
            context.want_offers = self._suppressed = False
            self._revived_at = context.now
            context.emit(Revive())
