"""How large a bundle may be, and when the next can follow it."""

from math import inf

MAX_BUNDLE_TRANSACTIONS = 5

_ANTICIPATION_SLOTS = 0.9  # after a read; the slot ends a little before we read it
_TIMELY_SLOTS = 0.3  # after a read; a bundle sent later may miss its slot
_MAX_PREMATURE = 2.0
_TOO_BIG_READS = 2
_GROWING_WINS = 200  # transactions, after which a larger bundle is tried again


class Bundles:
    def __init__(self) -> None:
        self.size = MAX_BUNDLE_TRANSACTIONS
        self._landed_size = 0
        self._wins = 0
        self._premature = 0.0

    def follow_at(self, sent_at: float, read_at: float, slot_s: float, interval_s: float) -> float:
        """When to send the bundle after one sent at `sent_at`. It needs that one's slot to end."""
        timely = sent_at <= read_at + _TIMELY_SLOTS * slot_s
        room_for_a_retry = interval_s <= 0.55 * slot_s
        if timely and room_for_a_retry and self._premature < _MAX_PREMATURE:
            return read_at + _ANTICIPATION_SLOTS * slot_s
        return inf

    def landed(self, size: int) -> None:
        self._landed_size = max(self._landed_size, size)
        # Forgotten slowly once it has stopped us, since each new try costs a slot.
        fading = 0.01 if self._premature >= _MAX_PREMATURE else 0.1
        self._premature = max(0, self._premature - fading)
        self._wins += size
        if self._wins >= _GROWING_WINS:
            self.size, self._wins = min(MAX_BUNDLE_TRANSACTIONS, self.size + 1), 0

    def stalled(self, size: int, reads: int, *, anticipated: bool) -> bool:
        """Says whether the bundle may be too big for a block, and must be made anew."""
        self._premature += anticipated and reads == 1
        too_big = reads >= _TOO_BIG_READS and size > max(1, self._landed_size)
        if too_big:
            self.size = max(self._landed_size, (size + 1) // 2)
        return too_big
