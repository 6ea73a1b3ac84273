import pytest

from gangline.errors import InvalidRequestError
from gangline.spec.jobfile import read_job
from gangline.spec.model import parse_spec
from gangline.units import format_seconds, parse_bytes, parse_seconds

JOB = "name: café\ncommand: python train.py --tag 'a b'\ngpus: 2\nmemory_per_rank: 16G\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **flags):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_job(path, flags)

    return read


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(read, encoding, newline):
    assert read(JOB.replace("\n", newline).encode(encoding)) == {
        "name": "café",
        "command": ["python", "train.py", "--tag", "a b"],
        "gpus": 2,
        "memory_per_rank": "16G",
    }


def test_text_pasted_from_a_page(read):
    job = read("command:\xa0echo\nname: 👩‍🔬\xa0run\nenv:\n\xa0\xa0A:\xa01")
    assert job == {"command": ["echo"], "name": "👩‍🔬\xa0run", "env": {"A": "1"}}


def test_values_stay_as_typed(read):
    job = read("command: [sleep, 010, no]\nenv: {A: yes, B: 010, C: 1.10, D: 1:30:00, E: null}")
    assert job["command"] == ["sleep", "010", "no"]
    assert list(job["env"].values()) == ["yes", "010", "1.10", "1:30:00", "null"]


def test_flags_override_the_file_and_variables_merge(read):
    job = read(JOB + "per-host: yes\nhosts:\nenv: {A: 1, B: 2}", gpus=4, env={"B": "3"})
    assert (job["gpus"], job["per_host"], job["env"]) == (4, True, {"A": "1", "B": "3"})


def test_anchors_and_merges_work(read):
    assert read("command: [&a x, *a]\nenv: {<<: {A: 1, B: 2}, B: *a}")["env"] == {
        "A": "1",
        "B": "x",
    }


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (JOB + "gpu_per_rank: 1", "line 5: gpu_per_rank: .* did you mean gpus_per_rank"),
        ("comand: a", "line 1: comand: .* did you mean command"),
        (JOB + "gpus: 4", "line 5: gpus is given twice"),
        (JOB + "hosts: many", "line 5: hosts: must be a valid integer"),
        (JOB + "env:\n\tA: 1", "line 6: YAML allows no tab"),
        ("command: a | b", "needs a shell"),
        ("command: |\n  cd x\n  make", "needs a shell"),
        ("command: echo 'open", "no closing quotation"),
        ("- a", "must hold `key: value` lines"),
        ("", "must hold `key: value` lines"),
        ("gpus: 1", "has no command"),
        (JOB.encode("latin-1"), "not UTF-8 or UTF-16"),
        ("a: &a [*a]", "refers to nothing"),
        ("a: " + "[" * 5000, "nested deeper"),
        ("#" * (2 << 20), "limit of 1 MiB"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "expands past the limit",
        ),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, words):
    with pytest.raises(InvalidRequestError, match=words):
        read(content)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"gpus": 3, "gpus_per_rank": 2}, "3 GPUs cannot be split into ranks of 2"),
        ({"gpus": 2, "hosts": 3}, "2 ranks cannot be spread over 3 hosts"),
        ({"gpus": -1}, "gpus"),
        ({"gpus": True}, "gpus"),
        ({"gpus": 10**9}, "16384"),
        ({"memory_per_rank": 16}, "write it with a unit"),
        ({"env": {"RANK": "1"}}, "env RANK: is set by Gangline"),
        ({"name": "a\x1b[2J"}, "control character"),
        ({"command": ["a\0"]}, "NUL"),
    ],
)
def test_a_bad_job_is_refused_with_its_cause(fields, words):
    with pytest.raises(InvalidRequestError, match=words):
        parse_spec({"command": ["true"], **fields})


@pytest.mark.parametrize("text", ["16G", "16 GiB", "16gb", "16Gi", "16384M", " 16.0 G "])
def test_sizes(text):
    assert parse_bytes(text) == 16 << 30


@pytest.mark.parametrize("text", ["90m", "1:30:00", "1h30m", "1.5 hours", "5400s", "0-01:30:00"])
def test_durations(text):
    assert format_seconds(parse_seconds(text)) == "1h30m"


@pytest.mark.parametrize("text", ["90", "1:30", "-5m", "", "5ms"])
def test_an_ambiguous_duration_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_seconds(text)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"sweep": {"rl": "1,2"}}, "has no {rl}"),
        ({"sweep": {"lr": "1,"}}, "empty value"),
        ({"sweep": {"a b": "1"}}, "not a name"),
        ({"sweep": {"lr": list(range(10_001))}}, "limit of 10000"),
        ({"sweep": {"lr": ["x" * 40_000]}}, "limit of 64 KiB"),
        ({"max_parallel": 2}, "goes with a sweep"),
        ({"upload": ""}, "upload"),
        ({"upload": "/a", "directory": "/b"}, "excludes directory"),
    ],
)
def test_a_bad_sweep_or_upload_is_refused(fields, words):
    with pytest.raises(InvalidRequestError) as caught:
        parse_spec({"command": ["echo", "{lr}{lr}"], **fields})
    assert words in str(caught.value)
