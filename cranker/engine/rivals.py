"""Measurements of the rivals on one run: their speed and their price."""

from collections.abc import Sequence
from math import ceil, inf

from cranker.model.events import Winner

_PIPELINING_TURNS = 3  # a slot; a rival that waits to see each turn cannot reach this
_RECENT_SLOTS = 4
_FIRST_HOLD_SLOTS = 60  # without a rival's win, after which it is taken to have gone
_SPARE_FAILURES = 2
_RACE_SLOTS = 1.25  # of a pipeline's turns, that are stale before ours are ahead of it
_SOONER_S = 0.7
_SAMPLE_WAIT_S = 3.0
# Its price may have been sampled at the foot of a ladder like our own.
_MARGIN_MICROLAMPORTS = 450


class Rivals:
    def __init__(self) -> None:
        self.last_slot = -(2**32)  # when one last took a turn
        self.outbidding = False  # we are paying more than the rival
        self.answered = False  # and it has gone higher still
        self.backlogged = False  # it has been seen to fill slot after slot
        self.overshot = False  # a line that began ahead of it came too early
        self._taken: dict[int, dict[int, float]] = {}  # by slot: turns, and the weight of each
        self._price_microlamports: int | None = None
        self._hold_slots = _FIRST_HOLD_SLOTS
        self._asked_at = -inf
        self._sampled_slot = self.last_slot
        self._blind_since: float | None = None

    def took(self, slot: int, turns: dict[int, float]) -> None:
        """A read that spans several slots gives each turn a part of a weight of one."""
        self.last_slot = max(self.last_slot, slot)
        self._taken[slot] = self._taken.get(slot, {}) | turns
        self._taken = {s: n for s, n in self._taken.items() if self.last_slot - s < _RECENT_SLOTS}

    def review(self, slot: int) -> None:
        if self.outbidding and slot - self.last_slot > self._hold_slots:
            # It may only be waiting for that, so its price is kept and each try waits longer.
            self._hold_slots *= 3
            self.outbidding = False

    def offered(self, bid_microlamports: int) -> None:
        self.outbidding |= 0 < self.above_microlamports == bid_microlamports

    def forget(self) -> None:
        self._price_microlamports = self._blind_since = None
        self._sampled_slot = -(2**32)
        self.outbidding = self.answered = False

    def contested(self, slot: int) -> bool:
        return slot - self.last_slot < _RECENT_SLOTS

    def pipelining(self, slot: int) -> bool:
        return self.contested(slot) and self.turns_per_slot >= _PIPELINING_TURNS

    @property
    def turns_per_slot(self) -> float:
        """At their best, when they were last seen."""
        return max((sum(turns.values()) for turns in self._taken.values()), default=0)

    def failures(self, slot: int) -> int:
        """How many a line should outlive. The turns behind a stale one are still good."""
        if slot - self.last_slot > self._hold_slots:
            return 1
        slots = _RACE_SLOTS if self.turns_per_slot >= _PIPELINING_TURNS else 1
        return ceil(self.turns_per_slot * slots) + _SPARE_FAILURES

    def lead_turns(self, slot: int, per_slot: int) -> int:
        """Where to start, past the head. A rival that fills every slot has this one's turns too."""
        last, before = (len(self._taken.get(slot - age, ())) for age in (0, 1))
        self.backlogged |= last == before >= per_slot
        return last if last == before >= per_slot and not self.overshot else 0

    @property
    def above_microlamports(self) -> int:
        """The price that outranks the winners."""
        price = self._price_microlamports
        return 0 if price is None else price * 102 // 100 + _MARGIN_MICROLAMPORTS

    def wants_sample(self, now: float, every_s: float) -> bool:
        """True, once, when rivals have won turns whose price we have not seen."""
        patience = 1 if self._price_microlamports is None else 2
        if self.last_slot <= self._sampled_slot or now - self._asked_at < every_s * patience:
            return False
        self._asked_at, self._sampled_slot = now, self.last_slot
        return True

    def sampled(self, winners: Sequence[Winner]) -> None:
        if not winners:
            if self._price_microlamports is None:
                # Their turns are not confirmed yet, and soon will be.
                self._sampled_slot, self._asked_at = -(2**32), self._asked_at - _SOONER_S
            return
        price = max(winner.price_microlamports for winner in winners)
        if self.outbidding:
            self.answered |= price > self.above_microlamports
            price = max(price, self._price_microlamports or 0)
        self._price_microlamports = price

    def awaits_sample(self, now: float) -> bool:
        """Sending blind against a pipeline is a sure loss, so its price is worth a short wait."""
        if self._price_microlamports is not None:
            return False
        if self._blind_since is None:
            self._blind_since = now
        return now - self._blind_since < _SAMPLE_WAIT_S
