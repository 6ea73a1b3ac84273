"""Usage: python -m fuzz.parser TARGET FOLDER SECONDS. It is a process, since libFuzzer exits."""

import logging
import os
import shutil
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gangline", "shlex", "tarfile", "yaml"]):
    from fuzz.targets import TARGETS

logging.disable(logging.WARNING)
name, folder, seconds = sys.argv[1:]
target, seeds = TARGETS[name]
corpus, scratch = Path(folder, "corpus"), Path(folder, "scratch")
scratch.mkdir(exist_ok=True)
corpus.mkdir(exist_ok=True)
for number, seed in enumerate(seeds):
    (corpus / f"seed-{number}").write_bytes(seed)


def run(data):
    if os.listdir(scratch):
        shutil.rmtree(scratch)
        scratch.mkdir()
    target(data, scratch)


limits = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=8192", f"-max_total_time={seconds}"]
output = ["-verbosity=0", "-print_funcs=0", "-print_final_stats=1", f"-artifact_prefix={folder}/"]
atheris.Setup([sys.argv[0], *limits, *output, str(corpus)], run)
atheris.Fuzz()
