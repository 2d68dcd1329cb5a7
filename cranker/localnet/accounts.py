"""One version of one account, held so that versions share whatever did not change."""

from collections.abc import Callable
from typing import Self

from msgspec import Struct
from msgspec.structs import replace
from solders.account import Account
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM_PROGRAM

RENT_LAMPORTS_PER_BYTE = 5_080
_RENT_OVERHEAD_BYTES = 128
_PAGE_BYTES = 16_384
_ZERO_PAGE = bytes(_PAGE_BYTES)


def rent_exempt_lamports(data_bytes: int, rent_per_byte: int = RENT_LAMPORTS_PER_BYTE) -> int:
    return (data_bytes + _RENT_OVERHEAD_BYTES) * rent_per_byte


class Stored(Struct, frozen=True, eq=False):
    """Compared by identity: the same object means that nothing changed."""

    lamports: int
    owner: Pubkey = SYSTEM_PROGRAM
    executable: bool = False
    size: int = 0
    pages: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, account: Account, previous: "Stored | None" = None) -> Self:
        data = account.data
        old = previous.pages if previous and previous.size == len(data) else None
        pages = []
        for index, start in enumerate(range(0, len(data), _PAGE_BYTES)):
            likely = old[index] if old else _ZERO_PAGE
            unchanged = data.startswith(likely, start)
            pages.append(likely if unchanged else data[start : start + _PAGE_BYTES])
        return cls(account.lamports, account.owner, account.executable, len(data), tuple(pages))

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        end = self.size if length is None else min(self.size, offset + length)
        if end <= offset:
            return b""
        first, start = divmod(offset, _PAGE_BYTES)
        covering = self.pages[first : (end - 1) // _PAGE_BYTES + 1]
        return b"".join(covering)[start : start + end - offset]

    def credited(self, lamports: int) -> Self:
        return replace(self, lamports=self.lamports + lamports)

    def account(self) -> Account:
        return Account(self.lamports, self.read(), self.owner, self.executable)


Lookup = Callable[[Pubkey], Stored | None]
Writes = dict[Pubkey, Stored | None]  # None: the account was closed


def overlaid(writes: Writes, below: Lookup) -> Lookup:
    return lambda address: writes[address] if address in writes else below(address)
