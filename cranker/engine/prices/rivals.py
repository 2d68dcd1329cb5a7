"""Measurements of the rivals on one run, their speed and their price, and what beats them."""

from collections import Counter
from collections.abc import Sequence
from math import ceil, inf

from cranker.engine import tuning
from cranker.model.events import Winner

_NEVER = -(2**32)


class Rivals:
    def __init__(self) -> None:
        self.outbidding = False  # we are paying more than the rival
        self.backlogged = False  # it has been seen to fill slot after slot
        self.answered = False  # and it has gone higher still
        self._last_slot = _NEVER  # when one last took a turn
        self._taken: dict[int, float] = {}  # turns a slot, by the slot of each recent read
        self._price_microlamports: int | None = None
        self._memory_slots = tuning.RIVAL_MEMORY_SLOTS
        self.overshot = False  # the last line began ahead of it, and came too early
        self._sample_at, self._sampled_slot = -inf, _NEVER
        self._blind_since = inf  # the first sample that showed nothing; they queue among many runs

    def took(self, slot: int, turns_per_slot: float) -> None:
        self._last_slot = max(self._last_slot, slot)
        taken = Counter(self._taken) + Counter({slot: turns_per_slot})
        since_slot = self._last_slot - tuning.CONTESTED_SLOTS
        self._taken = {each: turns for each, turns in taken.items() if each > since_slot}

    def review(self, slot: int) -> None:
        if self.outbidding and slot - self._last_slot > self._memory_slots:
            # It may only be waiting for that, so its price is kept and each try waits longer.
            self._memory_slots *= tuning.RIVAL_MEMORY_GROWTH
            self.outbidding = False

    def offered(self, bid_microlamports: int) -> None:
        self.overshot = False
        self.outbidding |= 0 < self.above_microlamports == bid_microlamports

    def filled_slots(self) -> None:
        self.backlogged = True

    def overshoot(self) -> None:
        self.overshot, self.backlogged = True, False

    def forget(self) -> None:
        self._price_microlamports, self._blind_since = None, inf
        self._sampled_slot = _NEVER
        self.outbidding = self.answered = self.backlogged = False

    def contested(self, slot: int) -> bool:
        return slot - self._last_slot < tuning.CONTESTED_SLOTS

    def pipelining(self, slot: int) -> bool:
        return self.contested(slot) and self.turns_per_slot >= tuning.PIPELINING_TURNS

    def failures(self, slot: int) -> int:
        """How many a line should outlive. The turns behind a stale one are still good."""
        if slot - self._last_slot > self._memory_slots:
            return 1
        slots = tuning.RACE_SLOTS if self.turns_per_slot >= tuning.PIPELINING_TURNS else 1
        return ceil(self.turns_per_slot * slots) + tuning.SPARE_FAILURES

    @property
    def above_microlamports(self) -> int:
        """The price that outranks the winners."""
        price = self._price_microlamports
        return 0 if price is None else price * 102 // 100 + tuning.RIVAL_MARGIN_MICROLAMPORTS

    def wants_sample(self, now: float, every_s: float) -> bool:
        """True, once, when rivals have won turns whose price we have not seen."""
        if self._last_slot <= self._sampled_slot or now < self._sample_at:
            return False
        patience = 1 if self._price_microlamports is None else 2
        self._sample_at, self._sampled_slot = now + every_s * patience, self._last_slot
        return True

    def sampled(self, winners: Sequence[Winner], now: float) -> None:
        if not winners:
            if self._price_microlamports is None:
                self._sampled_slot, self._blind_since = _NEVER, min(self._blind_since, now)
            if self.awaits_sample(now):
                self._sample_at = min(self._sample_at, now + tuning.EMPTY_SAMPLE_S)
            return
        price = max(winner.price_microlamports for winner in winners)
        if self.outbidding:
            self.answered |= price > self.above_microlamports
            price = max(price, self._price_microlamports or 0)
        self._price_microlamports = price

    def awaits_sample(self, now: float) -> bool:
        """Sending blind against a pipeline is a sure loss, so its price is worth a wait."""
        return self._price_microlamports is None and now - self._blind_since < tuning.BLIND_S

    @property
    def turns_per_slot(self) -> float:
        """At their best, when they were last seen."""
        return max(self._taken.values(), default=0)
