"""One subscription to a master: its offers, and the surveys of agents that go with them."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Container
from functools import partial

from addict import Dict

from gangline.framework.backends.mesos import translate
from gangline.framework.backends.mesos.forgotten_executors import forgotten_executors
from gangline.framework.backends.mesos.settings import MesosSettings
from gangline.framework.backends.mesos.survey import survey
from gangline.framework.core import events
from gangline.framework.core.state.hosts import Offer

log = logging.getLogger(__name__)

# The agents are surveyed every 2 s, or less often on a cluster so large that surveys would take
# more than a hundredth of the time.
_SURVEY_GAP_S, _LONGEST_SURVEY_GAP_S, _SURVEY_GAP_FACTOR = 2, 30, 100
_FIRST_EXECUTOR_SEARCH_S, _EXECUTOR_SEARCH_GAP_S = 5, 60


class Subscription:
    """A thread for all that may wait for the master's operator API, or must stay in order with it.

    Each subscription has its own, so a new leader never waits for a call to the old one.
    """

    def __init__(
        self,
        master: str,
        framework_id: str,
        settings: MesosSettings,
        reusable_executor_ids: Container[str],
        deliver: Callable[["Subscription", events.Event], None],
    ) -> None:
        self._master, self._framework_id, self._settings = master, framework_id, settings
        self._reusable_executor_ids = reusable_executor_ids
        self._deliver = partial(deliver, self)
        self._steps: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._ended = False
        self._surveyed: set[str] = set()
        self._survey_failed = False
        self._survey_due_at = 0.0
        self._search_due_at = time.monotonic() + _FIRST_EXECUTOR_SEARCH_S

    def start(self, confirm: Callable[[], bool]) -> None:
        """`confirm` runs first and may block. Unless it returns True, nothing is delivered."""
        threading.Thread(
            target=self._run, args=(confirm,), name="mesos-offers", daemon=True
        ).start()

    def end(self) -> None:
        self._ended = True
        self._steps.put(lambda: None)

    def on_offers(self, offers: list[Dict]) -> None:
        parsed = tuple(translate.parse_offer(offer, self._settings.role) for offer in offers)
        self._steps.put(partial(self._pass_on_offers, parsed))

    def on_agent_lost(self, agent_id: str) -> None:
        """This follows any survey under way, which would otherwise bring the host back."""
        self._steps.put(partial(self._lose, agent_id))

    def _run(self, confirm: Callable[[], bool]) -> None:
        if not confirm():
            return
        step: Callable[[], None] = self._connect
        while not self._ended:
            try:
                step()
            except Exception:
                log.exception("mesos-offers failed")
            step = self._next_step()

    def _next_step(self) -> Callable[[], None]:
        now = time.monotonic()
        if now >= self._survey_due_at:
            return self._survey
        if now >= self._search_due_at:
            return self._search_for_forgotten_executors
        with contextlib.suppress(queue.Empty):
            return self._steps.get(timeout=self._survey_due_at - now)
        return self._survey

    def _connect(self) -> None:
        self._survey()
        self._deliver(events.Connected())

    def _pass_on_offers(self, offers: tuple[Offer, ...]) -> None:
        agents = {offer.host.id for offer in offers}
        # Only a fresh survey can tell whether a quota or another framework took the missing gpus.
        short_of_gpus = any(0 < o.resources.gpus < len(o.resources.gpu_ids) for o in offers)
        if short_of_gpus or not agents <= self._surveyed:
            self._survey()
            self._surveyed |= agents
        self._deliver(events.OffersReceived(offers))

    def _lose(self, agent_id: str) -> None:
        self._surveyed.discard(agent_id)
        self._deliver(events.HostLost(agent_id))

    def _survey(self) -> None:
        began = time.monotonic()
        try:
            found = survey(self._master, self._settings)
        except OSError as error:
            if not (self._survey_failed or self._ended):
                log.warning(
                    "cannot read the agents' totals; estimating them from offers: %s", error
                )
            self._survey_failed = True
            return
        finally:
            now = time.monotonic()
            gap_s = min(_SURVEY_GAP_FACTOR * (now - began), _LONGEST_SURVEY_GAP_S)
            self._survey_due_at = now + max(gap_s, _SURVEY_GAP_S)
        self._surveyed, self._survey_failed = {host.id for host in found.hosts}, False
        self._deliver(found)

    def _search_for_forgotten_executors(self) -> None:
        self._search_due_at = time.monotonic() + _EXECUTOR_SEARCH_GAP_S
        with contextlib.suppress(OSError):  # The survey logs a master that does not answer.
            if found := forgotten_executors(
                self._master,
                self._settings.credential,
                self._framework_id,
                self._reusable_executor_ids,
            ):
                self._deliver(events.ForgottenExecutorsFound(found))
