"""Our side of executor tokens and ACLs. The local Mesos build can enforce neither."""

import asyncio
import contextlib
import sys
import threading

import pytest
from addict import Dict

from gangline.framework.backends.mesos.translate import parse_update
from gangline.localcluster.cluster import LocalCluster, cpu_agents


@contextlib.contextmanager
def relay_to(address, sent):
    """A loopback address that passes all on to `address`, and adds to `sent` what clients send."""

    async def copy(reader, writer, record):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                record.extend(data)
                writer.write(data)

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*address.split(":"))
        sent.append(record := bytearray())
        await asyncio.gather(copy(reader, far_writer, record), copy(far_reader, writer, []))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()


@pytest.mark.production
def test_an_executor_sends_its_token_with_every_call_and_ranks_never_see_it(site, tmp_path):
    cluster, sent = LocalCluster(tmp_path / "mesos", cpu_agents([1])), []
    with relay_to(cluster.agents[0].address, sent) as relay, cluster:
        variables = f"MESOS_AGENT_ENDPOINT={relay} MESOS_EXECUTOR_AUTHENTICATION_TOKEN=a.b.c"
        command = f"env {variables} {sys.executable} -P -m gangline.executor"
        site.serve_on(cluster, "--executor-command", command)
        assert "a.b.c" not in site.environments(clean_env=True)[0].values()
    requests = b"".join(sent).split(b"POST /api/v1/executor")[1:]
    assert {b'"SUBSCRIBE"' in request for request in requests} == {True, False}
    assert all(b"\r\nAuthorization: Bearer a.b.c\r\n" in request for request in requests)


@pytest.mark.parametrize(
    ("state", "reason", "message", "cure"),
    [
        ("TASK_ERROR", "REASON_TASK_UNAUTHORIZED", "Not authorized to launch", "run_tasks ACL"),
        (
            "TASK_FAILED",
            "REASON_CONTAINER_LIMITATION",
            "Container 1 is listening on unallocated port(s): [40000-40000]",
            "--check_agent_port_range_only",
        ),
    ],
)
def test_a_refusal_of_one_job_is_not_blamed_on_the_host(state, reason, message, cure):
    update = Dict(state=state, reason=reason, message=message, task_id={"value": "1"})
    failure = parse_update(update).failure
    assert (failure.fault, cure in failure.message) == ("job", True)
