"""The limits on YAML files, on the queue and on the output of `exec`."""

import pytest

from gangline.errors import GanglineError
from gangline.spec.jobfile import read_job
from support.caps import cap, outcome
from support.tuned_site import TunedSite

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
WIDE = "a: &a [" + "x," * 1000 + "]\nb: [" + "*a," * 1000 + "]"
MERGES = "a: &a {" + ",".join(f"k{n}: x" for n in range(1000)) + "}\nb: {<<: [" + "*a," * 999 + "]}"
FILES = {
    "deep": (lambda: "a: " + "[" * 500_000, "limit of 16"),
    "deep aliases": (lambda: BOMB, "limit of"),
    "wide aliases": (lambda: WIDE, "100000 values"),
    "merges": (lambda: MERGES, "100000 values"),
    "long aliases": (lambda: f"a: &a {'x' * 100_000}\nb: [{'*a,' * 50}]", "4 MiB"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_costly_job_file_is_refused(tmp_path, name):
    text, words = FILES[name]
    (path := tmp_path / "job.yaml").write_text(text())
    said = outcome(lambda: read_job(path, {}))
    assert said.startswith("InvalidRequestError"), said
    assert words in said


def test_an_endless_job_file_is_refused(tmp_path):
    (path := tmp_path / "job.yaml").symlink_to("/dev/zero")
    assert "limit of 1 MiB" in outcome(lambda: read_job(path, {}))


@pytest.mark.production
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("command: [" + "x," * 500_000 + "]", "100000 values"),
        ("command: " + "x" * 1_000_000, "128 KiB"),
    ],
    ids=["values", "one word"],
)
def test_a_job_file_of_the_largest_size_is_refused(tmp_path, text, words):
    (path := tmp_path / "job.yaml").write_text(text)
    assert words in outcome(lambda: read_job(path, {}), cpu_s=15)


@pytest.mark.production
def test_endless_output_of_exec_is_cut(tmp_path):
    with TunedSite(tmp_path).serve("--cpu-devices", 1) as site:
        site.reach(job := site.submit(["sleep", "999"]), "running")
        cap(site.server.pid, memory_mib=256, cpu_s=15)
        chunks = list(site.api.execute(job, 0, ["yes"]))
        assert "16 MiB" in chunks[-1].problem
        assert sum(len(chunk.data) for chunk in chunks) <= 17 << 20
        site.clear()


@pytest.mark.production
def test_a_full_queue_refuses_a_sweep_without_making_its_members(tmp_path):
    smaller = "import functools, gangline.framework.server as s\n"
    smaller += "s.ServerSettings = functools.partial(s.ServerSettings, max_queue=100)"
    with TunedSite(tmp_path, smaller).serve("--cpu-devices", 1) as site:
        cap(site.server.pid, memory_mib=128, cpu_s=3)
        for _ in range(20):
            with pytest.raises(GanglineError, match="100"):
                site.submit(["echo", "{n}"], sweep={"n": list(range(10_000))})
