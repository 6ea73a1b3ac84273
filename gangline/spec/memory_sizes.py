"""The memory that a card is sold with, which is more than its driver reports."""

import math

_GIB = 1 << 30
_GDDR_GIB = (4, 5, 6, 8, 10, 11, 12, 16, 20, 24, 32, 48)
_HBM_GIB = (40, 64, 80, 94, 96, 128, 141, 144, 180, 192, 256, 288)
# ECC takes a sixteenth of GDDR memory, and firmware a little more: a 24 GB A10 has 22,731 MiB. An
# 11 GB card is 8.3% short of 12 GB, so this share cannot be larger.
_MAX_RESERVED = 0.08
_MAX_RESERVED_IF_UNLISTED = 0.01


def size_as_sold(reported: int) -> int:
    """In bytes, such as 80 GiB for the 81,559 MiB of an H100."""
    for gib in sorted(_GDDR_GIB + _HBM_GIB):
        if 1 - _MAX_RESERVED <= reported / (gib * _GIB) <= 1:
            return gib * _GIB
    whole = math.ceil(reported / _GIB) * _GIB
    return whole if reported >= whole * (1 - _MAX_RESERVED_IF_UNLISTED) else reported
