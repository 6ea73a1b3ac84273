"""Follow the leading master through ZooKeeper.

pymesos's own detector watches the root of a chroot, and kazoo 2.11 never fires such a watch, so it
would find the first leader and no other.
"""

import logging
import threading
from collections.abc import Callable

from kazoo.client import KazooClient
from kazoo.exceptions import NoNodeError

from gangline.mesos_compat import RETRY_S

_POLL_EVERY_S = 10


class LeaderWatch:
    def __init__(
        self, url: str, found: Callable[[bytes | None], None], failed: Callable[[str], None]
    ) -> None:
        """`found` gets the leader's MasterInfo as JSON, or None if there is no leader.

        `found` and `failed` are both called on this object's own thread.
        """
        logging.getLogger("kazoo").setLevel(logging.CRITICAL)
        self._servers, _, path = url.removeprefix("zk://").partition("/")
        self._path, self._found, self._failed = f"/{path}", found, failed
        self._changed, self._stopped = threading.Event(), threading.Event()
        threading.Thread(target=self._run, name="zookeeper", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._changed.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            client = KazooClient(self._servers)
            try:
                client.add_listener(self._wake)
                client.start(timeout=3)
                self._follow(client)
            except NoNodeError:
                self._failed(f"ZooKeeper has no master under {self._path}")
            except Exception as error:
                # Keep using the last known leader until ZooKeeper names another.
                self._failed(f"ZooKeeper: {str(error) or type(error).__name__}")
            finally:
                client.stop()
                client.close()
            self._stopped.wait(RETRY_S)

    def _follow(self, client: KazooClient) -> None:
        while not self._stopped.is_set():
            self._changed.clear()
            children = client.get_children(self._path, watch=self._wake)
            leader = min((name for name in children if name.startswith("json.info_")), default=None)
            self._found(client.get(f"{self._path}/{leader}")[0] if leader else None)
            self._changed.wait(_POLL_EVERY_S)

    def _wake(self, _: object) -> None:
        self._changed.set()
