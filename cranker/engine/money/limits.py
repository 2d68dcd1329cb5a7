"""A loss limit that holds however the transactions in flight turn out."""

from collections import deque

from cranker.model.constants import HOUR_S
from cranker.model.records import LossHistory


class LossLimit:
    """Measures loss from a peak of the books: over any hour, and over all time."""

    def __init__(self, hourly_lamports: int, total_lamports: int, history: LossHistory) -> None:
        self.hourly_lamports = hourly_lamports
        self.total_lamports = total_lamports
        self.held_lamports = 0  # what everything signed and not yet counted could cost
        self.restore(history)

    def restore(self, history: LossHistory) -> None:
        self._net_lamports = 0
        # The books just before each loss, kept only while nothing later stood as high.
        self._peaks: deque[tuple[float, int]] = deque()
        self._below_peak_lamports = 0
        for at, lamports in history.last_hour:
            self.count(lamports, at)
        self._below_peak_lamports = history.below_peak_lamports

    def set(self, hourly_lamports: int, total_lamports: int) -> None:
        self.hourly_lamports, self.total_lamports = hourly_lamports, total_lamports

    def hold(self, lamports: int) -> None:
        """A negative amount is released."""
        self.held_lamports += lamports

    def count(self, lamports: int, at: float) -> None:
        if lamports < 0:
            while self._peaks and self._peaks[-1][1] <= self._net_lamports:
                self._peaks.pop()
            self._peaks.append((at, self._net_lamports))
        self._net_lamports += lamports
        self._below_peak_lamports = max(0, self._below_peak_lamports - lamports)

    def hourly_room_lamports(self, now: float) -> int:
        while self._peaks and self._peaks[0][0] < now - HOUR_S:
            self._peaks.popleft()
        fall = max(0, self._peaks[0][1] - self._net_lamports) if self._peaks else 0
        return self.hourly_lamports - fall - self.held_lamports

    def total_room_lamports(self) -> int:
        return self.total_lamports - self._below_peak_lamports - self.held_lamports

    def room_lamports(self, now: float) -> int:
        return min(self.hourly_room_lamports(now), self.total_room_lamports())
