"""How deep and how closely to send, from the measured slot time, delay and capacity.

A leader with room runs each turn as it arrives, so those turns are exposed to the link's jitter.
A leader with none queues them and later runs them by rank, so queued turns need no luck. We
therefore send faster than the leader works, until a backlog waits there.
"""

from collections import deque
from math import ceil, inf
from statistics import median_high

from cranker.model.constants import WINDOW_SLOTS

_FIRST_SLOT_S = 0.4  # replaced after two reads
_FIRST_PER_SLOT = 8  # transactions: the full turns that the lowest account limit takes
_FIRST_SPACING_S = 0.01  # about the jitter of a good link; kept until a slot has been filled
_LEAST_SPACING_S = 0.002  # what the event loop's timers can keep
_OVERDRIVE = 1.3  # sends for each one that the leader takes, while a backlog builds
_RISING_OVERDRIVE = 1.5  # the same while no slot has been full
_QUEUED_OVERDRIVE = 2.5  # the same behind a full slot, where order does not matter
_DISTANCE_SLOTS = 0.6  # by which a far leader, or a late send, exceeds the least delay
# So that a turn's copies too reach a far leader in time. With the delay, it is less than the window
# that the next leader is told of.
_BACKLOG_SLOTS = 3
_MAX_DEPTH = 200  # transactions; statuses for these fit one call
_WIDENING = 1.25  # of the spacing, at a gap that copies cannot cure
_NARROWING = 0.98  # of the spacing, for each slot of progress
_ROUGH_GAPS = 2.5  # lately among exposed turns, from which starting a backlog counts as hard
_GAP_MEMORY = 0.995  # for each slot of progress
_RESTART_SLOTS, _ROUGH_RESTART_SLOTS = 0.25, 4.0  # lost while a backlog is built again
_CAPACITY_SAMPLES = 12  # three leaders' worth


def window_of(slot: int) -> int:
    """The leader window that a send in this slot is sure to reach.

    Some providers send to the next leader only in the second half of a window.
    """
    return (slot + WINDOW_SLOTS // 2) // WINDOW_SLOTS


def depth_for(per_slot: float, delay_slots: float) -> int:
    """The transactions to keep ahead of the head, for a leader that takes this many a slot."""
    return min(_MAX_DEPTH, ceil(per_slot * (_BACKLOG_SLOTS + delay_slots)))


class Capacity:
    """How many of our transactions a slot takes."""

    def __init__(self, per_slot: int) -> None:
        self.per_slot = per_slot
        self._full_slots: deque[int] = deque(maxlen=_CAPACITY_SAMPLES)

    @property
    def rising(self) -> bool:
        return not self._full_slots

    def sample(self, landed: int, *, full: bool) -> None:
        """A slot is `full` if it left turns waiting. Any other shows only a lower bound."""
        if full:
            # One low sample may be a late leader, so the first must outvote the estimate.
            self._full_slots.extend([self.per_slot] * self.rising + [landed])
            self.per_slot = median_high(self._full_slots)
        elif landed > self.per_slot:
            self._full_slots.clear()
            self.per_slot = landed


class Pace:
    """One estimate for all runs, which share the endpoints and the leader."""

    def __init__(self) -> None:
        self.slot_s = _FIRST_SLOT_S
        self.wallet = Capacity(_FIRST_PER_SLOT)  # behind one write lock
        self.block = Capacity(_FIRST_PER_SLOT)
        self._reads: deque[tuple[int, float]] = deque(maxlen=16)
        self._delays_s: deque[float] = deque(maxlen=16)
        self._safe_spacing_s = 0.0
        self._exposed_gaps = 0.0

    def read(self, slot: int, now: float) -> None:
        self._reads.append((slot, now))
        first_slot, first_at = self._reads[0]
        if slot - first_slot >= 2:
            self.slot_s = min(2.0, max(0.01, (now - first_at) / (slot - first_slot)))

    def landed(self, age_s: float, *, queued: bool) -> None:
        """The age at a read of the newest turn that it shows, and whether that turn had queued."""
        if not queued or age_s < self.delay_s:
            self._delays_s.append(age_s)
        self._safe_spacing_s *= _NARROWING
        self._exposed_gaps *= _GAP_MEMORY

    def exposed_gap(self, *, widen: bool) -> None:
        self._exposed_gaps += 1
        if widen:
            self._safe_spacing_s = min(self.slot_s, self.spacing_s(queued=False) * _WIDENING)

    @property
    def delay_s(self) -> float:
        """The least time from a send to the read that shows it: one that just made its slot."""
        return min(self._delays_s, default=self.slot_s / 2)

    @property
    def delay_slots(self) -> float:
        return min(self.delay_s / self.slot_s, WINDOW_SLOTS)

    @property
    def overdue_s(self) -> float:
        """A read this long after a send should show it, even from a distant leader with room."""
        return self.delay_s + _DISTANCE_SLOTS * self.slot_s

    @property
    def rough(self) -> bool:
        """Whether lines tend to break before they have a backlog."""
        return self._exposed_gaps >= _ROUGH_GAPS

    def restart_slots(self, interval_s: float) -> float:
        """What a new ladder costs. Sends too slow to build a backlog have none to lose."""
        builds = interval_s * self.wallet.per_slot * _OVERDRIVE < self.slot_s
        return _ROUGH_RESTART_SLOTS if self.rough and builds else _RESTART_SLOTS

    def per_slot(self, interval_s: float) -> float:
        """The transactions a slot that one wallet can land, with this time between sends."""
        return min(self.wallet.per_slot, self.slot_s / interval_s if interval_s else inf)

    def queues(self, position: int, since_read_s: float, *, surely: bool) -> bool:
        """Whether a send this far behind the head arrives before the slot that will run it."""
        arrival_slots = (since_read_s + self.delay_s) / self.slot_s + _DISTANCE_SLOTS * surely
        return position // self.wallet.per_slot > arrival_slots

    def spacing_s(self, *, queued: bool) -> float:
        per_slot = self.wallet.per_slot
        if queued:
            return max(_LEAST_SPACING_S, self.slot_s / (per_slot * _QUEUED_OVERDRIVE))
        overdrive = _RISING_OVERDRIVE if self.wallet.rising else _OVERDRIVE
        unproven = self.wallet.rising and per_slot == _FIRST_PER_SLOT
        least_s = _FIRST_SPACING_S if unproven else _LEAST_SPACING_S
        return max(least_s, self._safe_spacing_s, self.slot_s / (per_slot * overdrive))
