"""How fast others turn a run, and how to get ahead of one that pipelines.

Where such a rival stands within a slot cannot be seen, so one scouting turn finds out:

- If the scout has to wait for the next slot, the rival's backlog fills each slot as it opens. We
  skip that slot's turns, and have ours waiting at a higher rank when the next one opens.
- Otherwise its turns land all through the slot. We start a little behind it and run faster: the
  first few are stale, at a fee each, but a chase that started ahead would lose them all.
"""

from collections import deque
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import median

# A rival that waits to see each turn cannot reach this rate.
_PIPELINING_TURNS_PER_SLOT = 3
_RECENT_SLOTS = 4
_READS_TO_MEASURE = 2
_MAX_SLOTS_APART = 6
_UNSTEADY_WAIT = 4
# Shares of a rival's pace: a slot that keeps it up, one that counts towards it, one that it rules.
_STEADY_SHARE, _USUAL_SHARE, _DOMINANT_SHARE = 0.7, 0.75, 0.6

# The rest were tuned in the simulation in tests/engine. Slots are slots' worth of a rival's turns.
_LATE_START = 0.55  # of the time in which a send still reaches the slot being made
_SPARE_DEPTH = 2
_OUTRANK_DEPTH_SLOTS = 1.3
# Nothing can overtake at a leader with no room, so a slot's worth may come in a burst.
_OUTRANK_SPEED = 5
_OVERTAKE_DEPTH_SLOTS = 2
_OVERTAKE_SPEED = 1.7
_OVERTAKE_LEAD_SLOTS = 0.4
_OVERTAKE_SPRINT_SLOTS = 1.1


class Tactic(Enum):
    SCOUT = auto()
    OUTRANK = auto()
    OVERTAKE = auto()
    FOLLOW = auto()  # as OVERTAKE but from the head itself, which can never be too far ahead


@dataclass(frozen=True, slots=True)
class Chase:
    tactic: Tactic
    lead_turns: int  # beyond the head, for a turn sent just after a read
    sends_per_slot: float
    sprint_until_turns: int  # beyond the head; from there on the usual spacing is safer
    depth: int
    start_slots: float = 0.0  # how long after a read its first turn is sent


class Rivals:
    def __init__(self) -> None:
        self.last_slot = -_RECENT_SLOTS  # when a rival last took a turn
        self._taken: dict[int, float] = {}  # by slot
        self._moves: deque[float] = deque(maxlen=5)
        self._tactic = Tactic.SCOUT
        self._early_scouts = 0
        self._steady_reads = self._reads = 0

    def moved(self, turns: int, slots: int) -> None:
        if slots > _MAX_SLOTS_APART:
            self._moves.clear()
        else:
            self._moves.append(turns / slots)
        self._reads += 1
        steady = bool(self._moves) and self._moves[-1] >= _STEADY_SHARE * max(self._moves)
        self._steady_reads = self._steady_reads + 1 if steady else 0

    def taken(self, slot: int, turns_per_slot: float) -> None:
        if not self.contested(slot):
            self._tactic = Tactic.SCOUT
            self._early_scouts = self._steady_reads = self._reads = 0
        self.last_slot = max(self.last_slot, slot)
        self._taken[slot] = self._taken.get(slot, 0) + turns_per_slot
        self._taken = {
            at: n for at, n in self._taken.items() if self.last_slot - at < _RECENT_SLOTS
        }

    def contested(self, slot: int) -> bool:
        return slot - self.last_slot < _RECENT_SLOTS

    def pipelining(self, slot: int, within_slots: int = _RECENT_SLOTS) -> bool:
        recent = (self._taken.get(slot - age, 0) for age in range(within_slots))
        return max(recent) >= _PIPELINING_TURNS_PER_SLOT

    def dominated(self, slot: int) -> bool:
        """Whether rivals took most of this slot."""
        return self._taken.get(slot, 0) > _DOMINANT_SHARE * self.turns_per_slot

    @property
    def measured(self) -> bool:
        return len(self._moves) >= _READS_TO_MEASURE

    @property
    def turns_per_slot(self) -> float:
        """The least of the usual slots, since a stale turn costs one fee and an early one many."""
        usual = median(self._moves) if self._moves else 0
        return min((move for move in self._moves if move >= _USUAL_SHARE * usual), default=0)

    @property
    def most_turns_per_slot(self) -> float:
        return max(self._moves, default=0)

    @property
    def scouting(self) -> bool:
        return self._tactic is Tactic.SCOUT

    def chase(self, delay_slots: float, patience_reads: int) -> Chase:
        """A scout waits for `patience_reads` of a steady pace, or several times that of any."""
        tactic = self._tactic
        if tactic in (Tactic.OVERTAKE, Tactic.FOLLOW):
            return self._overtake(tactic, delay_slots)
        faltered = bool(self._moves) and self._moves[-1] < self.turns_per_slot
        if tactic is Tactic.OUTRANK and not faltered:  # else it may not fill this slot
            return self._outrank(delay_slots)
        ready = max(self._steady_reads, self._reads // _UNSTEADY_WAIT) >= patience_reads
        return replace(self._outrank(delay_slots), tactic=Tactic.SCOUT, depth=int(ready))

    def _outrank(self, delay_slots: float) -> Chase:
        rate = self.turns_per_slot
        lead_turns = int(rate * (int(delay_slots) + 1))
        return Chase(
            Tactic.OUTRANK,
            lead_turns,
            sends_per_slot=_OUTRANK_SPEED * rate,
            sprint_until_turns=lead_turns + int(rate) + 1,
            depth=int(rate * (_OUTRANK_DEPTH_SLOTS + delay_slots)) + _SPARE_DEPTH,
            start_slots=_LATE_START * (1 - delay_slots % 1) if self._early_scouts else 0,
        )

    def _overtake(self, tactic: Tactic, delay_slots: float) -> Chase:
        rate, unseen_slots = self.turns_per_slot, int(delay_slots)
        lead_slots = unseen_slots + _OVERTAKE_LEAD_SLOTS if tactic is Tactic.OVERTAKE else 0
        return Chase(
            tactic,
            lead_turns=int(rate * lead_slots),
            sends_per_slot=_OVERTAKE_SPEED * rate,
            sprint_until_turns=int(rate * (unseen_slots + _OVERTAKE_SPRINT_SLOTS)),
            depth=int(rate * (_OVERTAKE_DEPTH_SLOTS + delay_slots)) + _SPARE_DEPTH,
        )

    def scouted(self, *, waited: bool) -> None:
        """After one that came too early the next goes later in the slot, when it may be full."""
        self._early_scouts += not waited
        if waited or self._early_scouts >= 2:
            self._tactic = Tactic.OUTRANK if waited else Tactic.OVERTAKE

    def overshot(self, tactic: Tactic) -> None:
        if tactic is Tactic.OUTRANK:
            self._tactic, self._early_scouts = Tactic.SCOUT, 1
        elif tactic is Tactic.OVERTAKE:
            self._tactic = Tactic.FOLLOW
