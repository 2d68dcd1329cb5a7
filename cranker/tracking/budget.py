"""The hour's budget for calls and downloaded bytes that earn nothing."""

from collections import Counter
from collections.abc import Callable
from math import inf

import structlog
from solders.pubkey import Pubkey

from cranker.clock import monotonic
from cranker.curta import RunHead
from cranker.model.constants import BYTES_A_CALL, HOUR_S
from cranker.model.events import CallBudgetChanged, Emit

log = structlog.get_logger()

_LOW = (
    "calls and downloads that earned nothing have used half of CRANKER_CALL_BUDGET_PER_HOUR, "
    "so new runs are taken up late"
)

_IDLE_CALLS, _IDLE_CALLS_A_WALLET = 300, 100  # in an hour, which the budget comes on top of
_CALLS_A_TURN = 20  # that a won turn pays for: more than it takes, and less than its least profit
_RESUMING_SHARE, _LOW_SHARE, _RECOVERED_SHARE = 0.05, 0.5, 0.9
_LEAST_LOW_S = 600.0
_MAX_OPENERS = 1_024


class CallBudget:
    """A bucket that holds an hour's calls. Bytes count as calls, and won turns put calls back."""

    def __init__(self, calls_per_hour: Callable[[], int], wallets: int, emit: Emit) -> None:
        self._emit, self._is_spent = emit, False
        self.downloaded_bytes = {"http": 0, "websocket": 0}  # since the start
        self._calls_per_hour = calls_per_hour
        self._idle_calls = _IDLE_CALLS + _IDLE_CALLS_A_WALLET * wallets
        self._spent_calls, self._counted_at = 0.0, monotonic()
        self._low_since = inf
        self._opened_bytes: Counter[Pubkey] = Counter()  # since the bucket was last full

    @property
    def low(self) -> bool:
        return self._low_since < inf

    @property
    def trouble(self) -> str | None:
        return _LOW if self.low else None

    @property
    def left_calls(self) -> float:
        self._spend(0)
        return self._calls_per_hour() - self._spent_calls

    @property
    def calls_per_s(self) -> float:
        return (self._calls_per_hour() + self._idle_calls) / HOUR_S

    def called(self) -> None:
        self._spend(1)

    def downloaded(self, transport: str, count_bytes: int) -> None:
        self.downloaded_bytes[transport] += count_bytes
        self._spend(count_bytes / BYTES_A_CALL)

    def won(self, turns: int) -> None:
        self._spend(-turns * _CALLS_A_TURN)

    def opened(self, head: RunHead) -> None:
        """So that a warning can name whose runs the calls went on."""
        if head.opener in self._opened_bytes or len(self._opened_bytes) < _MAX_OPENERS:
            self._opened_bytes[head.opener] += head.account_bytes

    def _spend(self, calls: float) -> None:
        now, budget = monotonic(), self._calls_per_hour()
        refill = (now - self._counted_at) * self.calls_per_s
        spent_calls = max(0.0, self._spent_calls - refill) + calls
        self._spent_calls = min(max(0.0, spent_calls), budget + 1)  # no debt outlasts its cause
        self._counted_at = now
        if self._spent_calls < 1:
            self._opened_bytes.clear()
        left = budget - self._spent_calls
        if not self.low and left < _LOW_SHARE * budget:
            self._low_since = now
            opener, run_bytes = next(iter(self._opened_bytes.most_common(1)), (None, 0))
            log.warning("call_budget_low", opener=opener, its_run_bytes=run_bytes, meaning=_LOW)
        elif now - self._low_since > _LEAST_LOW_S and left > _RECOVERED_SHARE * budget:
            self._low_since = inf
            log.info("call_budget_recovered")
        if (is_spent := left < _RESUMING_SHARE * budget * self._is_spent) != self._is_spent:
            self._is_spent = is_spent
            self._emit(CallBudgetChanged(is_spent))
