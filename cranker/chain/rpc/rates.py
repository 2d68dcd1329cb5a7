"""How often an endpoint may be called: set by the operator, or learnt from its refusals.

Nothing here reads a clock or sleeps. Times are monotonic seconds.
"""

import math
from bisect import bisect_right
from collections import defaultdict, deque

from cranker.model.backoff import backoff_s

SEND_METHOD = "sendTransaction"

# Pacing a little under a limit absorbs the jitter between our timer and the endpoint's.
HEADROOM = 0.96

_MEMORY_S = 30.0  # two refusals further apart than this are taken for strays
_FIRST_HOLD_S = 5.0
_LONGEST_HOLD_S = 3600.0
_TRIAL_S = 10.0  # long enough to drain a token bucket at one request a second too many
_FIRST_RAISE = 0.2
_PERIOD_S = 10.0
_LATELY_S = 2.5
_MANY_REFUSALS = 6
_STRAY_SHARE = 0.03  # of requests, that an overloaded provider may refuse at random
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 4.0
_LEAST_READ_RATE = 3  # what the meanest plans give; a refusal below it is about something else
_TOGETHER_S = 5.0  # two methods refused within this time share a limit


def paced_interval_s(rate: float) -> float:
    return 1 / (rate * HEADROOM)


class Starts:
    """The start times of recent requests."""

    def __init__(self) -> None:
        self._times: list[float] = []

    def add(self, now: float) -> None:
        self._times.append(now)
        if now - self._times[0] > 2 * _MEMORY_S:
            del self._times[: bisect_right(self._times, now - _MEMORY_S)]

    def discard(self, started_at: float) -> None:
        place = bisect_right(self._times, started_at) - 1
        if place >= 0 and self._times[place] == started_at:
            del self._times[place]

    def since(self, moment: float) -> int:
        return len(self._times) - bisect_right(self._times, moment)

    def wait_s(self, rate: float, now: float) -> float:
        """How long until one more start keeps every window within the rate."""
        count = math.ceil(rate)
        if len(self._times) < count:
            return 0.0
        return max(0.0, self._times[-count] + count / rate - now)


