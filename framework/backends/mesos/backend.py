"""The Mesos backend."""

import base64
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, assert_never

from addict import Dict

from gangline.errors import UnavailableError
from gangline.framework.backends.base import Call, LaunchRequest, Post, update_from
from gangline.framework.backends.mesos import translate
from gangline.framework.backends.mesos.driver import CallError, SchedulerDriver
from gangline.framework.backends.mesos.forgotten_executors import forgotten_executors
from gangline.framework.backends.mesos.resources import Pool, usable
from gangline.framework.backends.mesos.sandboxes import Sandboxes
from gangline.framework.backends.mesos.settings import MesosSettings
from gangline.framework.backends.mesos.survey import survey
from gangline.framework.core import actions, events
from gangline.framework.core.state.jobs import TaskHandle
from gangline.framework.core.state.resources import Resources
from gangline.framework.worker import Worker
from gangline.mesos_compat import pymesos
from gangline.protocol import codec
from gangline.protocol.executor_messages import (
    Fetch,
    Go,
    Probe,
    SetTimeLimit,
    Stacks,
    TakeStacks,
    ToExecutor,
    decode_for_scheduler,
)

log = logging.getLogger(__name__)

_FIRST_CONTACT_S = 5
# The agents are surveyed every 2 s, or less often on a cluster so large that surveys would take
# more than a hundredth of the time.
_SURVEY_GAP_S, _LONGEST_SURVEY_GAP_S, _SURVEY_GAP_FACTOR = 2, 30, 100
# The id of a task that never exists. We reconcile it last, and the master replies in order, so the
# update for this id marks the end of the updates for the real tasks.
_END_OF_TASKS = "end-of-reconciliation"
_FIRST_EXECUTOR_SEARCH_S, _EXECUTOR_SEARCH_GAP_S = 5, 60
_INVERSE_OFFER_REFUSE_S = 60
_EXECUTOR_GONE = ("REASON_EXECUTOR_TERMINATED", "REASON_EXECUTOR_REREGISTRATION_TIMEOUT")


