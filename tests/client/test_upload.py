import io
import os
import random
import subprocess
import tarfile

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gangline.client.pack import pack
from gangline.errors import InvalidRequestError
from gangline.protocol import archive


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def packed_files(folder):
    with tarfile.open(fileobj=io.BytesIO(pack(folder))) as tar:
        return sorted(entry.name for entry in tar if not entry.isdir())


@pytest.mark.parametrize("part", ["", "src"])
def test_an_upload_leaves_out_what_git_ignores(tmp_path, part):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    names = """
        a.py a.log top src/top src/b.log src/keep.log src/data/x src/data/keep.log src/deep/c.tmp
        src/deep/keep.log src/local src/é.py docs/a/b/x.pdf docs/a/b/x.md out/x out/wanted #hash
    """
    make(tmp_path, dict.fromkeys(names.split(), ""))
    rules = {
        ".gitignore": "# note\n*.log\n/top\ndata/\ndocs/**/*.pdf\nout/*\n!out/wanted\n\\#hash\n",
        "src/.gitignore": "!keep.log\ndeep/*.tmp\n",
        ".git/info/exclude": "local\n",
    }
    make(tmp_path, rules)
    git = ["git", "ls-files", "-z", "--others", "--exclude-standard"]
    listed = subprocess.check_output(git, cwd=tmp_path / part, text=True)
    assert packed_files(tmp_path / part) == sorted(listed.split("\0")[:-1])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    make(folder, dict.fromkeys(["a.py", "b", "d/a.py", "d/b", "d/d/a.py", "d/d/.b", "s/d"], ""))
    return folder


WORDS = st.sampled_from(["*", "**", "d", "b", "*.py", "?.py", "[[:alpha:]].py", "[!a]*", "[z-a]"])
PATTERNS = st.tuples(
    st.sampled_from(["", "!", "/", "!/"]),
    st.lists(WORDS, min_size=1, max_size=3).map("/".join),
    st.sampled_from(["", "/", " "]),
).map("".join)


@settings(max_examples=300)
@given(st.lists(PATTERNS, max_size=4))
@example(["*", "!*/", "!*.py"])
@example(["d/**", "!d/b", "!", "b\\"])
def test_any_patterns_mean_what_they_do_to_git(repository, patterns):
    make(repository, {".gitignore": "\n".join([*patterns, "!.gitignore"])})
    git = ["git", "ls-files", "--others", "--exclude-standard"]
    listed = subprocess.check_output(git, cwd=repository, text=True).split()
    assert packed_files(repository) == sorted(listed), patterns


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_gitignore_as_windows_saves_it(tmp_path, encoding):
    make(tmp_path, {".gitignore": "clé\r\n.*\r\n".encode(encoding), "clé": "", "a": ""})
    assert packed_files(tmp_path) == ["a"]


def test_modes_links_and_odd_names_survive(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    make(source, {"bin/go": "x", "caf\udce9": "y"})
    (source / "bin/go").chmod(0o4755)
    (source / "data").symlink_to("/datasets")
    (source / "empty").mkdir()
    os.link(source / "bin/go", source / "twin")
    os.mkfifo(source / "pipe")
    archive.unpack(io.BytesIO(pack(source)), copy)
    assert sorted(os.listdir(copy)) == ["bin", "caf\udce9", "data", "empty", "twin"]
    assert (copy / "bin/go").stat().st_mode & 0o7777 == 0o755
    assert (os.readlink(copy / "data"), (copy / "twin").read_text()) == ("/datasets", "x")


def test_a_folder_over_the_limit_names_its_largest_parts(tmp_path, monkeypatch):
    make(tmp_path, {"a.py": "", "ckpt/1": random.Random(0).randbytes(1 << 20)})
    monkeypatch.setattr(archive, "MAX_BYTES", 1 << 19)
    with pytest.raises(InvalidRequestError, match=r"largest parts are ckpt \(1 MiB\)"):
        pack(tmp_path)
    os.truncate(tmp_path / "a.py", 2 << 30)
    with pytest.raises(InvalidRequestError, match=r"a\.py \(2 GiB\)"):
        pack(tmp_path)


def test_a_folder_that_is_missing_or_empty(tmp_path):
    with pytest.raises(InvalidRequestError, match="No such file"):
        pack(tmp_path / "nothing")
    with pytest.raises(InvalidRequestError, match="is empty"):
        pack(tmp_path)


@pytest.mark.parametrize(
    "entries",
    [
        [("../out", tarfile.REGTYPE)],
        [("{outside}/out", tarfile.REGTYPE)],
        [("link", tarfile.SYMTYPE), ("link/out", tarfile.REGTYPE)],
        [("link", tarfile.SYMTYPE), ("./link//out", tarfile.SYMTYPE)],
        [("link", tarfile.SYMTYPE), ("link", tarfile.REGTYPE)],
        [("hard", tarfile.LNKTYPE)],
        [("device", tarfile.CHRTYPE)],
    ],
)
def test_nothing_unpacks_outside_its_folder(tmp_path, entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, kind in entries:
            entry = tarfile.TarInfo(name.format(outside=tmp_path))
            entry.type, entry.linkname = kind, str(tmp_path)
            tar.addfile(entry)
    (tmp_path / "inside").mkdir()
    for step in (archive.check, lambda file: archive.unpack(file, tmp_path / "inside")):
        with pytest.raises(ValueError, match=r"outside the folder|is not a file"):
            step(io.BytesIO(packed.getvalue()))
    assert os.listdir(tmp_path) == ["inside"]
