"""Naming what holds a run back, when it is turned well below the chain's limit."""

from statistics import mode

from cranker.engine import tuning
from cranker.model.reasons import Slowdown


class Speed:
    def __init__(self) -> None:
        self.slowdown: Slowdown | None = None
        self._reads: list[tuple[Slowdown | None, float]] = []

    def note(self, holdup: Slowdown | None, share: float) -> bool:
        """One read: its holdup, and the share of a slot that landed. True if that is news."""
        self._reads.append((holdup, share))
        if len(self._reads) < tuning.SLOW_READS:
            return False
        slow = sum(share for _, share in self._reads) < tuning.SLOW_SHARE * len(self._reads)
        cause = mode([holdup for holdup, _ in self._reads if holdup] or [Slowdown.GAPS])
        before, self.slowdown, self._reads = self.slowdown, cause if slow else None, []
        return self.slowdown is not before
