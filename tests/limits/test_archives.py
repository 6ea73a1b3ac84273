"""The server's check and the executor's unpacking refuse a hostile archive cheaply."""

import io
import os
import subprocess
import tarfile

import pytest

from gangline.protocol import archive
from support.caps import outcome
from support.tars import END, gzipped, header, member, pax

HUGE = 700 << 20
HOSTILE = {
    "30,000 parts": (lambda: [header("a/" * 30_000 + "a"), END], "path is longer"),
    "deep": (lambda: [header("a/" * 1500 + "a"), END], "limit of 100 folders"),
    "long name": (lambda: [header("a" * 256), END], "path is longer"),
    "long link": (lambda: [header(kind=tarfile.SYMTYPE, link="a" * 5000), END], "link's target"),
    "empty link": (lambda: [header(kind=tarfile.SYMTYPE), END], "link's target"),
    "NUL": (lambda: [pax(path="a\0b"), header(), END], "NUL"),
    **{
        f"huge {name}": (
            lambda kind=kind: [header(kind=kind, size=HUGE), 700, header(), END],
            "headers are over",
        )
        for name, kind in {
            "PAX header": tarfile.XHDTYPE,
            "global header": tarfile.XGLTYPE,
            "GNU name": tarfile.GNUTYPE_LONGNAME,
            "GNU link": tarfile.GNUTYPE_LONGLINK,
        }.items()
    },
    "chain": (lambda: [pax(comment="a") * 5000, header(), END], "headers are over"),
    "many headers": (
        lambda: [(pax(comment="a" * 60_000) + header(kind=tarfile.DIRTYPE)) * 600, END],
        "headers are over",
    ),
    "digits": (lambda: [member(b"1" * 60_000, kind=tarfile.XHDTYPE), header(), END], "damaged"),
    "overlapping records": (
        lambda: [member(b"2 " * 30_000 + b"=", kind=tarfile.XHDTYPE), header(), END],
        "damaged",
    ),
    "GNU sparse": (lambda: [header(kind=tarfile.GNUTYPE_SPARSE), END], "sparse"),
    "PAX sparse": (
        lambda: [pax(**{"GNU.sparse.major": "1", "GNU.sparse.minor": "0"}), member(b"9" * 9), END],
        "sparse",
    ),
    "negative size": (lambda: [header(), header("b", size=-512), END], "damaged"),
    "no time": (lambda: [pax(mtime="nan"), header(), END], "damaged"),
    "too large": (lambda: [header(size=(1 << 30) + 1), 1], "1 GiB unpacked"),
    "trailing data": (lambda: [header(), END, 700], "after its end"),
    "cut short": (lambda: [header(), header("b")[:100]], "not a whole"),
    "damaged header": (lambda: [header(), b"x" * 512, header("b"), END], "not a whole"),
    "file over folder": (lambda: [header("a/b"), header("a"), END], "twice"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_archive_is_refused(tmp_path, name):
    parts, words = HOSTILE[name]
    packed = gzipped(*parts())
    for step in (archive.check, lambda file: archive.unpack(file, tmp_path)):
        said = outcome(lambda step=step: step(io.BytesIO(packed)))
        assert said.startswith("ValueError"), said
        assert words in said


def test_folders_that_only_paths_name_count_as_files():
    packed = gzipped(*(header(f"{n}/" + "a/" * 98 + "a") for n in range(1100)), END)
    assert "100,000 files" in outcome(lambda: archive.check(io.BytesIO(packed)))


@pytest.mark.production
@pytest.mark.parametrize(("count", "words"), [(100_000, "accepted"), (100_001, "100,000 files")])
def test_the_most_files(count, words):
    packed = gzipped(b"".join(header(f"{n:099}") for n in range(count)), END)
    assert words in outcome(lambda: archive.check(io.BytesIO(packed)), cpu_s=30)


def test_a_wrong_checksum_is_refused():
    packed = gzipped(header(), END)
    with pytest.raises(ValueError, match="not a whole"):
        archive.check(io.BytesIO(packed[:-8] + bytes(8)))


@pytest.mark.parametrize("form", ["gnu", "oldgnu", "posix", "ustar"])
def test_what_tar_writes_is_unpacked(tmp_path, form):
    source, name = tmp_path / "source", f"{'d' * 90}/{'é' * 45}"
    target = "t" * (90 if form == "ustar" else 300)
    (source / name).parent.mkdir(parents=True)
    (source / name).write_bytes(data := os.urandom(3_000_001))
    os.utime(source / name, (1234, 1234))
    (source / "link").symlink_to(target)
    packed = subprocess.check_output(["tar", "-cz", f"--format={form}", "-C", source, "."])
    padding = bytes(5000)  # as BSD's tar adds when it writes to a pipe
    (copy,) = archive.unpack(io.BytesIO(packed + padding), tmp_path / "copy")
    assert (copy, copy.stat().st_mtime) == (tmp_path / "copy" / name, 1234)
    assert copy.read_bytes() == data
    assert os.readlink(tmp_path / "copy/link") == target
