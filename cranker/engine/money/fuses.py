"""Fuses: small accounts that sign turns, so that a gap costs one fee and not a whole line's.

A fuse holds its rent and a float. Each winning turn passes its profit on to the wallet. A failure
spends the float, and the leader then drops the rest of the line free of charge.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.model.records import Order


class Fuses:
    def __init__(self, addresses: Mapping[Pubkey, Sequence[Pubkey]]) -> None:
        self.rent_lamports = 0
        self._of = addresses
        self._lamports = {fuse: 0 for fuses in addresses.values() for fuse in fuses}
        self._read_slots = dict.fromkeys(self._lamports, -1)
        self._released_slots = dict.fromkeys(self._lamports, -tuning.FUSE_REST_SLOTS)
        self._unlanded: dict[Pubkey, set[int]] = {fuse: set() for fuse in self._lamports}
        self._lines = Counter[Pubkey]()  # that use each
        self._shared: set[Pubkey] = set()  # of those, the ones whose lines are all lone
        self._unfit: set[Pubkey] = set()  # a program owns them, so they can pay no fee

    def of(self, wallet: Pubkey) -> dict[Pubkey, int]:
        """The balances of those that hold anything."""
        return {fuse: n for fuse in self._of[wallet] if (n := self._lamports[fuse])}

    def float_lamports(self, fuse: Pubkey) -> int:
        return max(0, self._lamports[fuse] - self.rent_lamports)

    def shortfall_lamports(self, fuse: Pubkey, float_lamports: int) -> int:
        return self.rent_lamports + float_lamports - self._lamports[fuse]

    def learn_rent(self, lamports: int) -> None:
        self.rent_lamports = lamports

    def see(self, balances: Mapping[Pubkey, int], slot: int) -> None:
        for fuse in balances.keys() & self._lamports.keys():
            if slot >= self._read_slots[fuse]:
                self._lamports[fuse], self._read_slots[fuse] = balances[fuse], slot

    def audited(
        self, wallet: Pubkey, balances: Mapping[Pubkey, int], unfit: Collection[Pubkey], slot: int
    ) -> dict[Pubkey, int]:
        """Returns the balances of them all; an audit leaves out those that are empty."""
        balances = {fuse: balances.get(fuse, 0) for fuse in self._of[wallet]}
        self.see(balances, slot)
        self._unfit = (self._unfit - balances.keys()) | (balances.keys() & unfit)
        return balances

    def take(self, fuse: Pubkey, *, lone: bool) -> None:
        self._lines[fuse] += 1
        (self._shared.add if lone else self._shared.discard)(fuse)

    def release(self, fuse: Pubkey, slot: int) -> None:
        self._lines[fuse] -= 1
        self._released_slots[fuse] = slot

    def signed(self, order: Order) -> None:
        if order.fuse in self._unlanded:
            self._unlanded[order.payer].add(order.nonce)

    def spent(self, order: Order) -> None:
        """It has landed, or never can."""
        if order.fuse in self._unlanded:
            self._unlanded[order.payer].discard(order.nonce)

    def is_clean(self, fuse: Pubkey) -> bool:
        """Whether nothing that it signed can still turn up, and be charged to its next line."""
        return not self._unlanded[fuse]

    def shared(self, wallet: Pubkey) -> list[Pubkey]:
        """Those that another lone line may join, the least used first."""
        used = (f for f in self._of[wallet] if self._lines[f] and f in self._shared)
        return sorted(used, key=self._lines.__getitem__)

    def idle(self, wallet: Pubkey, slot: int) -> list[Pubkey]:
        """Those that are free for a new line: the clean ones, then those that rested longest."""
        rested_slot = slot - tuning.FUSE_REST_SLOTS
        free = (f for f in self._of[wallet] if not self._lines[f] and f not in self._unfit)
        idle = (f for f in free if self.is_clean(f) or self._released_slots[f] <= rested_slot)
        return sorted(idle, key=lambda f: (not self.is_clean(f), self._released_slots[f]))
