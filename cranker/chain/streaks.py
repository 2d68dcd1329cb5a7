"""Logs when a repeated call keeps failing, and when it recovers."""

import structlog

from cranker.chain.errors import ChainError, Interrupted
from cranker.clock import monotonic

log = structlog.get_logger()

_LASTING_FAILURES = 5
# A job that is no longer tried cannot show that it works again.
_TROUBLE_LIFE_S = 15.0


class Streak:
    """Consecutive failures of one call. A healthy endpoint may still refuse one method."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._failures = 0
        self._problem, self._failed_at = "", 0.0

    @property
    def lasting(self) -> bool:
        return self._failures >= _LASTING_FAILURES

    @property
    def trouble(self) -> str | None:
        if self.lasting and monotonic() - self._failed_at < _TROUBLE_LIFE_S:
            return f"{self._job} keeps failing: {self._problem}"
        return None

    def failed(self, error: ChainError) -> None:
        if isinstance(error, Interrupted):
            return
        self._failures += 1
        self._problem, self._failed_at = str(error), monotonic()
        if self._failures == _LASTING_FAILURES:
            log.warning("calls_failing", job=self._job, problem=str(error))
        else:
            log.debug("call_failed", job=self._job, problem=str(error))

    def worked(self) -> None:
        if self.lasting:
            log.info("calls_working", job=self._job)
        self._failures = 0
