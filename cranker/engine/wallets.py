"""The wallets' balances: what each can spend, and when to have them audited."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import inf

from solders.pubkey import Pubkey

from cranker.engine.risk import Risk
from cranker.model.actions import WalletChanged
from cranker.model.events import Audited
from cranker.model.records import Booking, Order

_UNPROVEN_DEPTH = 2
_URGENT_AUDIT_S = 0.2
_BUSY_AUDIT_S = 5.0
_LOW_WALLET_AUDIT_S = 15.0


class Wallets:
    def __init__(self, addresses: Sequence[Pubkey], risk: Risk) -> None:
        self.addresses, self._risk = tuple(addresses), risk
        self.rent_lamports: int | None = None
        self.balances: dict[Pubkey, int] = {}  # known from the first audit on
        self.low: set[Pubkey] = set()
        self._slots: dict[Pubkey, int] = {}
        self._funding: Counter[Pubkey] = Counter()  # signed away to fuses, and not yet booked
        self._proven: set[Pubkey] = set()  # an audit has borne out the fee of a turn it signed
        self._doubted = False  # a wallet signs unproven, so its audit is urgent
        self._audit_asked_at = -inf

    def see(self, balances: Mapping[Pubkey, int], slot: int) -> None:
        for wallet in self.balances.keys() & balances.keys():
            if slot >= self._slots[wallet]:
                if balances[wallet] < self.balances[wallet] - self._committed_lamports(wallet):
                    self._proven.discard(wallet)  # fees may be higher than their quotes
                self.balances[wallet], self._slots[wallet] = balances[wallet], slot

    def audited(self, audit: Audited, borne_out: Sequence[Booking], *, overcharged: bool) -> None:
        wallet = audit.wallet
        # While turns are sent, the balance that is read with the heads is the newer one.
        if audit.slot >= self._slots.get(wallet, -1) or not self._risk.awaits_audit:
            self.balances[wallet], self._slots[wallet] = audit.balance_lamports, audit.slot
        if overcharged or audit.short_lamports:
            self._proven.discard(wallet)
        elif any(b.signed.order.turn_count and not b.signed.order.fuse for b in borne_out):
            self._proven.add(wallet)
        self._doubted = False

    def may_sign(self, wallet: Pubkey, in_flight: int) -> bool:
        """Whether a wallet may sign another turn. It signs few until an audit confirms its fees."""
        if wallet in self._proven:
            return True
        self._doubted = True
        return in_flight < _UNPROVEN_DEPTH and not self._risk.awaits_audit_of_turns(wallet)

    def fund(self, order: Order, sign: int = 1) -> None:
        """Set aside what an order sends from its wallet; with a sign of -1, stop."""
        if order.fuse is None:
            self._funding[order.wallet] += sign * sum(n for _, n in order.transfers)

    def spendable_lamports(self, wallet: Pubkey) -> int:
        if self.rent_lamports is None or wallet not in self.balances:
            return 0
        return self.balances[wallet] - self.rent_lamports - self._committed_lamports(wallet)

    @property
    def richest(self) -> Pubkey:
        return max(self.addresses, key=self.spendable_lamports)

    @property
    def all_low(self) -> bool:
        return len(self.low) == len(self.addresses)

    def changes(self, fees_lamports: int) -> list[WalletChanged]:
        """Name each wallet once as it becomes unable to pay these fees, and once as it recovers."""
        if self.rent_lamports is None:
            return []
        low = {w for w, n in self.balances.items() if n < self.rent_lamports + fees_lamports}
        changed, self.low = low ^ self.low, low
        return [WalletChanged(w, w in low, n) for w, n in self.balances.items() if w in changed]

    def wants_audit(self, now: float) -> bool:
        """True, once, when an audit is due: soonest if what it would release is needed."""
        waited_s = now - self._audit_asked_at
        if self._risk.awaits_audit:
            due = waited_s >= _BUSY_AUDIT_S or (waited_s >= _URGENT_AUDIT_S and self._urgent(now))
        else:
            due = bool(self.low) and waited_s >= _LOW_WALLET_AUDIT_S
        if due:
            self._audit_asked_at = now
        return due

    def _urgent(self, now: float) -> bool:
        held = ((self._risk.held_lamports(w), self.spendable_lamports(w)) for w in self.addresses)
        return self._doubted or self._risk.cramped(now) or any(h > max(0, s) for h, s in held)

    def _committed_lamports(self, wallet: Pubkey) -> int:
        return self._risk.held_lamports(wallet) + self._funding[wallet]
