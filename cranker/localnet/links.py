"""Who leads when, and what becomes of a send on its way there. Seeded, with no clock."""

from dataclasses import dataclass
from functools import lru_cache
from random import Random

from solders.keypair import Keypair

from cranker.localnet.profiles import Profile

SLOTS_PER_LEADER = 4
HOLDING_SLOTS = 20  # a leader keeps arrivals once its window is nearer than this
REPEAT_FILTER_S = 2.0
_VALIDATORS = 64
_OUTAGE_S = 0.05


@dataclass(frozen=True, slots=True)
class Leader:
    number: int
    distance_s: float  # least time from a node
    rank_floor: int  # other traffic leaves no room below this rank
    filter_phase_s: float  # so that leaders do not all clear their repeat filters at once

    @property
    def identity(self) -> Keypair:
        return Keypair.from_seed(self.number.to_bytes(32, "little"))


class Schedule:
    def __init__(self, profile: Profile, seed: int) -> None:
        self._seed = seed
        random = Random(f"{seed} leaders")
        count = _VALIDATORS if profile.leaders_rotate else 1
        places = random.sample(range(count), count)
        self.leaders = [
            Leader(
                number=number,
                distance_s=profile.leader_delay_s + profile.leader_spread_s * (place + 0.5) / count,
                rank_floor=profile.rank_floors[place % len(profile.rank_floors)],
                filter_phase_s=random.random() * REPEAT_FILTER_S,
            )
            for number, place in enumerate(places)
        ]

    def leader(self, slot: int) -> Leader:
        if len(self.leaders) == 1:
            return self.leaders[0]
        # Even and odd windows draw from different halves, so that each has a new leader.
        window = slot // SLOTS_PER_LEADER
        pair = int(_draw(self._seed, "window", window) * (_VALIDATORS // 2))
        return self.leaders[2 * pair + window % 2]

    def holding(self, slot: int) -> set[int]:
        """The numbers of the leaders that keep what arrives during this slot."""
        return {self.leader(each).number for each in range(slot, slot + HOLDING_SLOTS)}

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
        share, span = self._profile.outage_share, int(sent_s / _OUTAGE_S)
        return share > 0 and _draw(self._seed, "outage", leader.number, span) < share


@lru_cache(maxsize=256)
def _draw(*subject: object) -> float:
    """The same number from 0 to 1 for the same subject, whenever it is asked for."""
    return Random(repr(subject)).random()
