"""When slots begin, measured in the time at which we hear of them."""

from collections import deque
from math import inf
from statistics import fmean, median

from cranker.engine import tuning
from cranker.model.constants import WINDOW_SLOTS

_SHORTEST_SLOT_S, _LONGEST_SLOT_S = 0.01, 2.0


class SlotClock:
    """A window's slots differ in length, so each place in it is measured apart."""

    def __init__(self) -> None:
        self.slot_s = tuning.FIRST_SLOT_S
        # To the node, by its quicker replies: a busy one is no further away.
        self.round_trip_s = 0.0
        self._slot, self._began_at = 0, -inf
        self._lengths_s = [self.slot_s] * WINDOW_SLOTS
        self._samples_s = [deque[float](maxlen=tuning.MEASURED_SLOTS) for _ in self._lengths_s]
        self._overruns_s = [0.0] * WINDOW_SLOTS
        self._round_trips_s: deque[float] = deque(maxlen=tuning.MEASURED_SLOTS)

    def began(self, slot: int, now: float) -> None:
        """An earlier slot comes from a node that lags, unless the later one has had no sequel."""
        silent = now - self._began_at > WINDOW_SLOTS * self.slot_s
        if slot > self._slot and self._began_at > -inf:
            self._measure(slot, (now - self._began_at) / (slot - self._slot))
        if slot > self._slot or (silent and slot < self._slot):
            self._slot, self._began_at = slot, now

    def read(self, slot: int, now: float) -> None:
        """The first read of a slot, which was asked for on the news of the next."""
        if slot + 1 == self._slot:
            self._round_trips_s.append(min(now - self._began_at, self.slot_s))
            self.round_trip_s = sorted(self._round_trips_s)[len(self._round_trips_s) // 4]
        self.began(slot + 1, now)

    @property
    def overrun_s(self) -> float:
        """By which the slot in progress may well be longer than is foreseen."""
        return self._overruns_s[self._slot % WINDOW_SLOTS]

    def slot_at(self, at: float) -> int:
        """Never less than the last slot heard of."""
        slot, ends_at = self._slot, self._began_at
        while slot < self._slot + tuning.GUESSED_SLOTS:
            if at < (ends_at := ends_at + self._lengths_s[slot % WINDOW_SLOTS]):
                break
            slot += 1
        return slot

    def start_of(self, slot: int) -> float:
        between = range(min(slot, self._slot), max(slot, self._slot))
        span_s = sum(self._lengths_s[each % WINDOW_SLOTS] for each in between)
        return self._began_at + (span_s if slot > self._slot else -span_s)

    def _measure(self, slot: int, length_s: float) -> None:
        length_s = min(_LONGEST_SLOT_S, max(_SHORTEST_SLOT_S, length_s))
        for each in range(max(self._slot, slot - WINDOW_SLOTS), slot):
            self._samples_s[each % WINDOW_SLOTS].append(length_s)
        usual_s = [median(samples) if samples else None for samples in self._samples_s]
        self.slot_s = fmean(each for each in usual_s if each)
        self._lengths_s = [each or self.slot_s for each in usual_s]
        self._overruns_s = [
            sorted(samples)[len(samples) * 3 // 4] - length_s if samples else 0.0
            for samples, length_s in zip(self._samples_s, self._lengths_s, strict=True)
        ]