class RateLimit:
    """One limit in requests a second. `rate` is None while none is known.

    A lone refusal only pauses. A second soon after lowers the rate to what was getting through.
    After a time at that rate a higher one is tried, ever more rarely while that keeps failing.
    """

    def __init__(self, ceiling: float | None, *, least: float) -> None:
        self.rate = ceiling
        self._ceiling = math.inf if ceiling is None else ceiling
        self._least = min(least, self._ceiling)
        self._starts = Starts()
        self._refusals = Starts()
        self._paused_until = -math.inf
        self._refused_at = -math.inf
        self.refusals_in_a_row = 0
        self._lowered_at = -math.inf
        self._proven: float | None = None  # to go back to, while a higher rate is on trial
        self._raise_by = _FIRST_RAISE
        self._hold_s = _FIRST_HOLD_S
        self._busy_s = 0.0  # spent near the present rate, which alone says anything about it
        self._accepted: deque[tuple[int, int]] = deque(maxlen=6)  # (period, count)

    def wait_s(self, now: float, share: float = 1.0) -> float:
        paced_s = 0.0 if self.rate is None else self._starts.wait_s(self.rate * share, now)
        return max(self._paused_until - now, paced_s)

    def started_since(self, moment: float) -> int:
        return self._starts.since(moment)

    def start(self, now: float) -> None:
        self._starts.add(now)

    def accepted(self, now: float) -> None:
        self.refusals_in_a_row = 0
        period = int(now // _PERIOD_S)
        count = self._accepted.pop()[1] if self._accepted and self._accepted[-1][0] == period else 0
        self._accepted.append((period, count + 1))

        if self.rate is None or self._starts.since(now - 2) < 1.4 * self.rate - 1:
            return
        self._busy_s += 1 / self.rate
        if self._busy_s < (self._hold_s if self._proven is None else _TRIAL_S):
            return
        if self._proven is not None:
            self._hold_s, self._raise_by = _FIRST_HOLD_S, min(2 * self._raise_by, 2.0)
        self._proven = self.rate if self.rate < self._ceiling else None
        higher = math.floor(self.rate + max(1.0, self.rate * self._raise_by))
        self.rate, self._busy_s = min(higher, self._ceiling), 0.0

    def refused(self, started_at: float, now: float, retry_after_s: float) -> None:
        self.forget(started_at)
        self.note_refusal(started_at, now)
        self.pause(now, retry_after_s)

    def note_refusal(self, started_at: float, now: float) -> None:
        passing = self._starts.since(started_at - 1)
        self._refusals.add(now)
        if started_at > self._refused_at:
            self.refusals_in_a_row += 1
            if self.refusals_in_a_row == 1 and self._keeps_refusing(now):
                self._accepted.clear()  # the limit is new, so what it once took says nothing
            self._learn(passing, now)
            self._refused_at = now
        elif self.rate is not None and started_at <= self._lowered_at:
            # Part of the burst that lowered the rate, and wrongly counted as passing then.
            self.rate = min(self.rate, max(passing, self._least, self._sustained(now)))

    def pause(self, now: float, retry_after_s: float) -> None:
        failures = max(1, self.refusals_in_a_row)
        pause_s = retry_after_s or backoff_s(failures, _FIRST_PAUSE_S, _LONGEST_PAUSE_S)
        self._paused_until = max(self._paused_until, now + pause_s)

    def forget(self, started_at: float) -> None:
        """A request that was refused took none of the endpoint's allowance."""
        self._starts.discard(started_at)

    def _keeps_refusing(self, now: float) -> bool:
        refusals = self._refusals.since(now - _LATELY_S)
        return refusals >= max(_MANY_REFUSALS, _STRAY_SHARE * self._starts.since(now - _LATELY_S))

    def _learn(self, passing: int, now: float) -> None:
        if passing < max(self._least, self._sustained(now)):
            return  # more than this has been getting through, so the rate is not the cause
        if self._proven is not None:
            self.rate = self._proven
            self._hold_s = min(12 * self._hold_s, _LONGEST_HOLD_S)
        elif now - self._refused_at <= _MEMORY_S:
            self._hold_s = _FIRST_HOLD_S
            self.rate = max(self._lower(passing, now), self._least, self._sustained(now))
        else:
            return
        self.rate = min(self.rate, self._ceiling)
        self._proven, self._raise_by, self._busy_s = None, _FIRST_RAISE, 0.0
        self._lowered_at = now

    def _lower(self, passing: int, now: float) -> float:
        if self.rate is None or passing < 0.7 * self.rate:
            return passing
        # One second flatters a token bucket; the mean since it was last empty does not.
        mean = self._starts.since(self._refused_at) / (now - self._refused_at)
        # Plans come in whole numbers, and our own pause drags the mean down.
        likely = max(math.ceil(mean - 0.25), round(0.7 * self.rate))
        return min(passing, likely, 0.98 * self.rate)

    def _sustained(self, now: float) -> int:
        """The best rate that the endpoint kept up for a whole period in the last minute."""
        oldest = now // _PERIOD_S - len(self._accepted)
        counts = (count for period, count in self._accepted if period >= oldest)
        return int(max(counts, default=0) / _PERIOD_S)


class Allowance:
    """An endpoint's limits: one for each method, and one on all requests together.

    A refusal pauses its method alone.
    """

    def __init__(self, request_rate: float | None, send_rate: float | None) -> None:
        self.requests = RateLimit(request_rate, least=_LEAST_READ_RATE)
        self.sends = RateLimit(send_rate, least=1)
        self._methods = defaultdict(
            lambda: RateLimit(None, least=_LEAST_READ_RATE), {SEND_METHOD: self.sends}
        )
        self._reads = Starts()
        self._first_refused_at: dict[str, float] = {}  # in each method's latest run of refusals

    def send_interval_s(self, now: float) -> float:
        rate = min(self.sends.rate or math.inf, self._room_for_sends(now))
        return paced_interval_s(rate)

    def wait_s(self, method: str, now: float) -> float:
        share = 0.995 if method == SEND_METHOD else HEADROOM
        wait_s = max(self._methods[method].wait_s(now, share), self.requests.wait_s(now, share))
        if method == SEND_METHOD or self.requests.rate is None:
            return wait_s
        if sending := self.sends.started_since(now - 2):
            # A send cannot wait, so reads leave room for twice as many as there have been.
            kept = min(self._room_for_sends(now), sending + 1)
            wait_s = max(wait_s, self._reads.wait_s((self.requests.rate - kept) * HEADROOM, now))
        return wait_s

    def start(self, method: str, now: float) -> None:
        self.requests.start(now)
        self._methods[method].start(now)
        if method != SEND_METHOD:
            self._reads.add(now)

    def accepted(self, method: str, now: float) -> None:
        self.requests.accepted(now)
        self._methods[method].accepted(now)

    def refused(self, method: str, started_at: float, now: float, retry_after_s: float) -> None:
        own = self._methods[method]
        own.refused(started_at, now, retry_after_s)
        self.requests.forget(started_at)
        if method == SEND_METHOD:
            return  # a limit on all requests will refuse reads too, and is learnt from those
        if own.refusals_in_a_row <= 1:  # a method that is always refused shows no rate
            self._first_refused_at[method] = now
            if sum(now - at < _TOGETHER_S for at in self._first_refused_at.values()) > 1:
                self.requests.note_refusal(started_at, now)

    def pause(self, method: str, now: float, seconds: float) -> None:
        self._methods[method].pause(now, seconds)

    def _room_for_sends(self, now: float) -> float:
        if self.requests.rate is None:
            return math.inf
        reading = math.ceil(1.25 * self._reads.since(now - 4) / 4) + 1
        return self.requests.rate - min(reading, self.requests.rate / 2)
