"""The room left in the loss limits, after holding the most that signed transactions could cost.

A result counts only once an audit of the balances has borne it out, so rewards that are booked but
never paid cannot widen a limit. Until then a fuse that has signed turns holds its *stake* less its
rent: all of our money that it could spend, whatever a node quoted. Any other transaction holds its
quoted cost, and a wallet has only one of those out at a time.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.engine.money.limits import LossLimit
from cranker.engine.money.twin import Claim
from cranker.model.events import Audited
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import Booking, Order, Outcome, Recovered

_NO_LIMIT = 2**64
_LEAST_LINE_FEES = 3  # funding, and a float


class Outlook(Enum):
    """Rent and fees change only as an epoch begins. If rent falls, a fuse can spend that too."""

    STEADY = auto()
    RENT_MAY_FALL = auto()  # what is signed now could land late, in the next epoch
    ALL_MAY_CHANGE = auto()  # it is meant to land there


def is_fused(order: Order) -> bool:
    """Whether a fuse's balance bounds what it and its like can cost."""
    return bool(order.fuse and order.turn_count)


def credits(order: Order) -> list[tuple[Pubkey, int]]:
    """What an order adds to fuses if it succeeds: funding, and what its own fuse keeps."""
    added = [(to, n) for to, n in order.transfers if to != order.wallet and n > 0]
    return [*added, (order.payer, order.kept_lamports)] if order.kept_lamports > 0 else added


