"""The price for one run's turns that has the best expected profit."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from cranker.engine.fees import priority_fee_lamports
from cranker.model.events import Winner

_SAMPLE_WAIT_S = 3.0
_FIRST_HOLD_SLOTS = 60
_MAX_HOLD_S = 600.0
# A rival's price may have been sampled at the foot of a ladder like our own.
_MARGIN_MICROLAMPORTS = 450
_LIKELY, _UNLIKELY = 0.9, 0.1
_PRIOR_WEIGHT = 8
_TALLY_MEMORY = 0.95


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
    fee_lamports: int  # at a price of zero, with the least tip if it needs one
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


class Bidder:
    """Only two prices are worth weighing: the least that lands, and just above the winners'."""

    def __init__(self) -> None:
        self._tallies = {False: Tally(), True: Tally()}
        self._rival_microlamports: int | None = None
        self._raised_at: float | None = None
        self._hold_slots = _FIRST_HOLD_SLOTS
        self._asked_at = -inf
        self._blind_since: float | None = None
        self._sampled_slot = -1
        self.answered = False  # a rival has gone above the price that we raised to

    def raced(self, *, raised: bool, won: bool) -> None:
        self._tallies[raised].add(won)

    def wants_sample(self, rival_slot: int, now: float, every_s: float) -> bool:
        """True, once, when rivals have won turns whose price we have not seen."""
        # While it is the price that we expect, looking often is a waste of calls.
        patience = 1 if self._rival_microlamports is None else 2
        if rival_slot <= self._sampled_slot or now - self._asked_at < every_s * patience:
            return False
        self._asked_at, self._sampled_slot = now, rival_slot
        return True

    def sampled(self, winners: Sequence[Winner]) -> None:
        if not winners:
            if self._rival_microlamports is None:
                self._sampled_slot = -1
            return
        price = max(winner.price_microlamports for winner in winners)
        if self._raised_at is not None:
            self.answered |= price > self._above()
            price = max(price, self._rival_microlamports or 0)
        self._rival_microlamports = price

    def awaits_sample(self, now: float) -> bool:
        """Sending blind against a pipeline is a sure loss, so its price is worth a short wait."""
        if self._rival_microlamports is not None:
            return False
        if self._blind_since is None:
            self._blind_since = now
        return now - self._blind_since < _SAMPLE_WAIT_S

    def forget(self) -> None:
        self._tallies = {False: Tally(), True: Tally()}
        self._rival_microlamports = self._raised_at = self._blind_since = None
        self._sampled_slot = -1
        self.answered = False

    @property
    def raised(self) -> bool:
        return self._raised_at is not None

    def bid(self, terms: Terms, now: float, *, rank_decides: bool, quiet_slots: int) -> Bid:
        """`rank_decides`: a rival's turns meet ours at the leader, and we cannot just be ahead.

        `quiet_slots` have passed since a rival last took a turn.
        """
        if self._raised_at is not None and (
            quiet_slots > self._hold_slots or now - self._raised_at > _MAX_HOLD_S
        ):
            # A rival may only be waiting for us to come down, so each try waits longer.
            self._hold_slots *= 3
            self.forget()
        floor, above = terms.floor_microlamports, self._above()
        outranked = above > floor and (rank_decides or self._raised_at is not None)
        chance = _UNLIKELY if outranked else self._tallies[False].chance(_LIKELY)
        best = Bid(floor, False, terms.expected_lamports(floor, chance))
        if floor < above <= terms.ceiling_microlamports:
            expected = terms.expected_lamports(above, self._tallies[True].chance(_LIKELY))
            if expected > best.expected_lamports:
                best = Bid(above, True, expected)
        if not best.raised:
            self._raised_at = None
        elif self._raised_at is None:
            self._raised_at, self._tallies[False] = now, Tally()
        return best

    def _above(self) -> int:
        if self._rival_microlamports is None:
            return 0
        return self._rival_microlamports * 102 // 100 + _MARGIN_MICROLAMPORTS
