"""Each target gives bytes to a parser, and raises unless they are parsed or properly refused."""

import contextlib
import gzip
import io
import math
import os
import re
import subprocess
import tarfile

from gangline import units
from gangline.client.pack import pack
from gangline.errors import InvalidRequestError
from gangline.protocol import archive, codec
from gangline.protocol import executor_messages as messages
from gangline.spec import jobfile, model, requirements
from support.tars import END, header, member, pax


def archives(data, folder):
    """What the server accepts, an executor unpacks, and only inside its folder."""
    with contextlib.suppress(ValueError):
        archive.check(io.BytesIO(data))
    packed = gzip.compress(_with_checksums(data) + END, 1)
    try:
        archive.check(io.BytesIO(packed))
    except ValueError:
        return
    for path in archive.unpack(io.BytesIO(packed), inside := folder / "a/b/c"):
        assert path.resolve().is_relative_to(inside.resolve())


def _with_checksums(tar):
    """Mend the headers' checksums, or nearly every change to a header would just be refused."""
    tar = bytearray(tar + bytes(-len(tar) % 512))
    for at in range(0, len(tar), 512):
        if tar[at + 257 : at + 262] == b"ustar":
            tar[at + 148 : at + 156] = b" " * 8
            tar[at + 148 : at + 156] = b"%06o\0 " % sum(tar[at : at + 512])
    return bytes(tar)


def job_files(data, folder):
    """What a client accepts, the server accepts too."""
    (path := folder / "job.yaml").write_bytes(data)
    for flags in ({}, {"env": {"A": "1"}, "after": ["1"], "require": ["memory>1G"]}):
        try:
            fields = jobfile.read_job(path, flags)
        except InvalidRequestError:
            continue
        spec = model.parse_spec(codec.decode(codec.encode(fields), dict))
        assert spec.model_dump(exclude_unset=True) == fields


_FACTS = {"memory": 1 << 34, "local_memory": 1 << 16, "compute_units": 80}


def conditions(data, folder):
    """A requirement that parses can be put to any device."""
    try:
        requirement = requirements.parse_requirement(os.fsdecode(data))
    except ValueError:
        return
    key = requirement.key
    is_version = key.endswith(("_version", "_capability")) and not key.startswith("attr.")
    facts = [(8, 0, 0)] if is_version else [_FACTS[key]] if key in _FACTS else ["a100", "12"]
    assert requirement.holds(facts) in (True, False)
    assert requirement.holds([]) == requirement.negated


def sizes_and_durations(data, folder):
    for parse, show in (
        (units.parse_bytes, units.format_bytes),
        (units.parse_seconds, units.format_seconds),
    ):
        try:
            amount = parse(os.fsdecode(data))
        except ValueError:
            continue
        assert 0 <= amount < math.inf
        if 1 <= amount <= 1 << 50:
            assert abs(parse(show(amount)) - amount) <= max(0.5, amount / 20)


_FILES = ["a.py", "b", "A", "d/a.py", "d/b", "d/d/.b", "s/d", "a b", "[a]", "#", "!", "-", "a" * 60]


def gitignores(data, folder):
    """An upload has the files that git lists. Unlike git, we also read Windows's encodings."""
    for name in (*_FILES, ".git/refs/none", ".git/objects/none"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / ".git/HEAD").write_text("ref: refs/heads/main\n")
    (folder / ".gitignore").write_bytes(data + b"\n!.gitignore\n")
    with tarfile.open(fileobj=io.BytesIO(pack(folder))) as tar:
        ours = sorted(entry.name for entry in tar if entry.isreg())
    # Some releases of git read the ** of a**/b as any folders, against their own manual.
    if data.isascii() and not re.search(rb"\0|[^/\n!*]\*\*|.!\*\*", data):
        git = ["git", "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
        assert ours == sorted(subprocess.check_output(git, cwd=folder, text=True).split("\0")[:-1])


def executor_messages(data, folder):
    """A message is refused with ValueError, or can be sent on unchanged."""
    for decode in (
        messages.decode_task,
        messages.decode_for_executor,
        messages.decode_for_scheduler,
    ):
        try:
            message = decode(data)
        except ValueError:
            continue
        if message is not None:
            assert codec.encode(decode(codec.encode(message))) == codec.encode(message)


_LAUNCH = messages.Launch(
    task_id="t",
    job_id=1,
    attempt=1,
    command=("true", "\udcff"),
    env={"A": "1"},
    ranks_by_host=(1, 2),
    host_index=1,
    address="a",
    gpus=2,
    cpus=0.5,
    rendezvous=messages.Rendezvous(address="a", torch_port=1, horovod_port=2, secret="s"),
    grace_s=1,
)
_MESSAGES = [
    _LAUNCH,
    messages.Probe(task_id="t", start_check=_LAUNCH),
    messages.Piece(task_id="t", offset=0, data=b"abc"),
    messages.Fetch(task_id="t", upload_id="u", offset=0),
    messages.SetTimeLimit(task_id="t", time_limit_s=1.5),
    messages.Stacks(task_id="t", request_id="r", ranks=(messages.RankStack(rank=0),)),
    messages.Report(
        task_id="t",
        phase="failed",
        failure=messages.Failure(fault="job", message="m", at=1.5),
        inventory={"devices": [{"id": [1]}]},
        ranks=(messages.RankStatus(rank=0),),
    ),
]
_JOB_FILES = [
    b"command: python 'a b' {lr}\ngpus: 2-8\nsweep: {lr: [1, 2]}\noutput: o/{job}.{lr}\nafter: 1,2",
    b"env: &e {B: ~}\ncommand: [a]\nupload: ~/a\ninherited_env:\n  <<: *e\nrequire: model~A100",
    b'command: |\n  a \\\n  b\ntime-limit: 1h\nsignal: USR1@5m\ndirectory: "/\\x41"\nsecret: [S]',
    b"command: [a]\nhosts: 2\ngpus_per_host: 4\ncpus_per_rank: 1.5\nmemory_per_rank: 1G\nname: n",
]
TARGETS = {
    "archives": (
        archives,
        [
            header("d", tarfile.DIRTYPE) + member(b"text", "d/a"),
            header("l", tarfile.SYMTYPE, link="..") + member(b"text", "m/a"),
            pax(path="p/q", size="4", mtime="1.5") + member(b"text"),
            header("n" * 101, tarfile.SYMTYPE, link="t" * 101),
            gzip.compress(header() + END, mtime=0),
        ],
    ),
    "job-files": (job_files, _JOB_FILES),
    "requirements": (
        conditions,
        [b"memory>=40GiB", b"model!~A100|'H100'", b"attr.rack<1.5", b"cuda=12.4", b"host=a,b"],
    ),
    "units": (sizes_and_durations, [b"1.5 GiB", b"512m", b"1h30m", b"2-12:00:00", b".5 weeks"]),
    "gitignore": (
        gitignores,
        [b"*.py\n!d/*\n/b \n", b"d/**/.b\r\n\\#\n**/d/\n", b"[a-c]\n[![:alpha:]]\n?\\ b\n\\[a]"],
    ),
    "messages": (executor_messages, [codec.encode(message) for message in _MESSAGES]),
}
