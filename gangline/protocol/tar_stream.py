"""Read a gzipped tar from an untrusted source, in one pass and in constant memory.

`tarfile` parses the fixed headers here, but not the archive. It would read an extended header of
any size, follow a chain of them by recursion, take quadratic time over their records, and treat a
damaged header as the end.
"""

import os
import re
import sys
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO

_BLOCK_BYTES, _READ_BYTES = tarfile.BLOCKSIZE, 1 << 16
_MAX_PADDING_BYTES = 1 << 20
_MAX_HEADERS_IN_A_ROW, _MAX_HEADER_BYTES, _MAX_ALL_HEADERS_BYTES = 3, 64 << 10, 32 << 20
_GNU_FIELDS = {tarfile.GNUTYPE_LONGNAME: b"path", tarfile.GNUTYPE_LONGLINK: b"linkpath"}
_EXTENDED = (*_GNU_FIELDS, tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE, tarfile.XGLTYPE)
_RECORD_START = re.compile(rb"(\d{1,6}) ([^=\n]+)=")


class TarStream:
    """Every method raises ValueError if the archive is damaged or its headers are too large."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._packed, self._inflater = packed, zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
        self._header_bytes = self._unread_bytes = 0

    def entries(self) -> Iterator[tarfile.TarInfo]:
        while entry := self._next_entry():
            size = self._unread_bytes = entry.size if entry.isreg() else 0
            yield entry
            for _ in self.content():
                pass
            self._read(-size % _BLOCK_BYTES)
        # Reading to the end makes zlib verify the checksum.
        if len(self._read_up_to(_MAX_PADDING_BYTES)) == _MAX_PADDING_BYTES:
            raise ValueError("it has 1 MiB or more of data after its end")

    def content(self) -> Iterator[bytes]:
        """The content of the entry that `entries` has just yielded."""
        while size := min(self._unread_bytes, _READ_BYTES):
            self._unread_bytes -= size
            yield self._read(size)

    def _next_entry(self) -> tarfile.TarInfo | None:
        fields: dict[bytes, bytes] = {}
        for _ in range(_MAX_HEADERS_IN_A_ROW + 1):
            if (block := self._read(_BLOCK_BYTES)) == bytes(_BLOCK_BYTES):
                return None
            try:
                entry = tarfile.TarInfo.frombuf(
                    block, sys.getfilesystemencoding(), "surrogateescape"
                )
            except tarfile.HeaderError as error:
                raise _damaged(error) from None
            if entry.size < 0:
                raise _damaged("a size is damaged")
            if entry.type not in _EXTENDED:
                return _with_fields(entry, fields)
            self._header_bytes += entry.size
            if entry.size > _MAX_HEADER_BYTES or self._header_bytes > _MAX_ALL_HEADERS_BYTES:
                break
            data = self._read(entry.size + -entry.size % _BLOCK_BYTES)[: entry.size]
            if entry.type in _GNU_FIELDS:
                fields[_GNU_FIELDS[entry.type]] = data.partition(b"\0")[0]
            elif entry.type != tarfile.XGLTYPE:  # A global one has comments, such as git's commit.
                fields.update(_pax_records(data))
        raise ValueError(
            "its extended headers are over the limit of 3 for a file, 64 KiB each and 32 MiB in all"
        )

    def _read(self, size: int) -> bytes:
        if len(data := self._read_up_to(size)) < size:
            raise _damaged("it ends too soon")
        return data

    def _read_up_to(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._packed.read(_READ_BYTES // 8)
            try:
                more = self._inflater.decompress(packed, size - len(data))
            except zlib.error as error:
                raise _damaged(error) from None
            if not (packed or more):
                raise _damaged("it ends too soon")
            data += more
        return bytes(data)


def _pax_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each record is `LENGTH KEY=VALUE` and a newline, and its length counts all of that."""
    at = 0
    while at < len(data):
        start = _RECORD_START.match(data, at)
        if not start or not start.end() < (end := at + int(start[1])) <= len(data):
            raise _damaged("an extended header is damaged")
        yield start[2], data[start.end() : end - 1]
        at = end


def _with_fields(entry: tarfile.TarInfo, fields: dict[bytes, bytes]) -> tarfile.TarInfo:
    if entry.type == tarfile.GNUTYPE_SPARSE or any(k.startswith(b"GNU.sparse.") for k in fields):
        raise ValueError("it has a sparse file; pack it without --sparse")
    entry.name = os.fsdecode(fields.get(b"path", entry.name))
    entry.linkname = os.fsdecode(fields.get(b"linkpath", entry.linkname))
    try:
        entry.size = int(fields.get(b"size", entry.size))
        entry.mtime = float(fields.get(b"mtime", entry.mtime))
    except ValueError:
        raise _damaged("a size or a time is damaged") from None
    if entry.size < 0 or not abs(entry.mtime) < 2**62:
        raise _damaged("a size or a time is damaged")
    return entry


def _damaged(cause: object) -> ValueError:
    return ValueError(f"it is not a whole gzipped tar ({cause})")