class Risk:
    def __init__(self, policy: Policy, wallets: Sequence[Pubkey], recovered: Recovered) -> None:
        self.own = LossLimit(0, 0, recovered.own)
        self.sponsored = LossLimit(0, _NO_LIMIT, recovered.sponsored)
        self.adopt(policy)
        self._wallets = wallets
        # What the last turn needed in vain, by whether it was sponsored.
        self._refused_lamports: Counter[bool] = Counter()
        self._committed_at = 0.0
        # By payer and whether sponsored: quoted costs of fused orders, of others, and what is held.
        self._fused_costs: Counter[tuple[Pubkey, bool]] = Counter()
        self._other_costs: Counter[tuple[Pubkey, bool]] = Counter()
        self._held: Counter[tuple[Pubkey, bool]] = Counter()
        self._unfused_orders: Counter[Pubkey] = Counter()  # by wallet
        self._stakes: dict[Pubkey, int] = {}  # after all that has been counted; no gift is in them
        self._credits: Counter[Pubkey] = Counter()  # that orders not yet counted may add to them
        self._rent_lamports, self._outlook = 0, Outlook.STEADY
        self._audited_slots: dict[Pubkey, int] = {}
        self._unaudited: dict[int, tuple[int, Booking]] = {}  # by nonce, with the slot to reach
        self._restored: set[int] = set()  # the nonces of those that restored limits already count

    def adopt(self, policy: Policy) -> None:
        self.own.set(policy.max_loss_per_hour_lamports, policy.max_loss_lamports)
        self.sponsored.set(policy.sponsor_budget_per_hour_lamports, _NO_LIMIT)

    def learn_rent(self, lamports: int, outlook: Outlook) -> None:
        if (lamports, outlook) != (self._rent_lamports, self._outlook):
            self._rent_lamports, self._outlook = lamports, outlook
            self._restake({})

    def hold(self, order: Order) -> None:
        self._add(order, 1)

    def release(self, order: Order) -> None:
        self._add(order, -1)

    def held_lamports(self, payer: Pubkey) -> int:
        return self._held[payer, False] + self._held[payer, True]

    def unfused_orders(self, wallet: Pubkey) -> int:
        return self._unfused_orders[wallet]

    def book(self, booking: Booking, now: float) -> None:
        order, slot = booking.signed.order, booking.slot
        if booking.outcome is Outcome.UNKNOWN:
            # It may have landed after any of those that wait, so it must count after them all.
            slot = max((slot for slot, _ in self._unaudited.values()), default=None)
        if slot is not None and order.wallet in self._wallets:
            self._unaudited[order.nonce] = slot, booking
        else:
            self._count(booking, now)

    def audit(self, audit: Audited, balances: Mapping[Pubkey, int], now: float) -> list[Booking]:
        """`balances` are those of the wallet's fuses. Returns the bookings that it bears out."""
        self._audited_slots[audit.wallet] = audit.slot
        self.own.count(-audit.unpaid_lamports - audit.short_lamports, now)
        for correction in audit.corrections:
            self._correct(correction.before, correction.after, now)
        # In the chain's order, wins first within a slot: any other could understate a fall.
        waiting = sorted(self._unaudited.values(), key=lambda b: (b[0], -b[1].counted_lamports))
        reached = (booking for slot, booking in waiting if slot <= audit.slot)
        borne_out = [booking for booking in reached if booking.signed.order.wallet == audit.wallet]
        for slot, booking in waiting:
            order = booking.signed.order
            if slot > self._audited_slots.get(order.wallet, -1):
                break
            del self._unaudited[order.nonce]
            self._count(booking, now)
        if audit.limits:
            self.own.restore(audit.limits[0])
            self.sponsored.restore(audit.limits[1])
            last_slot = max(self._audited_slots.values())
            self._restored = {
                nonce
                for nonce, (slot, booking) in self._unaudited.items()
                if booking.slot == slot <= last_slot
            }
        stakes = {fuse: lamports - audit.gifts.get(fuse, 0) for fuse, lamports in balances.items()}
        # What fell in bookings that still wait for another wallet's audit must stay held.
        for slot, booking in self._unaudited.values():
            if (fuse := booking.signed.order.payer) in stakes and slot <= audit.slot:
                stakes[fuse] += max(0, -booking.profit_lamports)
        self._restake(stakes)
        return borne_out

    @property
    def awaits_audit(self) -> bool:
        return bool(self._unaudited)

    def audit_is_urgent(self, now: float) -> bool:
        """Whether a wallet waits for it, or more is held than is left."""
        limits = (limit for limit in (self.own, self.sponsored) if limit.held_lamports)
        if any(limit.held_lamports > limit.room_lamports(now) for limit in limits):
            return True
        unfused = (b for _, b in self._unaudited.values() if not is_fused(b.signed.order))
        return any(booking.profit_lamports <= 0 for booking in unfused)

    def free_lamports(self, *, sponsored: bool, now: float) -> int:
        return self._limit(sponsored).room_lamports(now)

    def unlost_lamports(self, *, sponsored: bool, now: float) -> int:
        """The room that a limit has if nothing that is held is lost."""
        limit = self._limit(sponsored)
        return limit.room_lamports(now) + limit.held_lamports

    def refusal(
        self, order: Order, now: float, spare_lamports: int = 0, twin: Claim | None = None
    ) -> Reason | None:
        """The limit that this order could break, if any. `spare_lamports` must also be left."""
        own_limit, limits = self._limit(order.sponsored), (self.own, self.sponsored)
        before = [limit.held_lamports for limit in limits]
        self.hold(order)
        added_lamports = own_limit.held_lamports - before[order.sponsored]
        least_fees = _LEAST_LINE_FEES
        if twin and not before[order.sponsored]:
            # No audit is coming that could rule the twin out, so it is the limit that lacks room.
            spare_lamports, least_fees = max(spare_lamports, added_lamports), least_fees + 1
        reasons = [
            self._shortage(limit, spare_lamports, held, now)
            for limit, held in zip(limits, before, strict=True)
            if limit.held_lamports > held or limit is own_limit
        ]
        if twin and own_limit.room_lamports(now) < self._twins_lamports(twin, own_limit):
            reasons.append(Reason.UNSETTLED)
        self.release(order)
        reason = next(filter(None, reasons), None)
        # A large stake is no reason to halt, since a smaller one may serve.
        least_lamports = min(added_lamports + spare_lamports, least_fees * order.cost_lamports)
        self._refused_lamports[order.sponsored] = least_lamports if reason else 0
        if reason is None:
            self._committed_at = now
        return reason

    def exhausted(self, cost_lamports: int, *, sponsored: bool, now: float) -> Reason | None:
        """The limit that has no room for this cost, unless results will soon release some."""
        limit = self._limit(sponsored)
        cost_lamports = max(cost_lamports, self._refused_lamports[sponsored])
        resolving = self._unaudited or now - self._committed_at < tuning.RESOLVING_S
        reason = self._shortage(limit, cost_lamports, limit.held_lamports, now)
        return None if resolving and reason is Reason.UNSETTLED else reason

    def _shortage(self, limit: LossLimit, lamports: int, held: int, now: float) -> Reason | None:
        """A limit is named only if it lacks the room even once `held` has been released."""
        if limit.total_room_lamports() + held < lamports:
            return Reason.TOTAL_LOSS_LIMIT
        if limit.hourly_room_lamports(now) + held < lamports:
            return Reason.SPONSOR_BUDGET if limit is self.sponsored else Reason.HOURLY_LOSS_LIMIT
        return Reason.UNSETTLED if limit.room_lamports(now) < lamports else None

    def _twins_lamports(self, twin: Claim, limit: LossLimit) -> int:
        """The room that it is left."""
        unheld = (
            max(0, stake + self._credits[fuse] - self._rent_lamports - self.held_lamports(fuse))
            for fuse, stake in self._stakes.items()
        )
        return limit.held_lamports + twin.fallen_lamports + (sum(unheld) if twin.floats else 0)

    def _limit(self, sponsored: bool) -> LossLimit:
        return self.sponsored if sponsored else self.own

    def _add(self, order: Order, sign: int) -> None:
        costs = self._fused_costs if is_fused(order) else self._other_costs
        costs[order.payer, order.sponsored] += sign * order.cost_lamports
        self._unfused_orders[order.wallet] += sign * (not is_fused(order))
        for fuse, lamports in credits(order):
            self._credits[fuse] += sign * lamports
            self._rehold(fuse)
        self._rehold(order.payer)

    def _restake(self, stakes: Mapping[Pubkey, int]) -> None:
        self._stakes.update(stakes)
        for fuse in self._stakes:
            self._rehold(fuse)

    def _rehold(self, payer: Pubkey) -> None:
        for sponsored in (False, True):
            held = self._fused_costs[payer, sponsored]
            if held and payer in self._stakes:  # else no audit has read it yet
                stake = self._stakes[payer] + self._credits[payer]
                most = {Outlook.STEADY: 0, Outlook.RENT_MAY_FALL: held}.get(self._outlook, stake)
                held = max(stake - self._rent_lamports, min(most, stake))
            held += self._other_costs[payer, sponsored]
            self._limit(sponsored).hold(held - self._held[payer, sponsored])
            self._held[payer, sponsored] = held

    def _correct(self, before: Booking, after: Booking, now: float) -> None:
        order = after.signed.order
        if waiting := self._unaudited.get(order.nonce):
            self._unaudited[order.nonce] = waiting[0], after
        if not waiting or order.nonce in self._restored:
            self._limit(order.sponsored).count(
                after.counted_lamports - before.counted_lamports, now
            )

    def _count(self, booking: Booking, now: float) -> None:
        order, won = booking.signed.order, booking.outcome is Outcome.WON
        changes = Counter(
            {order.payer: min(0, order.kept_lamports) if won else -booking.fee_lamports}
        )
        if won or booking.outcome is Outcome.UNKNOWN:
            changes.update(dict(credits(order)))
        for fuse in changes.keys() & self._stakes.keys():
            self._stakes[fuse] = max(0, self._stakes[fuse] + changes[fuse])
        self.release(order)
        if order.nonce not in self._restored:
            self._limit(order.sponsored).count(booking.counted_lamports, now)
