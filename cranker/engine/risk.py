"""The room left in the loss limits, after holding the most that signed transactions could cost.

A result counts only once an audit of the balances has borne it out, so rewards that are booked but
never paid cannot widen a limit. Until then, a wallet's order holds its whole cost. A fuse holds the
lesser of its orders' costs and all that it could pay them with.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from solders.pubkey import Pubkey

from cranker.engine.limits import LossLimit
from cranker.model.events import Audited
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import Booking, Order, Outcome, Recovered

_NO_LIMIT = 2**64
_RESOLVING_S = 3.0  # what has not landed by then is held until it expires


def credits(order: Order) -> list[tuple[Pubkey, int]]:
    """What an order adds to fuses if it succeeds: refills, and what its own fuse keeps."""
    added = [(to, n) for to, n in order.transfers if to != order.wallet and n > 0]
    return [*added, (order.payer, order.kept_lamports)] if order.kept_lamports > 0 else added


class Risk:
    def __init__(self, policy: Policy, wallets: Sequence[Pubkey], recovered: Recovered) -> None:
        self.own = LossLimit(0, 0, recovered.own)
        self.sponsored = LossLimit(0, _NO_LIMIT, recovered.sponsored)
        self.adopt(policy)
        self.unpaid = False
        self.refused_lamports = Counter[bool]()  # the last turn's cost, if refused; by sponsorship
        self.sent_at = 0.0  # when money was last committed
        self._wallets = wallets
        self._costs: Counter[tuple[Pubkey, bool]] = Counter()  # by payer, and whether sponsored
        self._held: Counter[tuple[Pubkey, bool]] = Counter()
        self._floats: dict[Pubkey, int] = {}  # of fuses: at the last audit, or higher since
        self._credits: Counter[Pubkey] = Counter()
        self._audited_slots: dict[Pubkey, int] = {}
        self._unaudited: dict[int, tuple[int, Booking]] = {}  # by nonce, with the slot to reach

    def adopt(self, policy: Policy) -> None:
        self.own.hourly_lamports = policy.max_loss_per_hour_lamports
        self.own.total_lamports = policy.max_loss_lamports
        self.sponsored.hourly_lamports = policy.sponsor_budget_per_hour_lamports

    def hold(self, order: Order) -> None:
        self._add(order, 1)

    def release(self, order: Order) -> None:
        self._add(order, -1)

    def held_lamports(self, payer: Pubkey) -> int:
        return self._held[payer, False] + self._held[payer, True]

    def see_floats(self, floats: Mapping[Pubkey, int]) -> None:
        """A float may be larger than our own transfers can explain: anyone can send to a fuse."""
        for fuse, lamports in floats.items():
            if fuse in self._floats and lamports > self._floats[fuse] + self._credits[fuse]:
                self._floats[fuse] = lamports - self._credits[fuse]
                self._rehold(fuse)

    def book(self, booking: Booking, now: float) -> None:
        order, slot = booking.signed.order, booking.slot
        if booking.outcome is Outcome.UNKNOWN:
            # It may have landed after any of those that wait, so it must count after them all.
            slot = max((slot for slot, _ in self._unaudited.values()), default=None)
        if slot is not None and order.wallet in self._wallets:
            self._unaudited[order.nonce] = slot, booking
        else:
            self._count(booking, now)

    def audit(self, audit: Audited, floats: Mapping[Pubkey, int], now: float) -> list[Booking]:
        """`floats` are those of the wallet's fuses. Returns the bookings that it bears out."""
        self._audited_slots[audit.wallet] = audit.slot
        self.unpaid = self.unpaid or _shows_unpaid(audit)
        self.own.count(-audit.unpaid_lamports - audit.short_lamports, now)
        for booking in audit.adopted:
            limit = self._limit(booking.signed.order.sponsored)
            limit.count(booking.counted_lamports, booking.booked_at)
        for correction in audit.corrections:
            order = correction.after.signed.order
            if order.nonce in self._unaudited:
                self._unaudited[order.nonce] = self._unaudited[order.nonce][0], correction.after
            else:
                change = correction.after.counted_lamports - correction.before.counted_lamports
                self._limit(order.sponsored).count(change, now)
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
        # What fell in bookings that still wait for another wallet's audit must stay held.
        for slot, booking in self._unaudited.values():
            fuse = booking.signed.order.fuse
            if fuse and fuse in floats and slot <= audit.slot and booking.profit_lamports < 0:
                floats = {**floats, fuse: floats[fuse] - booking.profit_lamports}
        self._floats.update(floats)
        for fuse in floats:
            self._rehold(fuse)
        return borne_out

    @property
    def awaits_audit(self) -> bool:
        return bool(self._unaudited)

    def awaits_audit_of_turns(self, wallet: Pubkey) -> bool:
        orders = (booking.signed.order for _, booking in self._unaudited.values())
        return any(order.payer == wallet and order.turn_count for order in orders)

    def cramped(self, now: float) -> bool:
        """Whether more is held than is left, so that an audit would make room."""
        limits = (limit for limit in (self.own, self.sponsored) if limit.held_lamports)
        return any(limit.held_lamports > limit.room_lamports(now) for limit in limits)

    def unlost_lamports(self, *, sponsored: bool, now: float) -> int:
        """The room that a limit has if nothing that is held is lost."""
        limit = self._limit(sponsored)
        return limit.room_lamports(now) + limit.held_lamports

    def refusal(
        self, orders: Sequence[Order], now: float, spare_lamports: int = 0
    ) -> Reason | None:
        """The limit that these orders could break, if any. `spare_lamports` must also be left."""
        limits = (self.own, self.sponsored)
        before = [limit.held_lamports for limit in limits]
        for order in orders:
            self.hold(order)
        reasons = [
            self._shortage(limit, spare_lamports, held, now)
            for limit, held in zip(limits, before, strict=True)
            if limit.held_lamports > held or limit is self._limit(orders[0].sponsored)
        ]
        for order in orders:
            self.release(order)
        return next(filter(None, reasons), None)

    def exhausted(self, cost_lamports: int, *, sponsored: bool, now: float) -> Reason | None:
        """The limit that has no room for this cost, unless results will soon release some."""
        limit = self._limit(sponsored)
        cost_lamports = max(cost_lamports, self.refused_lamports[sponsored])
        resolving = self._unaudited or now - self.sent_at < _RESOLVING_S
        reason = self._shortage(limit, cost_lamports, limit.held_lamports, now)
        return None if resolving and reason is Reason.UNSETTLED else reason

    def _shortage(self, limit: LossLimit, lamports: int, held: int, now: float) -> Reason | None:
        """A limit is named only if it lacks the room even once `held` has been released."""
        if limit.total_room_lamports() + held < lamports:
            return Reason.TOTAL_LOSS_LIMIT
        if limit.hourly_room_lamports(now) + held < lamports:
            return Reason.SPONSOR_BUDGET if limit is self.sponsored else Reason.HOURLY_LOSS_LIMIT
        return Reason.UNSETTLED if limit.room_lamports(now) < lamports else None

    def _limit(self, sponsored: bool) -> LossLimit:
        return self.sponsored if sponsored else self.own

    def _add(self, order: Order, sign: int) -> None:
        self._costs[order.payer, order.sponsored] += sign * order.cost_lamports
        for fuse, lamports in credits(order):
            self._credits[fuse] += sign * lamports
            self._rehold(fuse)
        self._rehold(order.payer)

    def _rehold(self, payer: Pubkey) -> None:
        """A wallet, or a fuse that no audit has read yet, could pay for anything."""
        most = self._floats[payer] + self._credits[payer] if payer in self._floats else _NO_LIMIT
        for sponsored in (False, True):
            held = min(self._costs[payer, sponsored], most)
            self._limit(sponsored).held_lamports += held - self._held[payer, sponsored]
            self._held[payer, sponsored] = held

    def _count(self, booking: Booking, now: float) -> None:
        order = booking.signed.order
        self.release(order)
        self._limit(order.sponsored).count(booking.counted_lamports, now)


def _shows_unpaid(audit: Audited) -> bool:
    # A smaller reward may come from a new run at the same address; none at all cannot.
    return bool(audit.unpaid_lamports) or any(
        c.before.reward_lamports and not c.after.reward_lamports for c in audit.corrections
    )
