"""The race for one run: who else turns it, and what price has the best expected profit."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from cranker.engine.events import Winner
from cranker.engine.fees import priority_fee_lamports

# A rival that waits to see each turn cannot reach this rate.
_PIPELINING_TURNS_PER_SLOT = 3
_RECENT_SLOTS = 4
_RESAMPLE_S = 2.0
_FIRST_HOLD_S = 20.0
_MAX_HOLD_S = 600.0
_LIKELY, _UNLIKELY = 0.9, 0.1
_PRIOR_WEIGHT = 4
_TALLY_MEMORY = 0.9


@dataclass(slots=True)
class Tally:
    """Recent races at one level of price."""

    won: float = 0.0
    run: float = 0.0

    def add(self, won: bool) -> None:
        self.won = self.won * _TALLY_MEMORY + won
        self.run = self.run * _TALLY_MEMORY + 1

    def chance(self, prior: float) -> float:
        return (self.won + prior * _PRIOR_WEIGHT) / (self.run + _PRIOR_WEIGHT)


@dataclass(frozen=True, slots=True)
class Terms:
    """What one transaction stands to earn and cost."""

    reward_lamports: int
    fee_lamports: int  # at a price of zero
    compute_limit: int
    floor_microlamports: int
    ceiling_microlamports: int
    free_to_lose: bool

    def expected_lamports(self, price_microlamports: int, chance: float) -> float:
        cost = self.fee_lamports + priority_fee_lamports(price_microlamports, self.compute_limit)
        return chance * self.reward_lamports - (chance if self.free_to_lose else 1) * cost


@dataclass(frozen=True, slots=True)
class Bid:
    price_microlamports: int
    raised: bool
    expected_lamports: float


class Race:
    """Only two prices are worth weighing: the least that lands, and just above the winners'."""

    def __init__(self) -> None:
        self._taken: deque[tuple[int, float]] = deque(maxlen=256)  # (slot, rivals' turns a slot)
        self._tallies = {False: Tally(), True: Tally()}
        self._rival_microlamports: int | None = None
        self._raised_at: float | None = None
        self._hold_s = _FIRST_HOLD_S
        self._asked_at = -inf
        self._first_asked_at: float | None = None
        self._sampled_slot = -1
        self.lead_share = 1.0

    def taken(self, slot: int, turns_per_slot: float) -> None:
        self._taken.append((slot, turns_per_slot))

    def raced(self, *, raised: bool, won: bool) -> None:
        self._tallies[raised].add(won)

    def contested(self, slot: int) -> bool:
        return bool(self._taken) and slot - self._taken[-1][0] < _RECENT_SLOTS

    def rival_rate(self, slot: int) -> float:
        """The turns a slot of a rival that pipelines; zero for any other."""
        if not self.contested(slot):
            return 0.0
        by_slot: dict[int, float] = {}
        for at, turns in self._taken:
            if slot - at < _RECENT_SLOTS:
                by_slot[at] = by_slot.get(at, 0) + turns
        rate = max(by_slot.values())
        return rate if rate >= _PIPELINING_TURNS_PER_SLOT else 0.0

    def wants_sample(self, now: float, every_s: float = _RESAMPLE_S) -> bool:
        """True, once, when rivals have won turns whose price we have not seen."""
        if not self._taken or self._taken[-1][0] <= self._sampled_slot:
            return False
        if now - self._asked_at < every_s:
            return False
        self._asked_at, self._sampled_slot = now, self._taken[-1][0]
        if self._first_asked_at is None:
            self._first_asked_at = now
        return True

    def sampled(self, winners: Sequence[Winner]) -> None:
        if winners:
            self._rival_microlamports = max(winner.price_microlamports for winner in winners)
        else:
            self._sampled_slot, self._asked_at = -1, self._asked_at - _RESAMPLE_S / 2

    def awaits_sample(self, slot: int, now: float) -> bool:
        """Sending blind against a pipeline is a sure loss, so a price is worth a short wait."""
        if self._rival_microlamports is not None or not self.rival_rate(slot):
            return False
        return self._first_asked_at is None or now - self._first_asked_at < 2 * _RESAMPLE_S

    def forget(self) -> None:
        self._tallies = {False: Tally(), True: Tally()}
        self._rival_microlamports = self._raised_at = self._first_asked_at = None
        self._sampled_slot = -1

    def bid(self, terms: Terms, slot: int, now: float, *, can_lead: bool) -> Bid:
        """`can_lead`: we know turns ahead, so a rival that waits to see each is beaten for free."""
        if self._raised_at is not None and now - self._raised_at > self._hold_s:
            # Only a cheap bid shows whether the rival has gone; each try waits longer.
            self._hold_s = min(_MAX_HOLD_S, self._hold_s * 3)
            self.forget()
        floor = terms.floor_microlamports
        above = floor
        if self._rival_microlamports is not None:
            above = self._rival_microlamports + self._rival_microlamports // 20 + 100
        outranked = above > floor and (
            self._raised_at is not None
            or bool(self.rival_rate(slot))
            or (self.contested(slot) and not can_lead)
        )
        chance = self._tallies[False].chance(_UNLIKELY if outranked else _LIKELY)
        best = Bid(floor, False, terms.expected_lamports(floor, chance))
        if floor < above <= terms.ceiling_microlamports:
            expected = terms.expected_lamports(above, self._tallies[True].chance(_LIKELY))
            if expected > best.expected_lamports:
                best = Bid(above, True, expected)
        if not best.raised:
            self._raised_at = None
        elif self._raised_at is None:
            self._raised_at = now
        return best
