"""Fuses: small accounts that sign turns, so that a gap costs one fee and not a whole line's.

A fuse holds its rent and a float. Each winning turn passes its profit on to the wallet. A failure
spends the float, and the leader then drops the rest of the line free of charge.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from solders.pubkey import Pubkey

from cranker.model.constants import WINDOW_SLOTS

# Only the current and the next leader hold what a fuse signed, and each then empties its queue.
_COOLING_SLOTS = 2 * WINDOW_SLOTS
_REFILL_SLOTS = 2 * WINDOW_SLOTS  # after which a refill that has not shown is taken for lost


@dataclass(slots=True, eq=False)
class Fuse:
    address: Pubkey
    lamports: int = 0
    read_slot: int = -1
    in_use: bool = False
    cool_slot: int = -1  # from when nothing that it signed is likely to run
    refill_slot: int = -1  # until when a refill may be on its way

    def release(self, slot: int, *, abandoned: bool) -> None:
        self.in_use = False
        if abandoned:
            self.cool_slot = slot + _COOLING_SLOTS


def float_for(top_lamports: int, least_lamports: int, reward_lamports: int, failures: int) -> int:
    """The float that pays for this many failures at fees within the range, and for no more.

    What is left over lets the price rise without new funding. It stays under a reward, where it
    can, so that a turn which pays nothing cannot make its transfer.
    """
    most = min((failures + 1) * least_lamports, failures * reward_lamports) - 1
    return max(failures * top_lamports, most)


class Fuses:
    def __init__(self, addresses: Mapping[Pubkey, Sequence[Pubkey]]) -> None:
        self.of = {wallet: list(map(Fuse, each)) for wallet, each in addresses.items()}
        self._all = {fuse.address: fuse for fuses in self.of.values() for fuse in fuses}
        self.rent_lamports = 0
        self.shared: set[Pubkey] = set()  # wallets whose fuses another process signs with

    def float_lamports(self, fuse: Fuse) -> int:
        return max(0, fuse.lamports - self.rent_lamports)

    def see(self, balances: Mapping[Pubkey, int], slot: int) -> dict[Pubkey, int]:
        """Take balances, and return the floats that they show."""
        floats = {}
        for address, lamports in balances.items():
            if fuse := self._all.get(address):
                floats[address] = max(0, lamports - self.rent_lamports)
                if slot >= fuse.read_slot:
                    if lamports > fuse.lamports:
                        fuse.refill_slot = -1
                    fuse.lamports, fuse.read_slot = lamports, slot
        return floats

    def ready(self, wallet: Pubkey, float_lamports: int, slot: int) -> Fuse | None:
        """An idle fuse with at least this float: the one that has cooled longest."""
        full = (f for f in self._idle(wallet, slot) if self.float_lamports(f) >= float_lamports)
        return min(full, key=lambda fuse: fuse.cool_slot, default=None)

    def short(self, wallet: Pubkey, float_lamports: int, slot: int) -> list[Fuse]:
        """The idle fuses with less than this float and no refill on its way, fullest first."""
        unattended = (f for f in self._idle(wallet, slot) if slot > f.refill_slot)
        short = (fuse for fuse in unattended if self.float_lamports(fuse) < float_lamports)
        return sorted(short, key=lambda fuse: -fuse.lamports)

    def refilling(self, address: Pubkey, slot: int, slots: int = _REFILL_SLOTS) -> None:
        self._all[address].refill_slot = slot + slots

    def watched(self, wallet: Pubkey, slot: int) -> Iterator[Pubkey]:
        """Empty fuses are left to the audit, which reads them all."""
        return (f.address for f in self.of[wallet] if f.lamports or f.refill_slot >= slot)

    def _idle(self, wallet: Pubkey, slot: int) -> Iterator[Fuse]:
        return (f for f in self.of[wallet] if not f.in_use and slot >= f.cool_slot)
