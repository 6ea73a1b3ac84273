"""Usage: python -m fuzz SECONDS [TARGET...]. Corpora and failing inputs stay in build/fuzz."""

import subprocess
import sys
from pathlib import Path

from fuzz import api
from fuzz.targets import TARGETS

seconds, *names = sys.argv[1:]
known = [*TARGETS, "api"]
if unknown := set(names) - set(known):
    sys.exit(f"there is no target {unknown.pop()}; choose from {', '.join(known)}")
failed = []
for name in names or known:
    print(f"Fuzzing {name} for {seconds} s", flush=True)
    folder = Path("build/fuzz", name).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    parser = [sys.executable, "-m", "fuzz.parser", name, folder, seconds]
    if api.fuzz(folder, seconds) if name == "api" else subprocess.call(parser):
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
