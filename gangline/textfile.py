"""Read a text file that a spreadsheet or a Windows editor may have saved."""

import json
from pathlib import Path

from bs4.dammit import UnicodeDammit


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252. Raises OSError."""
    raw = path.read_bytes()
    return UnicodeDammit(raw, [json.detect_encoding(raw), "windows-1252"]).unicode_markup or ""
