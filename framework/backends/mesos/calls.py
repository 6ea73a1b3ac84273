"""Our calls to the master."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, assert_never

from addict import Dict

from gangline.framework.backends.base import Call, LaunchRequest, Post, message_for
from gangline.framework.backends.mesos import translate
from gangline.framework.backends.mesos.driver import CallError, SchedulerDriver
from gangline.framework.backends.mesos.resources import Pool, usable
from gangline.framework.backends.mesos.settings import MesosSettings
from gangline.framework.backends.outbox import Outbox
from gangline.framework.core import actions
from gangline.framework.core.state.jobs import TaskHandle
from gangline.framework.core.state.resources import Resources
from gangline.mesos_compat import pymesos
from gangline.protocol import codec
from gangline.protocol.executor_messages import Probe, ToExecutor

log = logging.getLogger(__name__)

# The id of a task that never exists. We reconcile it last, and the master replies in order, so the
# update for this id marks the end of the updates for the real tasks.
END_OF_TASKS = "end-of-reconciliation"
_INVERSE_OFFER_REFUSE_S = 60
_STOP_WAIT_S = 5


class Calls:
    """The public methods only queue a call for the outbound thread.

    Whenever a call fails we subscribe again, which invalidates every offer and makes the core
    reconcile its tasks.
    """

    def __init__(
        self, driver: SchedulerDriver, settings: MesosSettings, executor_resources: Resources
    ) -> None:
        self._driver, self._settings = driver, settings
        self._executor_resources = executor_resources
        self._outbox = Outbox("mesos-calls")
        self.offers: dict[str, Dict] = {}
        """By id, those that are still valid and unanswered."""
        self.executors: dict[str, dict[str, Any]] = {}
        """By id, the ExecutorInfo of those that may get another task."""

    def start(self, post: Post) -> None:
        self._post = post
        self._outbox.start()

    def stop(self) -> None:
        self._outbox.close(_STOP_WAIT_S)

    def launch(self, offer_ids: Sequence[str], requests: Sequence[LaunchRequest]) -> None:
        self._outbox.call(partial(self._attempt, self._accept, offer_ids, requests))

    def call(self, call: Call) -> None:
        self._outbox.call(partial(self._attempt, self._call, call))

    def acknowledge(self, update: Dict) -> None:
        self._outbox.call(partial(self._attempt, self._driver.acknowledgeStatusUpdate, update))

    def tell(self, task: TaskHandle, message: ToExecutor) -> None:
        self._outbox.tell(message, partial(self._attempt, self._tell, task, message))

    def _attempt(self, call: Callable[..., None], *arguments: object) -> None:
        try:
            call(*arguments)
        except CallError as error:
            if self._driver.connected:  # Otherwise the next subscription reconciles anyway.
                log.warning("%s; subscribing again", error)
                self._driver.reconnect()

    def _accept(self, offer_ids: Sequence[str], requests: Sequence[LaunchRequest]) -> None:
        offers = [offer for key in offer_ids if (offer := self.offers.pop(key, None))]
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
        if (info := self.executors.get(key)) is None:
            resources = pool.take(self._executor_resources)
            info = translate.executor_info(request, resources, self._settings)
            if not isinstance(request.message, Probe):
                self.executors[key] = info
        return info

    def _tell(self, task: TaskHandle, message: ToExecutor) -> None:
        data = pymesos.encode_data(codec.encode(message))
        self._driver.sendFrameworkMessage(_id(task.executor_id), _id(task.host_id), data)

    def _call(self, call: Call) -> None:
        driver = self._driver
        match call:
            case actions.StartRanks() | actions.TellTimeLimit() | actions.AskForStacks():
                self._tell(call.task, message_for(call))
            case actions.KillTask(task_id, host_id, grace_s):
                policy = translate.kill_policy(grace_s)
                driver.send("KILL", task_id=_id(task_id), agent_id=_id(host_id), **policy)
            case actions.RetireExecutor(executor_id, host_id):
                self.executors.pop(executor_id, None)
                driver.send("SHUTDOWN", executor_id=_id(executor_id), agent_id=_id(host_id))
            case actions.DeclineOffers(offer_ids, refuse_s):
                for offer_id in offer_ids:
                    self.offers.pop(offer_id, None)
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
                    last = {"task_id": _id(END_OF_TASKS), "agent_id": _id(END_OF_TASKS)}
                    driver.send("RECONCILE", tasks=[last])
            case _:
                assert_never(call)


def _id(value: str) -> dict[str, str]:
    return {"value": value}
