import contextlib
import subprocess

from gangline.localcluster.daemon import reserved_port


@contextlib.contextmanager
def zookeeper(folder):
    """Run Debian's ZooKeeper on loopback. Short sessions get a dead leader replaced quickly."""
    folder.mkdir()
    main = "org.apache.zookeeper.server.ZooKeeperServerMain"
    command = ["java", "-Xmx128m", "-cp", "/usr/share/java/zookeeper.jar", main, folder / "zoo.cfg"]
    with reserved_port() as port, (folder / "log").open("w") as log:
        (folder / "zoo.cfg").write_text(
            f"dataDir={folder}\nclientPortAddress=127.0.0.1\nclientPort={port}\n"
            "tickTime=500\nmaxSessionTimeout=4000\nadmin.enableServer=false\n"
        )
        with subprocess.Popen(command, stdout=log, stderr=log) as server:
            try:
                yield f"zk://127.0.0.1:{port}/mesos"
            finally:
                server.kill()
