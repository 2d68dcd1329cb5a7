"""The wallets' balances: what each can spend, and when to have them audited."""

from collections.abc import Callable, Mapping, Sequence
from math import inf

from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.engine.money.risk import Risk
from cranker.engine.money.twin import Claim
from cranker.model.actions import WalletChanged
from cranker.model.events import Audited
from cranker.model.records import Order


class Wallets:
    def __init__(self, addresses: Sequence[Pubkey], risk: Risk) -> None:
        self.addresses, self._risk = tuple(addresses), risk
        self.balances: dict[Pubkey, int] = {}  # known from the first audit on
        self.low: set[Pubkey] = set()
        self.catching_up: set[Pubkey] = set()
        self._rent_lamports: int | None = None
        self._slots: dict[Pubkey, int] = {}
        self._promised: dict[Pubkey, range] = {}  # the balance if the last turn paid as quoted
        self._audit_asked_at = -inf

    def learn_rent(self, lamports: int) -> None:
        self._rent_lamports = lamports

    def see(self, balances: Mapping[Pubkey, int], slot: int) -> None:
        for wallet in self.balances.keys() & balances.keys():
            if slot >= self._slots[wallet]:
                self.balances[wallet], self._slots[wallet] = balances[wallet], slot

    def audited(self, audit: Audited) -> None:
        wallet = audit.wallet
        (self.catching_up.add if audit.catching_up else self.catching_up.discard)(wallet)
        # While turns are sent, the balance that is read with the heads is the newer one.
        if audit.slot >= self._slots.get(wallet, -1) or not self._risk.awaits_audit:
            self.balances[wallet], self._slots[wallet] = audit.balance_lamports, audit.slot

    def signed(self, order: Order) -> None:
        """For an order that no fuse bounds."""
        profit = order.reward_lamports - order.cost_lamports
        balance = self.balances.get(order.wallet, 0) + profit
        # Dust may add a little to it, but a deposit could hide an overcharge.
        known = profit > 0 and order.wallet in self.balances
        self._promised[order.wallet] = range(balance, balance + known * order.fee_lamports)

    def may_sign(self, wallet: Pubkey) -> bool:
        """One at a time: an audit, or else the balance, must first bear out the last one's fee."""
        paid = self.balances.get(wallet, 0) in self._promised.get(wallet, ())
        return paid or not self._risk.unfused_orders(wallet)

    def spendable_lamports(self, wallet: Pubkey) -> int:
        if self._rent_lamports is None or wallet not in self.balances:
            return 0
        return self.balances[wallet] - self._rent_lamports - self._risk.held_lamports(wallet)

    @property
    def usable(self) -> list[Pubkey]:
        """The richest first."""
        known = (w for w in self.balances if w not in self.low and self._rent_lamports is not None)
        return sorted(known, key=self.spendable_lamports, reverse=True)

    @property
    def richest(self) -> Pubkey:
        return max(self.addresses, key=self.spendable_lamports)

    @property
    def all_low(self) -> bool:
        return len(self.low) == len(self.addresses)

    def changes(self, needs_lamports: Callable[[Pubkey], int]) -> list[WalletChanged]:
        """Name each wallet once as it falls short of its needs, and once as it recovers."""
        if self._rent_lamports is None:
            return []
        low = {w for w, n in self.balances.items() if n < self._rent_lamports + needs_lamports(w)}
        changed, self.low = low ^ self.low, low
        return [WalletChanged(w, w in low, n) for w, n in self.balances.items() if w in changed]

    def wants_audit(self, twin: Claim | None, now: float) -> bool:
        """True, once, when an audit is due: soonest if what it would release is needed."""
        waited_s = now - self._audit_asked_at
        fell = bool(twin and twin.fallen_lamports)
        if fell or self._risk.awaits_audit or (twin and twin.floats):
            urgent = waited_s >= tuning.URGENT_AUDIT_S and (fell or self._risk.audit_is_urgent(now))
            due = urgent or waited_s >= tuning.BUSY_AUDIT_S
        else:
            due = bool(self.low) and waited_s >= tuning.LOW_WALLET_AUDIT_S
        if due:
            self._audit_asked_at = now
        return due