class MesosBackend(pymesos.Scheduler):  # type: ignore[misc]
    """Translates between the core and a Mesos master, using two worker threads.

    pymesos's callbacks only queue work. The inbound thread turns that work into events, in order,
    and may pause to survey the agents (list them through the operator API). The outbound thread
    makes our calls, in order. Whenever a call fails we subscribe again, which invalidates every
    offer and makes the core reconcile its tasks.
    """

    def __init__(
        self,
        settings: MesosSettings,
        executor_resources: Resources,
        framework_id: str | None,
        save_framework_id: Callable[[str], None],
    ) -> None:
        """`framework_id` is the id last saved. `save_framework_id` may raise UnavailableError."""
        self._settings, self._executor_resources = settings, executor_resources
        self._save_framework_id = save_framework_id
        info = translate.framework_info(settings, framework_id)
        self._driver = SchedulerDriver(self, info, settings)
        self._sandboxes = Sandboxes(settings.credential, lambda: self._driver.framework_id)
        self._offers: dict[str, Dict] = {}
        self._executors: dict[str, dict[str, Any]] = {}
        """By id, the ExecutorInfo of those that may get another task."""
        self._agents: dict[str, str] = {}
        self._surveyed: set[str] = set()
        self._survey_failed = False
        self._survey_due_at = self._executor_search_due_at = 0.0
        self._subscribed = threading.Event()
        self._first_error: str | None = None

    def start(self, post: Post, fetch: Callable[[Fetch], None]) -> None:
        self._post, self._fetch = post, fetch
        self._inbound = Worker("mesos-events", self._survey_if_due, _SURVEY_GAP_S)
        self._outbound = Worker("mesos-calls")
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
        self._outbound.stop()
        self._driver.stop()
        self._driver.join()
        self._inbound.stop()

    def launch(self, offer_ids: Sequence[str], requests: Sequence[LaunchRequest]) -> None:
        self._send(partial(self._accept, offer_ids, requests))

    def call(self, call: Call) -> None:
        self._send(partial(self._call, call))

    def tell(self, task: TaskHandle, message: ToExecutor) -> None:
        self._send(partial(self._tell, task, message))

    def list_files(self, task: TaskHandle, folder: str) -> dict[str, int]:
        return self._sandboxes.list_files(task, folder)

    def discard_files(self, task: TaskHandle, folder: str) -> None:
        """Do nothing, because the agent garbage-collects its sandboxes."""

    def read_file(self, task: TaskHandle, path: str, offset: int, length: int) -> bytes:
        return self._sandboxes.read_file(task, path, offset, length)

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
        self._inbound.submit(partial(self._on_update, update))

    def frameworkMessage(self, driver: SchedulerDriver, executor: Dict, _: Dict, data: str) -> None:
        self._inbound.submit(partial(self._on_message, data))

    def executorLost(self, driver: SchedulerDriver, executor: Dict, agent: Dict, _: int) -> None:
        self._executors.pop(executor.value, None)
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
        try:
            self._save_framework_id(framework_id)
        except UnavailableError as error:
            # Do not go on with an unsaved id: after a restart we could not find its tasks.
            self._note_error(str(error))
            self._driver.reconnect()
            return
        log.info("registered with the master at %s as %s", master, framework_id)
        self._first_error = None
        self._executor_search_due_at = time.monotonic() + _FIRST_EXECUTOR_SEARCH_S
        self._survey()
        self._post(events.Connected())
        self._subscribed.set()

    def _on_disconnected(self) -> None:
        self._offers.clear()
        self._post(events.Disconnected())

    def _on_offers(self, offers: list[Dict]) -> None:
        parsed = tuple(translate.parse_offer(offer, self._settings.role) for offer in offers)
        agents = {offer.host.id for offer in parsed}
        # Only a fresh survey can tell whether a quota or another framework took the missing gpus.
        short_of_gpus = any(0 < o.resources.gpus < len(o.resources.gpu_ids) for o in parsed)
        if short_of_gpus or not agents <= self._surveyed:
            self._survey()
            self._surveyed |= agents
        self._offers.update((offer.id.value, offer) for offer in offers)
        self._post(events.OffersReceived(parsed))

    def _on_rescinded(self, offer_id: str) -> None:
        self._offers.pop(offer_id, None)
        self._post(events.OfferRescinded(offer_id))

    def _on_update(self, update: Dict) -> None:
        if update.task_id.value == _END_OF_TASKS:
            self._post(events.Reconciled())
        elif event := translate.parse_update(update):
            if update.reason in _EXECUTOR_GONE:
                event = self._undelivered_result(event, update.executor_id.value) or event
                event = replace(event, executor_gone=True)
            acknowledge = partial(self._driver.acknowledgeStatusUpdate, update)
            self._post(event, partial(self._send, acknowledge))

    def _undelivered_result(
        self, event: events.TaskUpdated, executor_id: str
    ) -> events.TaskUpdated | None:
        """Read the result that a dead executor left in its sandbox, if there is one.

        This prevents rerunning a task that had ended before its executor died.
        """
        # Without a readable result, the caller uses Mesos's own update.
        with contextlib.suppress(KeyError, OSError, ValueError):
            agent = self._agents[event.host_id]
            report = self._sandboxes.saved_result(agent, executor_id, event.task_id)
            return update_from(replace(report, task_id=event.task_id), event.host_id)
        return None

    def _on_message(self, data: str) -> None:
        # Drop a malformed message. Executors already allow for their messages being lost.
        with contextlib.suppress(ValueError):
            message = decode_for_scheduler(base64.b64decode(data))
            if isinstance(message, Fetch):
                self._fetch(message)
            elif isinstance(message, Stacks):
                self._post(events.StacksTaken(message))
            else:
                self._post(events.UseSampled(message.task_id, message.use, message.ranks))

    def _on_agent_lost(self, agent_id: str) -> None:
        self._surveyed.discard(agent_id)
        self._post(events.HostLost(agent_id))

    def _survey_if_due(self) -> None:
        if time.monotonic() >= self._survey_due_at:
            self._survey()
        if time.monotonic() >= self._executor_search_due_at:
            self._executor_search_due_at = time.monotonic() + _EXECUTOR_SEARCH_GAP_S
            self._search_for_forgotten_executors()

    def _search_for_forgotten_executors(self) -> None:
        driver, credential = self._driver, self._settings.credential
        if driver.connected and (master := driver.master):
            with contextlib.suppress(OSError):  # The survey logs a master that does not answer.
                if found := forgotten_executors(
                    master, credential, driver.framework_id, self._executors
                ):
                    self._post(events.ForgottenExecutorsFound(found))

    def _survey(self) -> None:
        if not (self._driver.connected and (master := self._driver.master)):
            return
        began = time.monotonic()
        try:
            found = survey(master, self._settings)
        except OSError as error:
            if not self._survey_failed:
                log.warning(
                    "cannot read the agents' totals; estimating them from offers: %s", error
                )
            self._survey_failed = True
            return
        finally:
            gap_s = min(_SURVEY_GAP_FACTOR * (time.monotonic() - began), _LONGEST_SURVEY_GAP_S)
            self._survey_due_at = began + gap_s
        self._surveyed, self._survey_failed = {host.id for host in found.hosts}, False
        self._agents |= {host.id: f"{host.address}:{host.port}" for host in found.hosts}
        self._post(found)

    # On the outbound thread

    def _send(self, call: Callable[[], None]) -> None:
        def attempt() -> None:
            try:
                call()
            except CallError as error:
                if self._driver.connected:
                    log.warning("%s; subscribing again", error)
                    self._driver.reconnect()

        self._outbound.submit(attempt)

    def _accept(self, offer_ids: Sequence[str], requests: Sequence[LaunchRequest]) -> None:
        offers = [offer for key in offer_ids if (offer := self._offers.pop(key, None))]
        if len(offers) < len(offer_ids):
            for task in (request.task for request in requests):
                self._post(translate.dropped(task.id, task.host_id, "its offer was rescinded"))
            if offers:
                self._driver.declineOffer([offer.id for offer in offers], {"refuse_seconds": 0})
            return
        pool = Pool(usable((r for offer in offers for r in offer.resources), self._settings.role))
        tasks = [
            translate.task_info(request, pool, self._executor(request, pool))
            for request in requests
        ]
        self._driver.launchTasks([offer.id for offer in offers], tasks, {"refuse_seconds": 0})

    def _executor(self, request: LaunchRequest, pool: Pool) -> dict[str, Any]:
        """Mesos refuses a task for a live executor unless its ExecutorInfo is repeated verbatim."""
        key = request.task.executor_id
        if (info := self._executors.get(key)) is None:
            resources = pool.take(self._executor_resources)
            info = translate.executor_info(request, resources, self._settings)
            if not isinstance(request.message, Probe):
                self._executors[key] = info
        return info

    def _tell(self, task: TaskHandle, message: ToExecutor) -> None:
        data = pymesos.encode_data(codec.encode(message))
        self._driver.sendFrameworkMessage(_id(task.executor_id), _id(task.host_id), data)

    def _call(self, call: Call) -> None:
        driver = self._driver
        match call:
            case actions.StartRanks(task):
                self._tell(task, Go(task_id=task.id))
            case actions.TellTimeLimit(task, limit_s):
                self._tell(task, SetTimeLimit(task_id=task.id, time_limit_s=limit_s))
            case actions.AskForStacks(task, request_id):
                self._tell(task, TakeStacks(task_id=task.id, request_id=request_id))
            case actions.KillTask(task_id, host_id, grace_s):
                policy = translate.kill_policy(grace_s)
                driver.send("KILL", task_id=_id(task_id), agent_id=_id(host_id), **policy)
            case actions.RetireExecutor(executor_id, host_id):
                self._executors.pop(executor_id, None)
                driver.send("SHUTDOWN", executor_id=_id(executor_id), agent_id=_id(host_id))
            case actions.DeclineOffers(offer_ids, refuse_s):
                for offer_id in offer_ids:
                    self._offers.pop(offer_id, None)
                driver.declineOffer(list(map(_id, offer_ids)), {"refuse_seconds": refuse_s})
            case actions.AnswerInverseOffer(offer_id, accept):
                answer = driver.acceptInverseOffers if accept else driver.declineInverseOffer
                answer([_id(offer_id)], {"refuse_seconds": _INVERSE_OFFER_REFUSE_S})
            case actions.Revive():
                driver.reviveOffers()
            case actions.LimitOffers(hostname):
                constraints = translate.offer_constraints(self._settings.role, hostname)
                driver.send(
                    "UPDATE_FRAMEWORK",
                    framework_info=driver.framework,
                    offer_constraints=constraints,
                )
            case actions.Suppress():
                driver.suppressOffers()
            case actions.Reconcile(tasks):
                named = [{"task_id": _id(t.id), "agent_id": _id(t.host_id)} for t in tasks]
                driver.send("RECONCILE", tasks=named)
                if not tasks:
                    last = {"task_id": _id(_END_OF_TASKS), "agent_id": _id(_END_OF_TASKS)}
                    driver.send("RECONCILE", tasks=[last])
            case _:
                assert_never(call)


def _id(value: str) -> dict[str, str]:
    return {"value": value}
