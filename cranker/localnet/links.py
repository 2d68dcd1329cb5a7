"""Who leads when, and what becomes of a send on its way there. Seeded, with no clock."""

import math
from functools import lru_cache
from random import Random

from cranker.localnet.population import Leader, leaders_of
from cranker.localnet.profiles import Profile

SLOTS_PER_LEADER = 4
HOLDING_SLOTS = 20  # a leader keeps arrivals once its window is nearer than this
_SPAN_S = 0.05
_UNEVEN_SLOTS_MS = 267, 149, 200, 200  # by place in the window, as measured on mainnet
_LATEST_STRAY_SLOTS = 140


class Schedule:
    def __init__(self, profile: Profile, seed: int) -> None:
        self.leaders = leaders_of(profile, seed)
        self._profile = profile
        self._seed = seed
        weights = _UNEVEN_SLOTS_MS if profile.uneven_slots else (1,) * SLOTS_PER_LEADER
        self._lengths_s = [
            profile.slot_s * (each * len(weights) / sum(weights)) for each in weights
        ]

    def leader(self, slot: int) -> Leader:
        if len(self.leaders) == 1:
            return self.leaders[0]
        # Even and odd windows draw from different halves, so that each has a new leader.
        window = slot // SLOTS_PER_LEADER
        pair = int(_draw(self._seed, "window", window) * (len(self.leaders) // 2))
        return self.leaders[2 * pair + window % 2]

    def slot_s(self, slot: int) -> float:
        return self._lengths_s[slot % SLOTS_PER_LEADER]

    def start_s(self, slot: int) -> float:
        """From the start of slot 0."""
        place = slot % SLOTS_PER_LEADER
        return (slot - place) * self._profile.slot_s + sum(self._lengths_s[:place])

    def is_skipped(self, slot: int) -> bool:
        """Its leader misses the whole window: the time passes, with no block and no news."""
        share = self._profile.skipped_window_share
        return share > 0 and _draw(self._seed, "skip", slot // SLOTS_PER_LEADER) < share

    def holding(self, slot: int) -> set[int]:
        """The addresses that keep what arrives during this slot."""
        return {self.leader(each).address for each in range(slot, slot + HOLDING_SLOTS)}

    def targets(self, slot: int) -> list[Leader]:
        """Where a node sends: to the current leader and the next."""
        return list(dict.fromkeys([self.leader(slot), self.leader(slot + SLOTS_PER_LEADER)]))


class Links:
    """The ways from a node to the leaders. Each copy to each leader has its own draws."""

    def __init__(self, profile: Profile, seed: int) -> None:
        self._profile = profile
        self._seed = seed
        self._jitter = Random(f"{seed} link")
        self._mishaps = Random(f"{seed} mishaps")

    def travel_s(self, leader: Leader) -> float:
        profile = self._profile
        travel_s = leader.distance_s + self._jitter.random() * profile.jitter_s
        if self._mishaps.random() < profile.late_share:
            travel_s += self._mishaps.random() * profile.late_s
        return travel_s

    def loses(self, leader: Leader, sent_s: float) -> bool:
        return self._mishaps.random() < self._profile.lost_share or self.is_out(leader, sent_s)

    def is_out(self, leader: Leader, sent_s: float) -> bool:
        share = self._profile.outage_share
        return share > 0 and self._span_draw("outage", leader, sent_s) < share

    def swallows(self, leader: Leader, arrived_s: float) -> bool:
        """Loss after delivery, which no acknowledgement shows."""
        share = leader.swallowed_share
        return share > 0 and self._span_draw("swallow", leader, arrived_s) < share

    def stray_slots(self, leader: Leader, arrived_s: float) -> int | None:
        """How much later a swallowed span turns up, at whoever leads then. Most never do."""
        if self._span_draw("stray", leader, arrived_s) >= self._profile.stray_share:
            return None
        spread = _LATEST_STRAY_SLOTS / SLOTS_PER_LEADER
        return round(
            SLOTS_PER_LEADER * math.pow(spread, self._span_draw("lateness", leader, arrived_s))
        )

    def _span_draw(self, purpose: str, leader: Leader, at_s: float) -> float:
        return _draw(self._seed, purpose, leader.address, int(at_s / _SPAN_S))


@lru_cache(maxsize=256)
def _draw(*subject: object) -> float:
    """The same number from 0 to 1 for the same subject, whenever it is asked for."""
    return Random(repr(subject)).random()
