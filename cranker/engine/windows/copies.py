"""How many times to send each transaction. A copy costs a call, and a gap costs slots."""

from collections import defaultdict
from functools import lru_cache

from msgspec import Struct

from cranker.engine import tuning
from cranker.model.constants import LEAD_SLOTS

_COUNTS = range(1, tuning.MOST_COPIES + 1)
_BISECTIONS = 10


class Stakes(Struct, frozen=True):
    margin_lamports: int  # of a transaction that wins
    fee_lamports: int
    send_lamports: int
    per_slot: float  # transactions that the chain takes
    sends_per_slot: float  # that the route takes
    outbidding: bool
    rival_per_slot: float  # turns, of a pipeline that is still ahead of us


@lru_cache(maxsize=64)
def best_copies(loss: float, stakes: Stakes) -> int:
    """The count that earns most in a slot, if each copy is lost or late by this chance."""

    def profit_lamports(copies: int) -> float:
        gap_chance = loss**copies
        speed = min(stakes.per_slot, stakes.sends_per_slot / copies)
        each = stakes.margin_lamports - copies * stakes.send_lamports
        wasted_sends = LEAD_SLOTS * speed * copies  # of the turns behind the gap
        each -= round(gap_chance * (stakes.fee_lamports + wasted_sends * stakes.send_lamports))
        return speed * each / (1 + speed * gap_chance * tuning.GAP_SLOTS)

    return max(_COUNTS, key=profit_lamports)


class Losses:
    """The transactions of one kind that landed and that left a gap, by their number of copies."""

    def __init__(self) -> None:
        self.chance = 0.0  # that one copy is lost or late
        self._strain = 1.0  # grows with each gap that copies did not cure
        self._sent: defaultdict[int, float] = defaultdict(float)
        self._lost_copies = 0.0

    @property
    def stretch(self) -> float:
        """Of the spacing, against jitter."""
        return max(1.0, self._strain / tuning.STRETCH_AT_GAP**tuning.UNSTRETCHED_GAPS)

    def count(self, copies: int, *, gap: bool) -> None:
        self._sent[min(copies, tuning.MOST_COPIES)] += 1
        self._lost_copies += copies * gap
        if gap and copies >= tuning.MOST_COPIES // 2:
            self._strain *= tuning.STRETCH_AT_GAP
        elif not gap:
            self._strain = max(1.0, self._strain * tuning.STRETCH_AT_WIN)

    def review(self) -> None:
        """Age the counts by a slot, and find the chance that explains them best."""
        self._lost_copies *= tuning.LOSS_MEMORY
        for copies in self._sent:
            self._sent[copies] *= tuning.LOSS_MEMORY
        low, high = 0.0, 1.0
        for _ in range(_BISECTIONS if self._lost_copies else 0):
            chance = (low + high) / 2
            expected = sum(n * sent * chance**n for n, sent in self._sent.items())
            too_low = expected + tuning.CLEAN_SENDS * chance < self._lost_copies
            low, high = (chance, high) if too_low else (low, chance)
        self.chance = low
