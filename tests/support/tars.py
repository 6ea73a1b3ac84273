"""Build archives block by block, including ones that no tar program would write."""

import tarfile
import zlib

END = bytes(1024)
_MIB = 1 << 20


def header(name="a", kind=tarfile.REGTYPE, size=0, link="", form=tarfile.GNU_FORMAT):
    entry = tarfile.TarInfo(name)
    entry.type, entry.size, entry.linkname = kind, size, link
    return entry.tobuf(form)


def member(data, name="a", kind=tarfile.REGTYPE):
    return header(name, kind, len(data)) + data + bytes(-len(data) % 512)


def pax(**fields):
    """An extended header, which applies to the member after it."""
    entry = tarfile.TarInfo("a")
    entry.pax_headers = fields
    return entry.tobuf(tarfile.PAX_FORMAT)[:-512]


def gzipped(*parts):
    """A part is bytes, or a number of MiB of zeros, which are compressed only once."""
    packer = zlib.compressobj(6, wbits=-zlib.MAX_WBITS)
    packed, checksum, size = [b"\x1f\x8b\x08" + bytes(7)], 0, 0
    for part in parts:
        data, times = (bytes(_MIB), part) if isinstance(part, int) else (part, 1)
        packed += [packer.compress(data) + packer.flush(zlib.Z_FULL_FLUSH)] * times
        for _ in range(times):
            checksum, size = zlib.crc32(data, checksum), size + len(data)
    trailer = checksum.to_bytes(4, "little") + (size % 2**32).to_bytes(4, "little")
    return b"".join([*packed, packer.flush(), trailer])
