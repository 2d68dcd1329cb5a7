"""Reading instruction and event data from front to back."""

import struct
from typing import Any

from solders.pubkey import Pubkey

from cranker.curta.errors import DecodeError


class Cursor:
    def __init__(self, data: bytes, what: str) -> None:
        self._data = data
        self._what = what
        self._at = 0

    @property
    def remaining(self) -> int:
        return len(self._data) - self._at

    def take(self, length: int) -> bytes:
        if length > self.remaining:
            raise DecodeError(f"{self._what} is cut short at {len(self._data)} bytes")
        self._at += length
        return bytes(self._data[self._at - length : self._at])

    def numbers(self, layout: str) -> tuple[Any, ...]:
        """Little-endian values, in the notation of `struct`."""
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def number(self, layout: str) -> int:
        return int(self.numbers(layout)[0])

    def address(self) -> Pubkey:
        return Pubkey(self.take(32))

    def text(self, length_layout: str) -> str:
        """UTF-8 behind its length."""
        try:
            return self.take(self.number(length_layout)).decode()
        except UnicodeDecodeError:
            raise DecodeError(f"{self._what} holds text that is not UTF-8") from None

    def finish(self) -> None:
        if self.remaining:
            raise DecodeError(f"{self._what} has {self.remaining} bytes too many")
