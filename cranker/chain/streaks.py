"""Says when a call that is made again and again keeps failing, and when it works again."""

import structlog

from cranker.chain.errors import ChainError

log = structlog.get_logger()

_LASTING_FAILURES = 5


class Streak:
    """An endpoint can be healthy and yet refuse one method, which nothing else would report."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._failures = 0

    @property
    def lasting(self) -> bool:
        return self._failures >= _LASTING_FAILURES

    def failed(self, error: ChainError) -> None:
        self._failures += 1
        if self._failures == _LASTING_FAILURES:
            log.warning("calls_failing", job=self._job, problem=str(error))
        else:
            log.debug("call_failed", job=self._job, problem=str(error))

    def worked(self) -> None:
        if self.lasting:
            log.info("calls_working", job=self._job)
        self._failures = 0
