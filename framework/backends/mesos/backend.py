"""The Mesos backend."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from addict import Dict

from gangline.errors import UnavailableError
from gangline.framework.backends.base import Call, LaunchRequest, Post
from gangline.framework.backends.mesos import translate
from gangline.framework.backends.mesos.agent_addresses import AgentAddresses
from gangline.framework.backends.mesos.calls import Calls
from gangline.framework.backends.mesos.driver import SchedulerDriver
from gangline.framework.backends.mesos.sandboxes import Sandboxes
from gangline.framework.backends.mesos.settings import MesosSettings
from gangline.framework.backends.mesos.subscription import Subscription
from gangline.framework.backends.mesos.survey import listed_agents
from gangline.framework.backends.mesos.updates import Updates
from gangline.framework.core import events
from gangline.framework.core.state.hosts import HostInfo
from gangline.framework.core.state.jobs import TaskHandle
from gangline.framework.core.state.resources import Resources
from gangline.framework.worker import Worker
from gangline.mesos_compat import pymesos
from gangline.protocol.executor_messages import Fetch, Report, ToExecutor

log = logging.getLogger(__name__)

_FIRST_CONTACT_S = 5


class MesosBackend(pymesos.Scheduler):  # type: ignore[misc]
    """Translates between the core and a Mesos master.

    pymesos's callbacks only queue work for the inbound thread, which posts the events and waits for
    nothing. What has to wait goes to another thread and comes back: `Updates` asks agents, and the
    `Subscription` asks the master and saves our id. `Calls` has the outbound thread.
    """

    def __init__(
        self,
        settings: MesosSettings,
        executor_resources: Resources,
        framework_id: str | None,
        save_framework_id: Callable[[str], None],
    ) -> None:
        """`framework_id` is the id last saved. `save_framework_id` may raise UnavailableError."""
        self._settings, self._save_framework_id = settings, save_framework_id
        info = translate.framework_info(settings, framework_id)
        self._driver = SchedulerDriver(self, info, settings)
        self._calls = Calls(self._driver, settings, executor_resources)
        self._sandboxes = Sandboxes(settings.credential, lambda: self._driver.framework_id)
        self._addresses = AgentAddresses(self._listed_agents)
        self._subscription: Subscription | None = None
        self._saving_id = threading.Lock()
        self._subscribed = threading.Event()
        self._first_error: str | None = None

    def start(self, post: Post, fetch: Callable[[Fetch], None]) -> None:
        self._post, self._inbound = post, Worker("mesos-events")
        acknowledge = self._calls.acknowledge
        self._updates = Updates(self._inbound, post, fetch, acknowledge, self._saved_result)
        self._calls.start(post)
        known = self._driver.framework_id is not None
        self._driver.start()
        if self._subscribed.wait(_FIRST_CONTACT_S):
            return
        reason = self._first_error or "no leading master answered"
        problem = f"cannot register with the Mesos master at {self._settings.master}: {reason}"
        # A failure on the very first registration is probably a wrong setting, so give up. Later it
        # is more likely an outage, so keep trying.
        if not known:
            self.stop()
            raise UnavailableError(problem)
        log.warning("%s; still trying", problem)

    def stop(self) -> None:
        self._subscribed.clear()
        self._calls.stop()
        self._driver.stop()
        self._driver.join()
        self._inbound.stop()

    def launch(self, offer_ids: Sequence[str], requests: Sequence[LaunchRequest]) -> None:
        self._calls.launch(offer_ids, requests)

    def call(self, call: Call) -> None:
        self._calls.call(call)

    def tell(self, task: TaskHandle, message: ToExecutor) -> None:
        self._calls.tell(task, message)

    def list_files(self, task: TaskHandle, folder: str) -> dict[str, int]:
        return self._sandboxes.list_files(self._at_current_address(task), folder)

    def discard_files(self, task: TaskHandle, folder: str) -> None:
        """Do nothing, because the agent garbage-collects its sandboxes."""

    def read_file(self, task: TaskHandle, path: str, offset: int, length: int) -> bytes:
        return self._sandboxes.read_file(self._at_current_address(task), path, offset, length)

    # pymesos's callbacks, on the driver's thread

    def registered(self, driver: SchedulerDriver, framework_id: Dict, master: Dict) -> None:
        self.reregistered(driver, master)

    def reregistered(self, driver: SchedulerDriver, master: Dict) -> None:
        self._inbound.submit(partial(self._on_subscribed, driver.framework_id, driver.master))

    def disconnected(self, driver: SchedulerDriver) -> None:
        self._inbound.submit(self._on_disconnected)

    def connectionFailed(self, driver: SchedulerDriver, reason: str) -> None:
        if "HTTP 401" in reason:
            reason = "it wants another credential; give one with --credential"
        self._note_error(reason)

    def error(self, driver: SchedulerDriver, message: str) -> None:
        self._note_error(message)
        if "has been removed" in message:
            log.warning("the master has removed our framework and its tasks; registering afresh")
            driver.forget_framework()

    def resourceOffers(self, driver: SchedulerDriver, offers: list[Dict]) -> None:
        self._inbound.submit(partial(self._on_offers, offers))

    def inverseOffers(self, driver: SchedulerDriver, offers: list[Dict]) -> None:
        for offer in offers:
            starts_at, _ = translate.window(offer) or (0, 0)
            event = events.MaintenanceProposed(offer.id.value, offer.agent_id.value, starts_at)
            self._inbound.submit(partial(self._post, event))

    def offerRescinded(self, driver: SchedulerDriver, offer_id: Dict) -> None:
        self._inbound.submit(partial(self._on_rescinded, offer_id.value))

    def statusUpdate(self, driver: SchedulerDriver, update: Dict) -> None:
        self._inbound.submit(partial(self._updates.on_update, update))

    def frameworkMessage(self, driver: SchedulerDriver, executor: Dict, _: Dict, data: str) -> None:
        self._inbound.submit(partial(self._updates.on_message, data))

    def executorLost(self, driver: SchedulerDriver, executor: Dict, agent: Dict, _: int) -> None:
        self._calls.executors.pop(executor.value, None)
        event = events.ExecutorExited(agent.value, executor.value)
        self._inbound.submit(partial(self._post, event))

    def slaveLost(self, driver: SchedulerDriver, agent: Dict) -> None:
        self._inbound.submit(partial(self._on_agent_lost, agent.value))

    def _note_error(self, reason: str) -> None:
        if self._first_error is None:  # Keep the first error, which is the most informative.
            self._first_error = reason
            if self._subscribed.is_set():
                log.warning("lost the master (%s); running jobs go on", reason)

    # On the inbound thread

    def _on_subscribed(self, framework_id: str, master: str) -> None:
        self._subscription = Subscription(
            master,
            framework_id,
            self._settings,
            self._calls.executors,
            lambda source, event: self._inbound.submit(partial(self._deliver, source, event)),
        )
        self._subscription.start(partial(self._confirm, framework_id, master))

    def _on_disconnected(self) -> None:
        if self._subscription:
            self._subscription.end()
        self._subscription = None
        self._calls.offers.clear()
        self._post(events.Disconnected())

    def _on_offers(self, offers: list[Dict]) -> None:
        if self._subscription:
            self._calls.offers.update((offer.id.value, offer) for offer in offers)
            self._subscription.on_offers(offers)

    def _on_rescinded(self, offer_id: str) -> None:
        self._calls.offers.pop(offer_id, None)
        self._post(events.OfferRescinded(offer_id))

    def _on_agent_lost(self, agent_id: str) -> None:
        if self._subscription:
            self._subscription.on_agent_lost(agent_id)

    def _deliver(self, source: Subscription, event: events.Event) -> None:
        """Post a subscription's event, without what a disconnection or a rescind has voided."""
        if source is not self._subscription:
            return
        if isinstance(event, events.OffersReceived):
            valid = (offer for offer in event.offers if offer.id in self._calls.offers)
            event = events.OffersReceived(tuple(valid))
        elif isinstance(event, events.HostsSurveyed):
            self._addresses.note(event.hosts)
        self._post(event)
        if isinstance(event, events.Connected):
            self._updates.on_connected()
            self._subscribed.set()

    # On threads that may wait

    def _confirm(self, framework_id: str, master: str) -> bool:
        """Save our id, without which a restarted scheduler could not find its tasks."""
        with self._saving_id:
            if framework_id != self._driver.framework_id:
                return False  # The framework was removed while an earlier save was under way.
            try:
                self._save_framework_id(framework_id)
            except UnavailableError as error:
                self._note_error(str(error))
                self._driver.reconnect()
                return False
        log.info("registered with the master at %s as %s", master, framework_id)
        self._first_error = None
        return True

    def _saved_result(self, agent_id: str, executor_id: str, task_id: str) -> Report:
        return self._sandboxes.saved_result(self._addresses.find(agent_id), executor_id, task_id)

    def _listed_agents(self) -> list[HostInfo]:
        master = self._driver.master
        return listed_agents(master, self._settings) if master else []

    def _at_current_address(self, task: TaskHandle) -> TaskHandle:
        return replace(task, agent=self._addresses.known(task.host_id) or task.agent)
