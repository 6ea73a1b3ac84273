"""Ask Mesos for offers while there is a use for them, and only then."""

from gangline.framework.core.actions import Revive, Suppress
from gangline.framework.core.context import Turn

_REVIVE_GAP_S = 0.02  # Each REVIVE clears every filter and costs the master an allocation.


class OfferFlow:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._suppressed = False
        self._revived_at = -_REVIVE_GAP_S

    def subscribed(self) -> None:
        self._suppressed = False

    def regulate(self, waiting: bool) -> None:
        turn = self._turn
        if not waiting:
            turn.want_offers = False
            if not self._suppressed:
                self._suppressed = True
                turn.do(Suppress())
        elif turn.want_offers or self._suppressed:
            if turn.now < self._revived_at + _REVIVE_GAP_S:
                turn.alarms.set("revive", self._revived_at + _REVIVE_GAP_S)
                return
            turn.want_offers = self._suppressed = False
            self._revived_at = turn.now
            turn.do(Revive())
