"""Committing money: every order is priced, checked against the limits and held here."""

from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.engine.money.fees import Fees
from cranker.engine.money.fuses import Fuses
from cranker.engine.money.risk import Outlook, Risk, is_fused
from cranker.engine.money.twin import Twin
from cranker.engine.money.unpaid import Unpaid
from cranker.engine.money.wallets import Wallets
from cranker.model.actions import WalletChanged
from cranker.model.events import Audited
from cranker.model.fees import SMALLEST
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import Booking, Order, Outcome, Recovered, Signed


class Purse:
    def __init__(
        self,
        policy: Policy,
        fuses_by_wallet: dict[Pubkey, Sequence[Pubkey]],
        recovered: Recovered,
        first_nonce: int,
    ) -> None:
        self.policy = policy
        self.fees, self.fuses, self.unpaid = Fees(), Fuses(fuses_by_wallet), Unpaid()
        self.risk = Risk(policy, list(fuses_by_wallet), recovered)
        self.wallets = Wallets(list(fuses_by_wallet), self.risk)
        self.twin = Twin(lambda w: self.wallets.balances[w] + sum(self.fuses.of(w).values()))
        self._outlook, self._epoch_due = Outlook.STEADY, False
        self._nonces = count(first_nonce)
        self._orders: dict[int, Order] = {}  # that are not yet booked, by nonce
        for signed in recovered.unsettled:
            self._hold(signed.order)

    def __len__(self) -> int:
        return len(self._orders)

    def __contains__(self, nonce: int) -> bool:
        return nonce in self._orders

    def adopt(self, policy: Policy) -> None:
        self.policy = policy
        self.risk.adopt(policy)

    @property
    def base_fee_lamports(self) -> int:
        return self.fees.last(SMALLEST) or 1

    def float_room_lamports(self, *, sponsored: bool, now: float) -> int:
        """The most that one line may put at stake."""
        return self.risk.unlost_lamports(sponsored=sponsored, now=now) // tuning.FLOATS_PER_LIMIT

    def learn_rent(self, lamports: int) -> None:
        self.risk.learn_rent(lamports, self._outlook)
        self.fuses.learn_rent(lamports)
        self.wallets.learn_rent(lamports)

    def see_slot(self, slot: int, now: float) -> None:
        """Lines go on across an epoch's start if the limit can hold their fuses' whole balances."""
        self._epoch_due = self.fees.epoch_ends_within(tuning.EPOCH_PAUSE_SLOTS, slot)
        near = self.fees.epoch_ends_within(tuning.BLOCKHASH_SLOTS, slot)
        self._outlook = Outlook.RENT_MAY_FALL if near else Outlook.STEADY
        rent_lamports = self.fuses.rent_lamports
        if self._epoch_due and self.float_room_lamports(sponsored=False, now=now) >= rent_lamports:
            self._outlook = Outlook.ALL_MAY_CHANGE
        self.risk.learn_rent(rent_lamports, self._outlook)

    @property
    def may_turn(self) -> bool:
        return not self._epoch_due or self._outlook is Outlook.ALL_MAY_CHANGE

    def may_sign(self, wallet: Pubkey, now: float) -> bool:
        """Whether an order that no fuse bounds may go: its quote must be sure to hold."""
        return self.wallets.may_sign(wallet) and self.fees.is_fresh(now) and not self._epoch_due

    def commit(self, order: Order, now: float, spare_lamports: int = 0) -> Order | Reason:
        """Give it a nonce and hold its cost, if that leaves `spare_lamports` in the limit."""
        spent_lamports = order.cost_lamports + sum(lamports for _, lamports in order.transfers)
        if not order.fuse and self.wallets.spendable_lamports(order.wallet) < spent_lamports:
            return Reason.WALLET_LOW
        if reason := self.risk.refusal(order, now, spare_lamports, self.twin.claim(now)):
            return reason
        order = replace(order, nonce=next(self._nonces))
        self._hold(order)
        return order

    def withdraw(self, nonce: int) -> None:
        """It was never signed."""
        if order := self._orders.pop(nonce, None):
            self.risk.release(order)
            self.fuses.spent(order)

    def book(self, signed: Signed, outcome: Outcome, slot: int | None, now: float) -> Booking:
        order, won = self._orders.pop(signed.order.nonce), outcome is Outcome.WON
        fee = 0 if slot is None else order.fee_lamports
        tip, reward = (order.tip_lamports, order.reward_lamports) if won else (0, 0)
        booking = Booking(signed, outcome, slot, fee, tip, reward, now)
        self.risk.book(booking, now)
        self.fuses.spent(order)
        return booking

    def audited(self, audit: Audited, now: float) -> list[Booking]:
        """Returns the turns that may have gone unpaid. A rise in fees is priced in from now on."""
        balances = self.fuses.audited(audit.wallet, audit.fuses, audit.unfit, audit.slot)
        borne_out = self.risk.audit(audit, balances, now)
        self.wallets.audited(audit)
        self.twin.audited(audit, borne_out)
        wins = [booking for booking in borne_out if booking.reward_lamports]
        rewards = [booking.reward_lamports for booking in wins]
        short, unpaid = 0 if audit.other_payer else audit.short_lamports, audit.unpaid_lamports
        # An opener can cause a shortfall within its rewards, which must not price out other runs.
        if 0 < short <= sum(rewards) and self.fees.would_double(short // len(borne_out)):
            short, unpaid = 0, unpaid + short
        excess_lamports = short + sum(
            c.after.fee_lamports - c.before.fee_lamports
            for c in audit.corrections
            if c.before.fee_lamports and c.after.fee_lamports
        )
        if excess_lamports and borne_out:
            self.fees.overcharged(excess_lamports // len(borne_out), now)
        # A shortfall that leaves room for one of their rewards shows that the program still pays.
        pays = bool(wins) and sum(rewards) - unpaid >= min(rewards)
        if pays:
            self.unpaid.paid(wins[-1].slot or 0)
        # A smaller reward may come from a new run at the same address; none at all cannot.
        corrected = (c for c in audit.corrections if c.before.reward_lamports and c.after.slot)
        missed = [c.before for c in corrected if not c.after.reward_lamports]
        suspects = wins if unpaid else missed  # with no history, it may be any
        for booking in (missed if pays else suspects)[-1:]:
            self.unpaid.missed(booking.signed.order.opener, booking.slot or 0, now)
        return suspects

    def wallet_changes(self) -> list[WalletChanged]:
        def needs_lamports(wallet: Pubkey) -> int:
            fees, rent = tuning.LOW_WALLET_FEES * self.base_fee_lamports, self.fuses.rent_lamports
            fullest = max(self.fuses.of(wallet).values(), default=0)
            return fees + (max(0, rent + 2 * fees - fullest) if self.policy.fuses else 0)

        return self.wallets.changes(needs_lamports)

    def _hold(self, order: Order) -> None:
        self._orders[order.nonce] = order
        self.risk.hold(order)
        self.fuses.signed(order)
        if not is_fused(order):
            self.wallets.signed(order)
