"""Patch Apache's build of libmesos so that it loads without Ubuntu 16.04's shared libraries."""

import struct
from typing import NamedTuple

# libmesos links these for TLS, the fetcher and log diffs, none of which a local cluster uses.
_UNUSED_LIBRARIES = (b"libsvn", b"libapr", b"libssl", b"libcrypto", b"libcurl")

_SHT_DYNAMIC, _SHT_DYNSYM, _SHT_GNU_VERNEED, _SHT_GNU_VERSYM = 6, 11, 0x6FFFFFFE, 0x6FFFFFFF
_DT_NEEDED, _VER_FLG_WEAK, _VER_NDX_GLOBAL, _STB_WEAK = 1, 2, 1, 2
_SYMBOL_BYTES = 24


class _Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int


def detach_unused_libraries(elf: bytearray) -> None:
    """Point each unused dependency at libm, and let undefined symbols stay unresolved."""
    sections = _sections(elf)
    by_kind = {section.kind: section for section in sections}
    dynamic = by_kind[_SHT_DYNAMIC]
    strings = sections[dynamic.link].offset
    libm = elf.index(b"libm.so.6\0", strings) - strings

    for entry in range(dynamic.offset, dynamic.offset + dynamic.size, 16):
        tag, name = struct.unpack_from("<QQ", elf, entry)
        if tag == _DT_NEEDED and elf.startswith(_UNUSED_LIBRARIES, strings + name):
            struct.pack_into("<Q", elf, entry + 8, libm)

    dropped_versions = set()
    need, step = by_kind[_SHT_GNU_VERNEED].offset, 1
    while step:
        _, count, name, first, step = struct.unpack_from("<HHIII", elf, need)
        if elf.startswith(_UNUSED_LIBRARIES, strings + name):
            struct.pack_into("<I", elf, need + 4, libm)
            for version in range(need + first, need + first + 16 * count, 16):
                struct.pack_into("<H", elf, version + 4, _VER_FLG_WEAK)
                dropped_versions.add(_half_word(elf, version + 6))
        need += step

    symbols = by_kind[_SHT_DYNSYM]
    for index in range(1, symbols.size // _SYMBOL_BYTES):
        symbol = symbols.offset + _SYMBOL_BYTES * index
        version = by_kind[_SHT_GNU_VERSYM].offset + 2 * index
        if _half_word(elf, symbol + 6) == 0:  # in no section, so undefined
            elf[symbol + 4] = _STB_WEAK << 4 | elf[symbol + 4] & 0x0F
            if _half_word(elf, version) in dropped_versions:
                struct.pack_into("<H", elf, version, _VER_NDX_GLOBAL)


def _sections(elf: bytearray) -> list[_Section]:
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    size, count = struct.unpack_from("<HH", elf, 0x3A)
    headers = range(table, table + size * count, size)
    return [_Section(*struct.unpack_from("<4xI16xQQI", elf, header)) for header in headers]


def _half_word(elf: bytearray, offset: int) -> int:
    return int.from_bytes(elf[offset : offset + 2], "little")
