"""One run's consecutive transactions from one payer, at falling prices."""

from collections import deque
from math import inf

from msgspec import Struct
from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.engine.flight import TO_SEND, Flight, State
from cranker.engine.fuses import Fuse, float_for
from cranker.engine.pricing import Terms, fall_microlamports, rung_microlamports
from cranker.model.reasons import Unfused
from cranker.model.records import Shape

_TIMER_SLACK = 0.1  # of a spacing


class Ladder(Struct, frozen=True):
    """Falling prices for one shape, so that a leader runs the turns that it holds in order."""

    shape: Shape
    terms: Terms  # of one turn
    top_microlamports: int
    bid_microlamports: int  # the lowest rung
    ceiling_microlamports: int
    unfused: Unfused | None  # why no fuse can sign on it

    def float_lamports(self, failures: int) -> int:
        top, least = map(self.terms.fee_at, (self.top_microlamports, self.bid_microlamports))
        return float_for(top, least, self.terms.reward_lamports, failures)

    @property
    def slack_lamports(self) -> int:
        """By how much a float can be short, and still pay for the top rung."""
        return self.float_lamports(1) - self.top_fee_lamports

    @property
    def top_fee_lamports(self) -> int:
        return self.terms.fee_at(self.top_microlamports)


class Line:
    """A run's chain of transactions in flight. After a break, a new one starts from the head."""

    def __init__(
        self, wallet: Pubkey, fuse: Fuse | None, ladder: Ladder, first_turn: int, *, bundled: bool
    ) -> None:
        self.wallet, self.fuse, self.bundled = wallet, fuse, bundled
        self.ladder = ladder
        self.price_microlamports = ladder.top_microlamports  # of the next transaction
        self.first_turn = self.next_turn = first_turn
        self.flights: deque[Flight] = deque()  # those that the head has not passed
        self.sent_at = -inf
        self.passed = 0  # transactions, at the last read
        self.stalled_reads = 0
        self.keeping_lamports = 0  # that those in flight will add to the fuse
        self.opens_slot = 0  # before this it goes to the next leader alone, and cannot land
        self.won = False
        self.blamed = False  # its break has been learnt from
        if fuse:
            fuse.in_use = True

    @property
    def spent(self) -> bool:
        """Whether its ladder has no rung left."""
        return not self.bundled and self.price_microlamports < self.ladder.bid_microlamports

    def ends_within(self, rungs: int) -> bool:
        fall = rungs * rung_microlamports(self.ladder.shape.compute_limit)
        return self.price_microlamports < self.ladder.bid_microlamports + fall

    @property
    def backlogged(self) -> bool:
        return self.won and len(self.flights) > 1.5 * self.passed > 0

    def gone(self, sent_before: float) -> bool:
        """Whether the slot now being made is sure to take all that is left of it."""
        left = len(self.flights)
        return not left or (left <= self.passed and self.waiting(sent_before, left))

    def end_on_a_full_slot(self, per_slot: int) -> None:
        """Give up a ladder's last rungs, so that the next one has a whole slot to arrive in."""
        if self.ends_within(per_slot) and len(self.flights) % per_slot == 0:
            self.price_microlamports = -1

    def climb(self, ladder: Ladder) -> None:
        self.ladder, self.price_microlamports = ladder, ladder.top_microlamports

    def descend(self, price_microlamports: int, bid_microlamports: int) -> None:
        """A fall of any size keeps the order, so a lower bid takes effect at once."""
        self.price_microlamports = price_microlamports
        if bid_microlamports < self.ladder.bid_microlamports:
            self.ladder = replace(self.ladder, bid_microlamports=bid_microlamports)

    def note_sent(self, now: float, spacing_s: float) -> None:
        """A timer that fires a little late must not slow the sends after it."""
        self.sent_at = max(self.sent_at + spacing_s, now - spacing_s * _TIMER_SLACK)

    def staged(self, read_slot: int) -> bool:
        return read_slot + 1 < self.opens_slot

    def add(self, flight: Flight) -> None:
        limit, refills = self.ladder.shape.compute_limit, len(flight.order.transfers) > 1
        self.flights.append(flight)
        self.next_turn = flight.order.end_turn
        fall = fall_microlamports(self.price_microlamports, limit, refills=refills)
        self.price_microlamports -= fall
        self.keeping_lamports += flight.order.kept_lamports

    def advance(self, head_turn: int) -> Flight | None:
        """Drop the transactions that the head has passed, and return the last of them."""
        last, self.passed = None, 0
        while self.flights and self.flights[0].order.end_turn <= head_turn:
            last = self.flights.popleft()
            self.passed += 1
            self.keeping_lamports -= last.order.kept_lamports
        self.next_turn = max(self.next_turn, head_turn)
        if last:
            self.stalled_reads = 0
        return last

    def broken(self, head_turn: int, float_lamports: int | None) -> bool:
        """Whether a rival took part of the first pack, or the fuse cannot pay for it."""
        first = self.flights[0].order if self.flights else None
        fee = first.fee_lamports if first else self.ladder.terms.fee_lamports
        blown = float_lamports is not None and float_lamports < fee
        return blown or (first is not None and first.first_turn < head_turn)

    def waiting(self, sent_before: float, count: int = 1) -> bool:
        """Whether this many transactions have had the time to land, and have not."""
        out = len(self.flights) >= count and self.flights[0].state is not State.THROTTLED
        return out and self.flights[count - 1].first_sent_at <= sent_before

    def stall(self, sent_before: float) -> None:
        """Nothing landed. Perhaps all were lost, so the first time they all go out again."""
        self.stalled_reads += 1
        for position, flight in enumerate(self.flights):
            late = flight.sent_at <= sent_before and (position == 0 or self.stalled_reads == 1)
            if flight.state is State.SENT and (late or self.bundled):
                flight.state = State.DUE

    def hand_over(self, window: int, from_position: int) -> None:
        """A new leader must get all that the present one will not reach."""
        for position, flight in enumerate(self.flights):
            if position >= from_position and flight.state is State.SENT and flight.window < window:
                flight.state = State.DUE

    def due(self) -> tuple[int, Flight] | None:
        """The first transaction that must go out again, and its position."""
        return next(((n, f) for n, f in enumerate(self.flights) if f.state in TO_SEND), None)

    def spare(self) -> Flight | None:
        """The transaction whose next spare copy has waited longest."""
        owed = (f for f in self.flights if f.spare_copies and f.state is State.SENT)
        return min(owed, key=lambda flight: flight.sent_at, default=None)
