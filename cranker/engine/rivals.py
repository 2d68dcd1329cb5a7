"""How fast others turn a run, and so which turn will be next when ours reaches the leader."""

from collections import deque
from enum import IntEnum
from statistics import median

# A rival that waits to see each turn cannot reach this rate.
_PIPELINING_TURNS_PER_SLOT = 3
_RECENT_SLOTS = 4
_READS_TO_AIM = 2
_MAX_SLOTS_APART = 6
_LEAST_FULL_SLOT_TURNS = 7  # only a first guess at the aim hangs on this


class Aim(IntEnum):
    """Too far ahead and our turns are early; too near and they are stale. Results choose."""

    HEAD = 0
    FLOW = 1  # the rival's turns land all through a slot, and we slip in among them
    SLOT = 2  # its backlog fills each slot as it opens, so we outrank it in the next


class Rivals:
    def __init__(self) -> None:
        self.last_slot = -_RECENT_SLOTS  # when a rival last took a turn
        self._taken: dict[int, float] = {}  # by slot
        self._moves: deque[float] = deque(maxlen=5)
        self._aim: Aim | None = None
        self._misses = 0
        self.aim_proved = False

    def moved(self, turns: int, slots: int) -> None:
        if slots > _MAX_SLOTS_APART:
            self._moves.clear()
        else:
            self._moves.append(turns / slots)

    def taken(self, slot: int, turns_per_slot: float) -> None:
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

    @property
    def measured(self) -> bool:
        return len(self._moves) >= _READS_TO_AIM

    @property
    def turns_per_slot(self) -> float:
        """The least of the usual slots, since a stale turn costs one fee and an early one many."""
        if not self._moves:
            return 0.0
        usual = median(self._moves)
        return min(move for move in self._moves if move >= 0.75 * usual)

    def aim(self, slot_holds: int) -> Aim:
        """`slot_holds` is the most that we have seen a slot take from us."""
        if self._aim is not None:
            return self._aim
        filling = self.turns_per_slot >= max(_LEAST_FULL_SLOT_TURNS, 0.85 * slot_holds)
        return Aim.SLOT if filling else Aim.FLOW

    def lead_turns(self, aim: Aim, delay_slots: float) -> int:
        """The turns that will be gone when one sent just after a read is run."""
        if aim is Aim.SLOT:
            return int(self.turns_per_slot * (int(delay_slots) + 1))
        return int(self.turns_per_slot * delay_slots * 0.7) if aim is Aim.FLOW else 0

    def hit(self, aim: Aim) -> None:
        self._aim, self._misses, self.aim_proved = aim, 0, True

    def overshot(self, aim: Aim) -> None:
        self._aim, self._misses, self.aim_proved = Aim(max(0, aim - 1)), 0, False

    def fell_short(self, aim: Aim) -> None:
        self._misses += 1
        if self._misses >= 3 and not self.aim_proved:
            self._aim, self._misses = Aim(min(Aim.SLOT, aim + 1)), 0
        elif self._misses >= 8:
            self._misses, self.aim_proved = 0, False
