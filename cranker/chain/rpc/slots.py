"""Estimates of an endpoint's current slot, and of whether it still advances.

Nothing here reads a clock. Times are monotonic seconds.
"""

from collections import deque

# The most by which one wrong reply can put a slot ahead: eight leaders' windows.
AHEAD_SLOTS = 32
STILL_S = 6.0

_BEHIND_SLOTS = 128  # finality, and the slowest node behind a balancer
_DRIFT = 0.2  # of the slots that should have passed
_MEASURE_S = 2.0
_FASTEST_RATE = 200.0  # slots a second; a longer jump was a restart or another node
_KINDS_OF_SLOT = 4  # a node that stands still has one for each commitment


class SlotClock:
    """The last slot that was believed, carried forward at the measured rate."""

    def __init__(self) -> None:
        self.slot: int | None = None
        self._slot_at = 0.0
        self._doubted: int | None = None
        self._skipped_slots: int | None = None  # the slot less the block height
        self._rate = 0.0
        self._mark: tuple[int, float] | None = None  # from which the rate is being measured

    @property
    def height(self) -> int | None:
        return None if self._skipped_slots is None else (self.slot or 0) - self._skipped_slots

    def set_height(self, height: int, slot: int) -> None:
        self._skipped_slots = slot - height

    def doubt(self, slot: int, now: float) -> None:
        """A slot that does not fit is believed once the next such one agrees with it."""
        if self._doubted is not None and abs(slot - self._doubted) <= AHEAD_SLOTS:
            self.set(slot, now)
        self._doubted = slot

    def fits(self, slot: int, asked_at: float, now: float, *, past: bool = False) -> bool:
        """Whether a call made at `asked_at` could name this slot. A `past` one may be old."""
        if self.slot is None:
            return False
        least, most = (self._rate * (moment - self._slot_at) for moment in (asked_at, now))
        ahead = slot - self.slot
        if ahead > most * (1 + _DRIFT) + AHEAD_SLOTS:
            return False
        return past or ahead >= least - abs(least) * _DRIFT - _BEHIND_SLOTS

    def advance(self, slot: int, now: float) -> None:
        if self.slot is None or slot > self.slot:
            self.set(slot, now)

    def set(self, slot: int, now: float) -> None:
        self.slot, self._slot_at = slot, now
        marked_slot, marked_at = self._mark = self._mark or (slot, now)
        if now - marked_at >= _MEASURE_S:
            if 0 <= (rate := (slot - marked_slot) / (now - marked_at)) <= _FASTEST_RATE:
                self._rate = rate
            self._mark = (slot, now)


class Motion:
    """Detects a stuck node: one that reports only slots that it has lately reported."""

    def __init__(self) -> None:
        self._named: deque[int] = deque(maxlen=_KINDS_OF_SLOT)
        self.moved_at = 0.0
        self.still = False

    @property
    def slot(self) -> int:
        """The highest that it has lately reported."""
        return max(self._named, default=0)

    def saw(self, slot: int, asked_at: float, now: float) -> None:
        if slot not in self._named:
            self._named.append(slot)
            if slot == self.slot:  # a lower one is the same moment at another commitment
                self.moved_at, self.still = now, False
        elif asked_at - self.moved_at >= STILL_S:
            self.still = True
