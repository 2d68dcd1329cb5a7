"""Which slot is in progress, and so which leaders a send is for. Times are monotonic seconds."""

import math

from cranker.model.constants import WINDOW_SLOTS

_TRUSTED_SLOTS = 3  # for so long, a lower slot is taken to come from a node that lags
_GUESSED_SLOTS = 16  # leaders who skip their windows announce nothing


class SlotClock:
    """Estimates the current slot from the newest one reported and the time since."""

    def __init__(self) -> None:
        self._slot = 0
        self._began_at = -math.inf

    def began(self, slot: int, now: float, slot_s: float) -> None:
        stale = now - self._began_at > _TRUSTED_SLOTS * slot_s
        if slot > self._slot or (stale and slot < self._slot):
            self._slot, self._began_at = slot, now

    def slot(self, now: float, slot_s: float) -> int | None:
        passed_slots = (now - self._began_at) / slot_s
        return self._slot + int(passed_slots) if passed_slots < _GUESSED_SLOTS else None


def target_slots(slot: int, *, next_leader_only: bool = False) -> range:
    """The first slots of the windows that a send made in this slot is for.

    They are the current one and the next. In a window's last slot the one after those is added:
    news of a slot comes late and a send takes time, so the next window may be open on arrival.
    """
    current = slot - slot % WINDOW_SLOTS
    first = current + WINDOW_SLOTS if next_leader_only else current
    return range(first, slot + WINDOW_SLOTS + 2, WINDOW_SLOTS)
