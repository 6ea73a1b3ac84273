"""What a request can cost the server, which runs here with its memory and cpu time capped."""

import contextlib
import json
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.caps import cap
from support.tars import END, gzipped, header
from support.tuned_site import TunedSite, answer

pytestmark = pytest.mark.production

MIB = 1 << 20
# RLIMIT_DATA counts each thread's whole stack and glibc's arenas, used or not.
SMALL_STACKS = "import threading; threading.stack_size(1 << 20)"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = TunedSite(tmp_path_factory.mktemp("site"), SMALL_STACKS)
    site.env["MALLOC_ARENA_MAX"] = "1"
    with site.serve("--cpu-devices", 1):
        yield site


@pytest.fixture
def site(server):
    cap(server.server.pid, memory_mib=128, cpu_s=10)
    return server


def job(**fields):
    return json.dumps({"command": ["true"], "gpus": 64, **fields}, separators=",:").encode()


def names(count, value):
    return {f"n{number}": value for number in range(count)}


LONG_CONDITION = "model=" + "x" * 400
REFUSED = {
    "too large": (lambda: b" " * (4 * MIB + 1), "limit of 4 MiB"),
    "a million errors": (lambda: job(command=[[]] * 1_300_000), "limit of 200,000 values"),
    "two million numbers": (lambda: job(command=[1] * 2_000_000), "limit of 200,000 values"),
    "bad arguments": (lambda: job(command=["\0"] * 199_000), "NUL"),
    "bad variables": (lambda: job(env=names(199_000, "\0")), "NUL"),
    "bad inherited variables": (lambda: job(inherited_env=names(199_000, "\0")), "NUL"),
    "bad secrets": (lambda: job(secret_values=names(199_000, "\0")), "NUL"),
    "bad limits": (lambda: job(inherited_limits=names(199_000, "x")), "is not one of"),
    "bad sweep values": (lambda: job(sweep={"a": ["\0"] * 199_000}), "sweep"),
    "bad sweep names": (lambda: job(sweep=names(199_000, None)), "sweep"),
    "unknown keys": (lambda: job(**names(199_000, 1)), "limit of 1,000 fields"),
    "a long unknown key": (lambda: job(**{"x" * 4_000_000: 1}), "xxx"),
    "a long value in an error": (lambda: job(memory_per_rank="9" * 4_000_000), "not a size"),
    "a long duration": (lambda: job(time_limit="1s" * 2_000_000), "not a duration"),
    "a long number": (lambda: b"9" * 4_000_000, "not JSON"),
    "deep": (lambda: b"[" * 100_000, "nested too deeply"),
    "an argument": (lambda: job(command=["x" * (128 << 10)]), "128 KiB"),
    "a variable": (lambda: job(env={"A": "x" * (128 << 10)}), "128 KiB"),
    "gpus": (lambda: job(gpus=16_385), "16384"),
    "hosts": (lambda: job(hosts=10**100), "16384"),
    "ranks": (lambda: job(gpus=None, hosts=16_384, gpus_per_host=16_384), "16384"),
    "dependencies": (lambda: job(after="11," * 1_300_000), "after"),
    "members": (
        lambda: job(command=["{n0}{n1}{n2}{n3}"], sweep=names(4, ["x"] * 1000)),
        "limit of 10000",
    ),
    "members in text": (lambda: job(sweep=names(130, "xy," * 9_999 + "z")), "limit of 10000"),
    "members' conditions": (
        lambda: job(command=["{a}"], sweep={"a": ["x"] * 10_000}, require=[LONG_CONDITION] * 9),
        "16 MiB",
    ),
    "filled values": (lambda: job(command=["{a}" * 40_000], sweep={"a": ["x" * 99_999]}), "64 KiB"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_costly_job_is_refused(site, name):
    body, words = REFUSED[name]
    status, said = site.ask("POST", "/v1/jobs", body())
    assert status == 400
    assert words in said["error"]
    assert len(said["error"]) < 2500


@pytest.mark.parametrize("path", ["jobs/1/exec", "cordon", "drain", "tokens"])
def test_other_routes_refuse_as_cheaply(site, path):
    for body in (job(command=["\0"] * 199_000), job(**names(199_000, 1))):
        assert site.ask("POST", f"/v1/{path}", body)[0] == 400


def test_commas_and_quotes_in_text_are_not_values(site):
    command = ['\\",[{' * 10_000 + "\\"] * 30
    assert site.ask("POST", "/v1/jobs", job(command=command))[0] == 201


def test_many_large_requests_at_once_take_turns(site):
    body = job(command=["x" * 100_000] * 40, hosts=0)
    with ThreadPoolExecutor(60) as pool:
        answers = pool.map(lambda _: site.ask("POST", "/v1/jobs", body)[0], range(60))
        assert list(answers) == [400] * 60


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/uploads"])
def test_stalled_large_bodies_hold_up_no_small_request_and_no_other_user(site, path):
    head = site.head("POST", path, f"Content-Length: {MIB}")
    other = site.token_for("alice")
    with contextlib.ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(site.connect(head + bytes(70_000)))
        assert site.ask("POST", "/v1/jobs", job())[0] == 201
        assert site.ask("POST", "/v1/jobs", job(command=["x" * 100_000]), other)[0] == 201
        assert site.ask("POST", "/v1/uploads", gzipped(header(), END), other)[0] == 201


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/uploads"])
def test_a_declared_size_is_refused_before_the_body(site, path):
    with site.connect(site.head("POST", path, f"Content-Length: {64 * MIB + 1}")) as client:
        status, said = answer(client)
    assert (status, "larger than the limit" in said["error"]) == (400, True)


@pytest.mark.parametrize("declared", [True, False])
def test_a_client_that_sends_everything_first_still_reads_the_cause(site, declared):
    headers = {"Authorization": f"Bearer {site.token}"}
    headers |= {"Content-Length": str(80 * MIB)} if declared else {}
    url = f"http://127.0.0.1:{site.port}/v1/uploads"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as refusal:
        opener.open(urllib.request.Request(url, iter([bytes(MIB)] * 80), headers))
    with refusal.value as response:
        assert "limit of 64 MiB" in json.load(response)["error"]


def test_the_largest_uploads_are_not_held_in_memory(site):
    packed = gzipped(header(), END).ljust(64 * MIB, b"\0")
    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(lambda _: site.ask("POST", "/v1/uploads", packed)[0], range(3))
        assert list(answers) == [201] * 3


def test_an_archive_is_checked_outside_the_servers_process(site):
    packed = gzipped(b"".join(header(str(number)) for number in range(20_000)), END)
    before = psutil.Process(site.server.pid).cpu_times()
    assert site.ask("POST", "/v1/uploads", packed)[0] == 201
    after = psutil.Process(site.server.pid).cpu_times()
    assert after.user - before.user < after.children_user - before.children_user
