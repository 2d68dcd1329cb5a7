"""Bundles or plain sends: whichever has been measured to earn more."""

from collections import deque
from dataclasses import dataclass
from math import inf

from cranker.model.records import Route

MAX_BUNDLE_TRANSACTIONS = 5

_WARM_UP_SLOTS = 3
_TRIAL_SLOTS = 5
_TELLING_GAPS = 2  # so many in a trial of plain sends end it early
_JUDGED_SLOTS = 24
_MAX_PREMATURE = 2
_BARREN_BUNDLE_SLOTS = 6  # longer than one leader, who may take no bundles
_FIRST_MEMORY_SLOTS = {Route.PLAIN: 300, Route.BUNDLE: 30}  # trying a bundle is free
_MAX_MEMORY_SLOTS = 5_000


@dataclass(slots=True)
class _Record:
    memory_slots: int
    score: float = 0.0
    known_until_slot: int = -1


class Routes:
    """Scores are profit a slot, as a share of a reward, so runs of any reward compare."""

    def __init__(self, bundle_interval_s: float | None) -> None:
        self.current = Route.PLAIN
        self.bundle_interval_s = bundle_interval_s
        self.next_bundle_at = -inf
        self._records = {route: _Record(_FIRST_MEMORY_SLOTS[route]) for route in Route}
        self._slot = 0  # counts only slots with work
        self._since_slot = 0
        self._earned = 0.0
        self._gaps = 0
        self._landed = False
        self._premature = 0.0
        self._scores: deque[float] = deque(maxlen=_JUDGED_SLOTS)

    def sent_bundle(self, now: float) -> None:
        self.next_bundle_at = now + (self.bundle_interval_s or 0)

    def earned(self, route: Route, share: float) -> None:
        if route is self.current:
            self._earned += share
            self._landed = True

    def anticipates(self, slot_s: float) -> bool:
        """Whether to send a bundle just before the read that would show the last one landed."""
        room_for_a_retry = (self.bundle_interval_s or inf) <= 0.55 * slot_s
        return room_for_a_retry and self._premature < _MAX_PREMATURE

    def premature(self) -> None:
        """One sent so did not land: close to the engine, it arrives before the slot has ended."""
        self._premature += 1

    def gap(self) -> None:
        # If nothing at all lands, the price may be at fault and not the link.
        self._gaps += self.current is Route.PLAIN and self._landed

    def floor_rose(self) -> None:
        """What plain sends scored at too low a price says nothing of them."""
        self._records[Route.PLAIN].known_until_slot = -1
        if self.current is Route.PLAIN:
            self._begin_trial()

    def worked(self, slots: int, bundle_ceiling: float) -> None:
        """Close some slots of work. Bundles could at best score `bundle_ceiling` in each."""
        if self.bundle_interval_s is None:
            return
        self._slot += slots
        # Forgotten slowly once it has stopped us, since each new try costs a slot.
        stopped = self._premature >= _MAX_PREMATURE
        self._premature = max(0, self._premature - slots * (0.01 if stopped else 0.1))
        told = self._gaps >= _TELLING_GAPS
        if told or self._slot - self._since_slot > _WARM_UP_SLOTS:
            self._scores.extend([self._earned / slots] * min(slots, _JUDGED_SLOTS))
        self._earned = 0.0
        if len(self._scores) < _TRIAL_SLOTS and not told:
            return
        score = sum(self._scores) / len(self._scores)
        bundling = self.current is Route.BUNDLE
        other = self._records[Route.PLAIN if bundling else Route.BUNDLE]
        if self._slot <= other.known_until_slot:
            expected = other.score
        else:
            expected = inf if bundling else bundle_ceiling
        if bundling and not any(list(self._scores)[-_BARREN_BUNDLE_SLOTS:]):
            self._switch(0.0)
        elif expected > 0 and expected > 1.1 * score:
            self._switch(score)
        elif self._slot - self._since_slot > _MAX_MEMORY_SLOTS // 10:
            self._records[self.current].memory_slots = _FIRST_MEMORY_SLOTS[self.current]

    def engine_down(self) -> None:
        if self.current is Route.BUNDLE:
            self._switch(0.0)

    def _switch(self, score: float) -> None:
        record = self._records[self.current]
        record.score, record.known_until_slot = score, self._slot + record.memory_slots
        record.memory_slots = min(_MAX_MEMORY_SLOTS, record.memory_slots * 2)
        self.current = Route.PLAIN if self.current is Route.BUNDLE else Route.BUNDLE
        self._begin_trial()

    def _begin_trial(self) -> None:
        self._since_slot, self._earned, self._gaps, self._landed = self._slot, 0.0, 0, False
        self._scores.clear()
