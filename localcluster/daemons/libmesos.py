"""Call C++ in libmesos, passing each argument as one machine word. Nothing is ever freed."""

import ctypes
import os
import struct
import sys

STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
OPTIONAL_STRING = f"RK6OptionI{STRING}E"
OBJECT_BYTES = 1 << 16  # larger than any object that we construct


class Library:
    def __init__(self, path: str) -> None:
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            sys.exit(f"Cannot load Mesos: {error}")
        self._libc = ctypes.CDLL(None)
        self._libc.calloc.restype = ctypes.c_size_t

    def address(self, symbol: str) -> int:
        return ctypes.cast(self._library[symbol], ctypes.c_void_p).value or 0

    def call(self, symbol: str, *words: int) -> int:
        signature = ctypes.CFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * len(words))
        return int(signature(self.address(symbol))(*words))

    def memory(self, content: bytes = b"", size: int = OBJECT_BYTES) -> int:
        block: int = self._libc.calloc(1, max(size, len(content) + 1))
        ctypes.memmove(block, content, len(content))
        return block

    def new(self, symbol: str, *words: int) -> int:
        """Run a constructor, or a function that returns an object, on fresh memory."""
        block = self.memory()
        self.call(symbol, block, *words)
        return block

    def create(self, symbol: str, *words: int) -> int:
        """Run a factory that returns Try<T*>."""
        result = self.new(symbol, *words)
        exit_on_error(result, value_bytes=8)
        return word(result + 8)

    def string(self, text: str) -> int:
        raw = os.fsencode(text)
        return self.memory(struct.pack("4Q", self.memory(raw, 0), len(raw), len(raw), 0), 0)

    def option(self, text: str | None = None) -> int:
        """Build an Option<std::string>. Without `text`, build a None that suits any Option<T>."""
        if text is None:
            return self.memory(struct.pack("Q", 1), 256)
        return self.memory(bytes(8) + ctypes.string_at(self.string(text), 32), 0)

    def duration(self, seconds: int) -> int:
        return self.memory(struct.pack("q", seconds * 10**9), 0)


def exit_on_error(result: int, value_bytes: int) -> None:
    """Exit with the message of a Try<T> that holds an error."""
    if word(result) & 0xFFFFFFFF:
        sys.exit(text_at(result + 8 + value_bytes + 8))


def word(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def text_at(string: int) -> str:
    return os.fsdecode(ctypes.string_at(word(string), word(string + 8)))


def virtual_base(instance: int) -> int:
    return instance + ctypes.c_ssize_t.from_address(word(instance) - 24).value
