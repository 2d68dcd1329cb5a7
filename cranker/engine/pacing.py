"""How closely and how deeply turns can be pipelined, learnt from how they land.

A leader with room runs each turn as it arrives, so sends must be spaced wider than the link's
jitter. A leader with none sorts those that wait by rank. So we send a little faster than it takes
them, and keep part of a slot's worth waiting: those need no luck, and no slot opens empty.
"""

from collections import deque
from math import ceil, log

_MAX_DEPTH = 128
_MIN_SPACING_S = 0.002
_FIRST_SENDS_PER_SLOT = 8
_OVERDRIVE = 1.08
_RAMP_OVERDRIVE = 1.3
_RAMP_DEEPENING = 1.2
# Agave reserves a few waiting turns together at their requested cost. If a backlog reaches the
# slot's limit, one can be held over while the next takes the room that a small turn gave back.
_BACKLOG_SLOTS = 0.55
_SLACK_STEP_SLOTS = 0.1
_MAX_SLACK_SLOTS = 2.0
_HAZARD_MEMORY = 0.995
_HAZARD_PRIOR_WINS = 8
_CALM_WINS = 300
_TIGHTENING = 0.9995  # for each win after a calm


class Capacity:
    """How many of our transactions a slot takes."""

    def __init__(self) -> None:
        self.per_slot = 1
        self._samples: deque[int] = deque(maxlen=24)
        self._flat_slots = 0
        self._rises = 0

    @property
    def ramping(self) -> bool:
        return self._flat_slots < 3

    def sample(self, wins: int, *, pressed: bool) -> None:
        """A slot in which we did not press on it can only show that it is higher."""
        rose = wins > self.per_slot
        self._rises = self._rises + 1 if rose else 0
        if (rose and self.ramping) or self._rises >= 4:
            self._flat_slots = 0
            self._samples.clear()
        elif pressed:
            self._flat_slots += 1
        if pressed or wins >= self.per_slot:
            self._samples.append(wins)
            # Not the peak: a small turn now and then lets one more in.
            ranked = sorted(self._samples)
            self.per_slot = max(ranked[len(ranked) * 3 // 5], ranked[-1] * 4 // 5)


class Pace:
    """One estimate for the whole link: every run shares the endpoints and the leader."""

    def __init__(self) -> None:
        self.slot_s = 0.4  # a starting guess, which the first few reads replace
        self.pressed = False  # since the last landings, a send has waited for want of depth
        self._reads: deque[tuple[int, float]] = deque(maxlen=16)
        self._delay_s: float | None = None
        self._landed_slot = 0
        self._slack_slots = 0.0
        self._lock = Capacity()
        self._block = Capacity()
        self._safe_spacing_s = 0.0
        self._calm_wins = 0
        self._wins = 0.0
        self._breaks = 0.0

    def read(self, slot: int, now: float) -> None:
        self._reads.append((slot, now))
        first_slot, first_at = self._reads[0]
        if slot - first_slot >= 2:
            self.slot_s = min(2.0, max(0.01, (now - first_at) / (slot - first_slot)))

    def seen(self, delay_s: float, *, led: bool) -> None:
        """A transaction was seen to win this long after it was first sent.

        Unless it `led` its line it may have waited at the leader, which is not the link's doing.
        """
        if delay_s < self.delay_s:
            self._delay_s = delay_s
        elif led and self._delay_s is None:
            # It also waited for its slot to end: for half of it, as far as we can know.
            self._delay_s = max(self.delay_s, delay_s - self.slot_s / 2)
        elif led and delay_s > self.delay_s + 1.25 * self.slot_s:
            self._delay_s = self.delay_s + self.slot_s / 4

    def landed(self, slot: int, most_by_one_wallet: int, in_all: int) -> None:
        """The plain transactions that won in one slot."""
        if self.pressed and slot > self._landed_slot:
            # Slots that go short while sends wait show that news is often slower than at its best.
            short = in_all < 0.85 * self._block.per_slot * (slot - self._landed_slot)
            change = _SLACK_STEP_SLOTS if short else -_SLACK_STEP_SLOTS / 8
            self._slack_slots = min(_MAX_SLACK_SLOTS, max(0, self._slack_slots + change))
        self._landed_slot = slot
        self._lock.sample(most_by_one_wallet, pressed=self.pressed)
        self._block.sample(in_all, pressed=self.pressed)
        self.pressed = False
        fading = _HAZARD_MEMORY**in_all
        self._wins, self._breaks = self._wins * fading + in_all, self._breaks * fading
        self._calm_wins += in_all
        if self._calm_wins > _CALM_WINS:
            self._safe_spacing_s *= _TIGHTENING**most_by_one_wallet

    def broke(self, *, reordered: bool) -> None:
        """A turn was lost on the way, or overtaken by the next, and those behind it failed."""
        self._breaks += 1
        if not reordered:
            return
        # A rare overtaking costs less than a wider spacing would.
        if self._calm_wins < 3 * _CALM_WINS:
            widening = 1.25 if self._safe_spacing_s and self._calm_wins < 40 else 1.1
            self._safe_spacing_s = min(self.slot_s, self.spacing_s * widening)
        self._calm_wins = 0

    @property
    def delay_s(self) -> float:
        """The least time from a send to the read that shows it: one that just made its slot."""
        if self._delay_s is None:
            return self.slot_s / 2
        return min(self._delay_s, 4 * self.slot_s + 1)

    @property
    def delay_slots(self) -> float:
        return self.delay_s / self.slot_s

    @property
    def overdue_s(self) -> float:
        """A read this long after a send should show it, if the leader had room."""
        return max(0.75 * self.slot_s, self.delay_s + 0.25 * self.slot_s)

    @property
    def spacing_s(self) -> float:
        if not self._lock.ramping:
            sends = self._lock.per_slot * _OVERDRIVE + 0.5
        else:
            sends = self._lock.per_slot * _RAMP_OVERDRIVE
        sends = max(_FIRST_SENDS_PER_SLOT, sends)
        return max(_MIN_SPACING_S, self._safe_spacing_s, self.slot_s / sends)

    def _depth_for(self, capacity: Capacity) -> int:
        # Until more depth has been seen to bring nothing, the limit may be our own.
        per_slot = capacity.per_slot * (_RAMP_DEEPENING if capacity.ramping else 1)
        spare = max(2, per_slot * _BACKLOG_SLOTS)
        return ceil(per_slot * (1 + self.delay_slots + self._slack_slots) + spare)

    @property
    def depth(self) -> int:
        """The most transactions worth having in flight behind one write lock: a run or a wallet."""
        return min(_MAX_DEPTH, self._depth_for(self._lock))

    @property
    def block_depth(self) -> int:
        """The same for all runs together."""
        return self._depth_for(self._block)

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
