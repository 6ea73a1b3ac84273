import os
import re
import subprocess
from pathlib import Path

import pytest

from support.demo import check_demo
from support.waiting import until

ROOT = Path(__file__).parents[1]
PAGES = [
    *ROOT.glob("*.md"),
    *ROOT.glob("docs/*.md"),
    *ROOT.glob("vagrant/*.md"),
    *ROOT.glob("framework/*/*.md"),
]


@pytest.mark.packaging
@pytest.mark.timeout(1200)
def test_the_readmes_commands_in_a_new_clone(tmp_path):
    clone, log = tmp_path / "clone", tmp_path / "serve.log"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    make, serve, use = re.findall(r"(?s)```sh\n(.*?)```", (clone / "README.md").read_text())
    env = os.environ | {
        "GANGLINE_HOME": str(tmp_path / "home"),
        "GANGLINE_RUNTIME_DIR": str(tmp_path / "runtime"),
        "BROWSER": "echo opened %s",
    }

    def run(script):
        return subprocess.check_output(["bash", "-ec", script], cwd=clone, env=env, text=True)

    printed = run(make.replace("make test", "make --dry-run test"))  # CI runs that one itself.
    check_demo(printed)
    assert "bin/pytest" in printed
    command = ["bash", "-ec", serve.replace("\ngangline", "\nexec gangline")]
    with (
        log.open("w") as file,
        subprocess.Popen(command, cwd=clone, env=env, stderr=file) as server,
    ):
        try:
            until(lambda: "serving at" in log.read_text())
            printed = run(use)
        finally:
            server.terminate()
    assert "[1] rank 1 has cpu-1" in printed
    assert re.search(r"echo\[lr=0\.01\] .* succeeded", printed)
    assert "opened http://127.0.0.1:7470/#ticket=" in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", ["docs/architecture.md", "framework/core/README.md"])
def test_the_files_that_the_design_names_exist(page):
    named = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", (ROOT / page).read_text())
    folders = [ROOT, ROOT / "framework", ROOT / "framework/core"]
    assert named
    assert [name for name in named if not any((f / name).exists() for f in folders)] == []
