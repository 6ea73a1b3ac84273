"""Faults of pymesos that our subclass of its scheduler driver fixes."""

import contextlib
import os
import queue
import resource
import signal
import subprocess
import sys

import pytest

from gangline.framework.backends.mesos.driver import CallError, SchedulerDriver
from gangline.framework.backends.mesos.settings import MesosSettings, read_credential
from gangline.framework.backends.mesos.translate import framework_info
from gangline.localcluster.cluster import LocalCluster, cpu_agents
from gangline.mesos_compat import pymesos
from support import master
from support.waiting import until


class Callbacks(pymesos.Scheduler):
    def __init__(self):
        self.offers, self.failures = queue.Queue(), queue.Queue()

    def resourceOffers(self, driver, offers):
        self.offers.put(offers)

    def connectionFailed(self, driver, reason):
        self.failures.put(reason)


@pytest.fixture
def cluster(tmp_path):
    with LocalCluster(tmp_path, cpu_agents([1])) as cluster:
        yield cluster


@contextlib.contextmanager
def subscribed(cluster, callbacks):
    credential = read_credential(cluster.credential_file)
    settings = MesosSettings(master=cluster.master.address, credential=credential)
    driver = SchedulerDriver(callbacks, framework_info(settings, None), settings)
    driver.start()
    try:
        until(lambda: driver.framework_id)
        yield driver
    finally:
        driver.abort()
        driver.join()


def test_gpus_are_offered_without_the_masters_version(cluster):
    """HubSpot/Singularity#1346"""
    with subscribed(cluster, callbacks := Callbacks()) as driver:
        assert driver.version is None
        for _ in range(2):
            (offer,) = callbacks.offers.get(timeout=60)
            assert "gpus" in [item.name for item in offer.resources]
            driver.reconnect()


def test_neither_stop_nor_abort_tears_the_framework_down(cluster):
    with subscribed(cluster, Callbacks()) as driver:
        pass
    until(lambda: not master.framework(cluster)["connected"])
    assert master.framework(cluster)["framework_info"]["id"]["value"] == driver.framework_id


def test_an_exception_in_a_callback_costs_one_reconnection(cluster):
    class Clumsy(Callbacks):
        def registered(self, *_):
            raise RuntimeError("oops")

    with subscribed(cluster, callbacks := Clumsy()):
        assert callbacks.failures.get(timeout=60) == "oops"
        assert callbacks.offers.get(timeout=60)


def test_descriptors_above_1023_work(cluster):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1024):
            stack.enter_context(open(os.devnull))
        with subscribed(cluster, callbacks := Callbacks()):
            assert callbacks.offers.get(timeout=60)


def test_an_error_does_not_quote_the_request(cluster):
    with subscribed(cluster, Callbacks()) as driver, pytest.raises(CallError) as raised:
        driver.send("MESSAGE", data="aHVudGVyMg==")
    assert "400" in str(raised.value)
    assert "aHVudGVyMg" not in str(raised.value)


def test_a_silent_master_is_noticed(cluster):
    with subscribed(cluster, callbacks := Callbacks()) as driver:
        callbacks.offers.get(timeout=60)
        assert driver.silence_limit_s == 37.5  # two and a half of the master's heartbeats
        cluster.master.process.send_signal(signal.SIGSTOP)
        driver.silence_limit_s = 0.2
        driver._notify()
        assert callbacks.failures.get(timeout=60) == "silent for 0.2 s"
        cluster.master.process.send_signal(signal.SIGCONT)
        assert callbacks.offers.get(timeout=60)


def test_importing_pymesos_works_off_the_main_thread_and_installs_nothing():
    program = """
import importlib, logging, signal
from concurrent.futures import ThreadPoolExecutor
before = signal.getsignal(signal.SIGINT)
ThreadPoolExecutor().submit(importlib.import_module, "gangline.mesos_compat").result()
print(signal.getsignal(signal.SIGINT) is before, logging.getLogger("pymesos").handlers)
"""
    assert subprocess.check_output([sys.executable, "-Pc", program], text=True) == "True []\n"
