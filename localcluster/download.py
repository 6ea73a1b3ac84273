"""Fetch one pinned file from the user's package index.

setup.py runs this file before the package exists, so it must not import from Gangline.
"""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from pypi_simple import PYPI_SIMPLE_ENDPOINT, NoSuchProjectError, PyPISimple

Progress = Callable[[int, int | None], None]
"""Called with the bytes received so far, and the total where it is known."""


def download(project: str, target: Path, sha256: str, progress: Progress | None = None) -> None:
    """Download the project's file named `target.name` to `target`. Raises OSError."""
    with PyPISimple(os.environ.get("PIP_INDEX_URL") or PYPI_SIMPLE_ENDPOINT) as index:
        try:
            files = index.get_project_page(project, timeout=60).packages
        except NoSuchProjectError:
            files = []
        url = next((file.url for file in files if file.filename == target.name), None)
        if url is None:
            raise OSError(f"the package index does not have {target.name}; check PIP_INDEX_URL")
        digest = hashlib.sha256()
        with index.s.get(url, stream=True, timeout=60) as response, target.open("wb") as out:
            response.raise_for_status()
            total = int(response.headers.get("Content-Length", 0)) or None
            for block in response.iter_content(1 << 18):
                digest.update(block)
                out.write(block)
                if progress:
                    progress(out.tell(), total)
    if digest.hexdigest() != sha256:
        raise OSError(f"{target.name} does not have the pinned SHA-256 digest")
