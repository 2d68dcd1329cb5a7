"""Whether an endpoint is fit to use, from what its calls have shown. Nothing here reads a clock."""

import math

import structlog

from cranker.chain.rpc.slots import Motion, SlotClock
from cranker.model.backoff import backoff_s

LAGGING_SLOTS = 4

_SICK_AFTER_FAILURES = 2  # one dropped connection is ordinary
_SICK_AFTER_REFUSED_METHODS = 4  # with no answer between them: a spent or revoked key
_SLOW_S = 0.25
_FIRST_GAP_S, _LONGEST_GAP_S = 0.05, 1.0
_FIRST_REST_S, _LONGEST_REST_S = 0.25, 30.0
_SURVEY_S = 20.0
_SHUN_METHOD_S = 60.0

log = structlog.get_logger()


class Health:
    def __init__(self, label: str) -> None:
        self.admitted = False  # its genesis hash is the cluster's
        self.wrong_cluster = False
        self.failures = 0  # in a row
        self.latency_s: float | None = None
        self.lag_slots = 0
        self.clock, self.motion = SlotClock(), Motion()
        self._label, self._failure = label, "not reached yet"
        self._logged = True, False  # good, and on the wrong cluster
        self._rests = 0
        self._rest_until = self._surveyed_at = -math.inf
        self._shunned_until: dict[str, float] = {}
        self._refused_methods: set[str] = set()

    @property
    def problem(self) -> str:
        if not self.admitted or self.failures >= _SICK_AFTER_FAILURES:
            return self._failure
        still = self.motion.still
        return f"it answers, but stands still at slot {self.motion.slot}" if still else ""

    @property
    def good(self) -> bool:
        return not self.problem

    @property
    def gap_s(self) -> float:
        """The least time between calls."""
        sick = self.failures >= _SICK_AFTER_FAILURES
        return backoff_s(self.failures, _FIRST_GAP_S, _LONGEST_GAP_S) if sick else 0.0

    def rank(self, method: str, now: float) -> tuple[int, ...]:
        """Lower is better. Small differences tie, which leaves the operator's order to decide."""
        return (
            not self.good,
            self.shuns(method, now),
            self.lag_slots > LAGGING_SLOTS,
            self.failures > 0,
            int((self.latency_s or 0) / _SLOW_S),
        )

    def shuns(self, method: str, now: float) -> bool:
        """Whether it has lately served this method badly."""
        return now < self._shunned_until.get(method, -math.inf)

    def check_due(self, now: float) -> bool:
        if self.failures or not self.admitted:
            return now >= self._rest_until
        return now >= self._surveyed_at + _SURVEY_S

    def surveyed(self, now: float, lag_slots: int) -> None:
        self._surveyed_at, self.lag_slots = now, lag_slots

    def admit(self) -> None:
        self.admitted, self.wrong_cluster = True, False
        self._log_change()

    def expel(self, problem: str, now: float) -> None:
        self.admitted, self.wrong_cluster, self.clock = False, True, SlotClock()
        self.failed(problem, now)

    def reached(self, slot: int, asked_at: float, now: float) -> None:
        """Take note of a slot that has been vetted."""
        self.clock.advance(slot, now)
        self.motion.saw(slot, asked_at, now)
        self._log_change()

    def answered(self, method: str, latency_s: float | None) -> None:
        self.failures = 0
        self._shunned_until.pop(method, None)
        self._refused_methods.clear()
        if latency_s is not None:
            self.latency_s = 0.8 * (self.latency_s or latency_s) + 0.2 * latency_s
        self._log_change()

    def shun(self, method: str, now: float) -> None:
        self._shunned_until[method] = now + _SHUN_METHOD_S

    def refused(self, method: str, words: str, now: float) -> None:
        self.shun(method, now)
        self._refused_methods.add(method)
        if len(self._refused_methods) >= _SICK_AFTER_REFUSED_METHODS:
            self.failed(f"refuses every method: {words}", now, for_sure=True)

    def failed(self, problem: str, now: float, *, for_sure: bool = False) -> None:
        self.failures = max(self.failures + 1, _SICK_AFTER_FAILURES if for_sure else 0)
        self._failure = problem
        if now >= self._rest_until:
            # The rest keeps growing for an endpoint that passes its check and then fails again.
            self._rests = self._rests + 1 if now < self._rest_until + 2 * _LONGEST_REST_S else 1
            self._rest_until = now + backoff_s(self._rests, _FIRST_REST_S, _LONGEST_REST_S)
        self._log_change()

    def _log_change(self) -> None:
        state = self.good, self.wrong_cluster
        if state == self._logged:
            return
        if self.good:
            log.info("endpoint_back", endpoint=self._label)
        elif self.wrong_cluster:
            log.error("endpoint_refused", endpoint=self._label, problem=self.problem)
        elif self.admitted or self.failures:
            log.warning("endpoint_down", endpoint=self._label, problem=self.problem)
        else:
            return  # it has answered, and is about to be admitted or expelled
        self._logged = state
