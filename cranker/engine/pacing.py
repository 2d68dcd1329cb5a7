"""How closely and how deeply turns can be pipelined, learnt from how they land."""

from collections import Counter, deque
from math import ceil, log
from statistics import median

from solders.pubkey import Pubkey

_MAX_DEPTH = 128
_MIN_SPACING_S = 0.002
_REMEMBERED_SLOTS = 32
# Sending a quarter faster than the best slot yet either raises that best or builds a backlog.
_OVERDRIVE = 0.8
# With one slot's worth to spare at the leader, arrivals are sorted by rank before their turn comes.
_SPARE_SLOTS = 1.75
_HAZARD_MEMORY = 0.995
_HAZARD_PRIOR_WINS = 8


class Pace:
    """One estimate for the whole link: every run shares the endpoints and the leader."""

    def __init__(self) -> None:
        # Starting guesses. The first few reads and landings replace them.
        self.slot_s = 0.4
        self.spacing_s = 0.05
        self._reads: deque[tuple[int, float]] = deque(maxlen=16)
        self._latencies_s: deque[float] = deque(maxlen=7)
        self._wins_by_slot: dict[int, Counter[Pubkey]] = {}
        self._lock_peak = 1
        self._block_peak = 1
        self._wins = 0.0
        self._breaks = 0.0
        self._wins_since_reorder: int | None = None

    def read(self, slot: int, now: float) -> None:
        if self._reads and slot <= self._reads[-1][0]:
            return
        self._reads.append((slot, now))
        first_slot, first_at = self._reads[0]
        if slot - first_slot >= 3:
            self.slot_s = min(2.0, max(0.01, (now - first_at) / (slot - first_slot)))

    @property
    def latency_s(self) -> float:
        """From a send to the read that shows it landed, with nothing of ours in its way."""
        if not self._latencies_s:
            return self.slot_s
        return min(4 * self.slot_s + 1, max(self.slot_s, median(self._latencies_s)))

    def led(self, latency_s: float) -> None:
        self._latencies_s.append(latency_s)

    def won(self, slot: int, wallet: Pubkey) -> None:
        self._wins = self._wins * _HAZARD_MEMORY + 1
        self._breaks *= _HAZARD_MEMORY
        if self._wins_since_reorder is not None:
            self._wins_since_reorder += 1
        self._wins_by_slot.setdefault(slot, Counter())[wallet] += 1
        if len(self._wins_by_slot) > _REMEMBERED_SLOTS:
            del self._wins_by_slot[min(self._wins_by_slot)]
        self._lock_peak = max(max(wins.values()) for wins in self._wins_by_slot.values())
        self._block_peak = max(wins.total() for wins in self._wins_by_slot.values())

    def broke(self, *, reordered: bool) -> None:
        """A turn was lost on the way, or overtaken by the next, and those behind it failed."""
        self._breaks += 1
        if not reordered:
            return
        # A rare overtaking is cheaper than a wider spacing, which would empty the backlog.
        if self._wins_since_reorder is None or self._wins_since_reorder < 20 * self.depth:
            self.spacing_s = min(self.slot_s, self.spacing_s * 1.2)
        self._wins_since_reorder = 0

    def starved(self) -> None:
        """For a slot, only the spacing held us back, and nothing was left waiting at the leader."""
        if self._wins_since_reorder is None:
            factor = 0.75
        elif self._wins_since_reorder >= 6 * self.depth:
            factor = 0.98
        else:
            return
        least_s = self.spacing_for(self._lock_peak)
        self.spacing_s = min(self.spacing_s, max(least_s, self.spacing_s * factor))

    def spacing_for(self, per_slot: float) -> float:
        return max(_MIN_SPACING_S, _OVERDRIVE * self.slot_s / per_slot)

    def depth_for(self, per_slot: float) -> int:
        return ceil(per_slot * (self.latency_s / self.slot_s + _SPARE_SLOTS)) + 2

    @property
    def depth(self) -> int:
        """The most transactions worth having in flight behind one write lock: a run or a wallet."""
        return min(_MAX_DEPTH, self.depth_for(self._lock_peak))

    @property
    def block_depth(self) -> int:
        """The same for all runs together."""
        return self.depth_for(self._block_peak)

    def paying_depth(self, reward_lamports: int, needed_lamports: int) -> int:
        """How deep a transaction can go and still expect its reward to cover `needed_lamports`.

        It succeeds only if all those ahead of it do. On a bad enough link the answer is one.
        """
        hazard = self._breaks / (self._breaks + self._wins + _HAZARD_PRIOR_WINS)
        if hazard < 1e-6 or needed_lamports <= 0:
            return _MAX_DEPTH
        if reward_lamports <= needed_lamports:
            return 1
        return 1 + int(log(needed_lamports / reward_lamports) / log(1 - hazard))
