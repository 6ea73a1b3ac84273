"""Make, list and cancel reservations."""

import threading
import time
from dataclasses import replace

from gangline.errors import InvalidRequestError, NotFoundError
from gangline.framework.core.events import ReservationCancelled, ReservationMade
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.runtime.limits_file import LimitsFile
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.services.tokens import Caller, require_admin
from gangline.framework.store.database import Store
from gangline.protocol.api_types import Reservation, ReservationView
from gangline.units import counted, listed


class ReservationService:
    def __init__(self, loop: SchedulerLoop, store: Store, limits: LimitsFile) -> None:
        self._loop, self._store, self._limits = loop, store, limits
        self._changing = threading.Lock()

    def reservations(self) -> list[ReservationView]:
        return self._loop.query(Scheduler.reservations)

    def reserve(self, caller: Caller, terms: Reservation) -> ReservationView:
        """The id of `terms` is ignored."""
        require_admin(caller, "reserve GPUs")
        self._check_team(terms)
        now = time.time()
        if terms.ends_at <= max(now, terms.starts_at):
            problem = "has already passed" if terms.ends_at <= now else "is not after its start"
            raise InvalidRequestError(f"the reservation's end {problem}")
        terms = replace(terms, starts_at=max(now, terms.starts_at))
        with self._changing:
            most = sum(self._loop.query_in_slices(lambda core: core.reservable_gpus(terms)))
            if most < terms.gpus:
                raise InvalidRequestError(
                    f"cannot reserve {counted(terms.gpus, 'GPU')}: only {most} are in service and "
                    "not reserved at those times; see `gangline reservations`"
                )
            made = self._store.add_reservation(terms)
            self._loop.post(ReservationMade(made))
            return self._find(made.id)

    def cancel(self, caller: Caller, key: int) -> ReservationView:
        require_admin(caller, "cancel a reservation")
        with self._changing:
            found = self._find(key)
            self._store.delete_reservation(key)
            self._loop.post(ReservationCancelled(key))
        return found

    def _find(self, key: int) -> ReservationView:
        for each in self.reservations():
            if each.id == key:
                return each
        raise NotFoundError(f"there is no reservation {key}, or it has ended")

    def _check_team(self, terms: Reservation) -> None:
        teams = self._limits.reload().teams
        if (team := teams.get(terms.team)) is None:
            known = f"it has {listed(list(teams), most=10)}" if teams else "it names none"
            raise InvalidRequestError(f"the limits file has no team {terms.team}; {known}")
        if team.gpus is not None and terms.gpus > team.gpus:
            raise InvalidRequestError(
                f"team {terms.team} may use only {counted(team.gpus, 'GPU')}, so could not use "
                f"{terms.gpus}; raise its limit first"
            )
