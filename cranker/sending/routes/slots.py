"""Which slot is in progress, and so which leaders to dial. Times are monotonic seconds."""

import math

_TRUSTED_SLOTS = 3  # for so long, a lower slot is taken to come from a node that lags
_GUESSED_SLOTS = 16  # leaders who skip their windows announce nothing


class SlotClock:
    """Estimates the current slot from the newest one reported and the time since."""

    def __init__(self) -> None:
        self.heard_slot = 0
        self._began_at = -math.inf

    def began(self, slot: int, now: float, slot_s: float) -> None:
        stale = now - self._began_at > _TRUSTED_SLOTS * slot_s
        if slot > self.heard_slot or (stale and slot < self.heard_slot):
            self.heard_slot, self._began_at = slot, now

    def slot(self, now: float, slot_s: float) -> int | None:
        passed_slots = (now - self._began_at) / slot_s
        return self.heard_slot + int(passed_slots) if passed_slots < _GUESSED_SLOTS else None
