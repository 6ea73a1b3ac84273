"""promised.txt lists all that programs and stores depend on, and it only grows."""

import subprocess
import sys
from pathlib import Path

import pytest

from compatibility.promised import LIST, as_text

ROOT = Path(__file__).parents[2]
SCRIPT = LIST.with_suffix(".py")
LISTED = set(LIST.read_text().splitlines())


@pytest.fixture(scope="module")
def offered():
    return set(subprocess.check_output([sys.executable, "-P", SCRIPT], text=True).splitlines())


def git(repository, *arguments):
    return subprocess.check_output(["git", "-C", repository, *arguments], text=True)


def removed_lines(path):
    """Lines that some commit had in a file of this name, and that the file lacks now."""
    whole_history = ["--full-history", "-m", "--no-renames", "--no-color", "--no-ext-diff"]
    patches = git(path.parent, "log", "-p", "--format=", *whole_history, "--", f":/*{path.name}")
    added = {line[1:] for line in patches.splitlines() if line[:1] == "+" and line[:4] != "+++ "}
    return added - set(path.read_text().splitlines())


def test_nothing_on_the_list_is_gone(offered):
    if gone := LISTED - offered:
        pytest.fail(
            f"Programs or stores depend on these entries of {LIST.name}, and Gangline no longer "
            f"has them. Bring them back; a new name can stand beside the old.\n{as_text(gone)}",
            pytrace=False,
        )


def test_everything_new_is_on_the_list(offered):
    if new := offered - LISTED:
        pytest.fail(
            f"{LIST.name} lacks these entries. If they are to stay for good, add them with "
            f"`.venv/bin/python {SCRIPT.relative_to(ROOT)} --add`.\n{as_text(new)}",
            pytrace=False,
        )


def test_the_list_is_sorted_and_has_each_entry_once():
    assert LIST.read_text().splitlines() == sorted(LISTED)


def test_no_line_was_removed_from_the_list():
    shallow = git(ROOT, "rev-parse", "--is-shallow-repository").strip()
    assert shallow == "false", "this test needs the whole history; run `git fetch --unshallow`"
    if removed := removed_lines(LIST):
        pytest.fail(
            f"{LIST.name} may only grow. Put these lines back.\n{as_text(removed)}", pytrace=False
        )


def test_a_removed_line_is_found_before_and_after_its_commit_and_after_a_move(tmp_path):
    def commit():
        git(tmp_path, "add", ".")
        author = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
        git(tmp_path, *author, "commit", "--no-gpg-sign", "-m", "Change the list")

    git(tmp_path, "init", "--quiet")
    path = tmp_path / LIST.name
    path.write_text("a\nb\n")
    commit()
    path.write_text("a\nb\nc\n")
    assert removed_lines(path) == set()
    path.write_text("a\nc\n")
    assert removed_lines(path) == {"b"}
    commit()
    assert removed_lines(path) == {"b"}
    (tmp_path / "folder").mkdir()
    path = path.rename(tmp_path / "folder" / LIST.name)
    commit()
    assert removed_lines(path) == {"b"}
