"""What may be spent: the loss limits, the sponsors' budget and the wallets' balances.

An order's whole cost is held from the moment it is decided. Its result counts only once a wallet's
balance has borne it out, so rewards that are booked but never paid cannot widen a limit.
"""

from collections import Counter
from collections.abc import Sequence
from math import inf

from solders.pubkey import Pubkey

from cranker.engine.limits import LossLimit
from cranker.engine.policy import Policy
from cranker.model.actions import WalletChanged
from cranker.model.events import Audited
from cranker.model.reasons import Reason
from cranker.model.records import Booking, Order, Outcome, Recovered
from cranker.model.snapshot import WalletView

_NO_LIMIT = 2**64
_URGENT_AUDIT_S = 0.2
_BUSY_AUDIT_S = 5.0
_LOW_WALLET_AUDIT_S = 15.0


class Purse:
    def __init__(self, policy: Policy, wallets: Sequence[Pubkey], recovered: Recovered) -> None:
        self.own = LossLimit(
            policy.max_loss_per_hour_lamports, policy.max_loss_lamports, recovered.own
        )
        self.sponsored = LossLimit(
            policy.sponsor_budget_per_hour_lamports, _NO_LIMIT, recovered.sponsored
        )
        self.wallets = tuple(wallets)
        self.reserve_lamports: int | None = None
        self.unpaid = False
        self._balances: dict[Pubkey, int] = {}
        self._audited_slots: dict[Pubkey, int] = {}
        self._held: Counter[Pubkey] = Counter()
        self._unaudited: dict[int, Booking] = {}  # by nonce
        self._slots: dict[int, int] = {}  # that an audit must reach for each of them
        self._low: set[Pubkey] = set()
        self._audit_asked_at = -inf
        for signed in recovered.unsettled:
            self.hold(signed.order)

    def hold(self, order: Order) -> None:
        self._limit(order.sponsored).held_lamports += order.cost_lamports
        self._held[order.wallet] += order.cost_lamports

    def release(self, order: Order) -> None:
        self._limit(order.sponsored).held_lamports -= order.cost_lamports
        self._held[order.wallet] -= order.cost_lamports

    def book(self, booking: Booking, now: float) -> None:
        order, slot = booking.signed.order, booking.slot
        if booking.outcome is Outcome.UNKNOWN:
            # It may have landed after any of those that wait, so it must count after them all.
            slot = max(self._slots.values(), default=None)
        if slot is not None and order.wallet in self.wallets:
            self._unaudited[order.nonce], self._slots[order.nonce] = booking, slot
        else:
            self._count(booking, now)

    def audit(self, audit: Audited, now: float) -> None:
        self._balances[audit.wallet] = audit.balance_lamports
        self._audited_slots[audit.wallet] = audit.slot
        self.unpaid = self.unpaid or _shows_unpaid(audit)
        self.own.count(-audit.unpaid_lamports, now)
        for correction in audit.corrections:
            order = correction.after.signed.order
            if order.nonce in self._unaudited:
                self._unaudited[order.nonce] = correction.after
            else:
                change = correction.after.counted_lamports - correction.before.counted_lamports
                self._limit(order.sponsored).count(change, now)
        # In the chain's order, wins first within a slot: any other could understate a fall.
        waiting = sorted(
            self._unaudited.items(), key=lambda b: (self._slots[b[0]], -b[1].counted_lamports)
        )
        for nonce, booking in waiting:
            if self._slots[nonce] > self._audited_slots.get(booking.signed.order.wallet, -1):
                break
            del self._unaudited[nonce], self._slots[nonce]
            self._count(booking, now)

    def wants_audit(self, now: float) -> bool:
        """True, once, when an audit is due: soonest if what it would release is needed."""
        waited_s = now - self._audit_asked_at
        if self._unaudited:
            due = waited_s >= _BUSY_AUDIT_S or (waited_s >= _URGENT_AUDIT_S and self._cramped(now))
        else:
            due = bool(self._low) and waited_s >= _LOW_WALLET_AUDIT_S
        if due:
            self._audit_asked_at = now
        return due

    def refusal(self, cost_lamports: int, *, sponsored: bool, now: float) -> Reason | None:
        """The limit that could be broken by spending this much now, if any."""
        limit = self._limit(sponsored)
        if limit.total_room_lamports() < cost_lamports:
            return Reason.TOTAL_LOSS_LIMIT
        if limit.hourly_room_lamports(now) < cost_lamports:
            return Reason.SPONSOR_BUDGET if sponsored else Reason.HOURLY_LOSS_LIMIT
        return None

    def exhausted(self, cost_lamports: int, *, sponsored: bool, now: float) -> Reason | None:
        """The same, if nothing is held that could make room by turning out well."""
        if self._limit(sponsored).held_lamports:
            return None
        return self.refusal(cost_lamports, sponsored=sponsored, now=now)

    def spendable_lamports(self, wallet: Pubkey) -> int:
        if self.reserve_lamports is None or wallet not in self._balances:
            return 0
        return self._balances[wallet] - self.reserve_lamports - self._held[wallet]

    @property
    def richest_wallet(self) -> Pubkey:
        return max(self.wallets, key=self.spendable_lamports)

    @property
    def all_low(self) -> bool:
        return len(self._low) == len(self.wallets)

    def wallet_changes(self, fee_lamports: int) -> list[WalletChanged]:
        """Name each wallet once as it becomes unable to pay this fee, and once as it recovers."""
        if self.reserve_lamports is None:
            return []
        changes = []
        for wallet, balance in self._balances.items():
            low = balance - self.reserve_lamports < fee_lamports
            if low != (wallet in self._low):
                self._low ^= {wallet}
                changes.append(WalletChanged(wallet, low, balance))
        return changes

    def wallet_views(self) -> dict[Pubkey, WalletView]:
        return {w: WalletView(lamports, w in self._low) for w, lamports in self._balances.items()}

    def _limit(self, sponsored: bool) -> LossLimit:
        return self.sponsored if sponsored else self.own

    def _cramped(self, now: float) -> bool:
        return any(
            limit.held_lamports > min(limit.hourly_room_lamports(now), limit.total_room_lamports())
            for limit in (self.own, self.sponsored)
            if limit.held_lamports
        ) or any(held > self.spendable_lamports(w) for w, held in self._held.items() if held)

    def _count(self, booking: Booking, now: float) -> None:
        order = booking.signed.order
        self.release(order)
        self._limit(order.sponsored).count(booking.counted_lamports, now)


def _shows_unpaid(audit: Audited) -> bool:
    # A smaller reward may come from a new run at the same address; none at all cannot.
    return bool(audit.unpaid_lamports) or any(
        c.before.reward_lamports and not c.after.reward_lamports for c in audit.corrections
    )
