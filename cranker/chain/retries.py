"""Making a call again until a node that lags, throttles or is down answers it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    stop_never,
)

from cranker.chain.errors import ChainError, RateLimited
from cranker.model.backoff import backoff_s

T = TypeVar("T")

_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 30.0


def pause_s(failures: int) -> float:
    """The usual wait after this many failures in a row."""
    return backoff_s(failures, _FIRST_PAUSE_S, _LONGEST_PAUSE_S)


async def with_retries(
    call: Callable[[], Awaitable[T]],
    *,
    attempts: int | None = 6,
    first_s: float | None = None,
    longest_s: float = _LONGEST_PAUSE_S,
    when: Callable[[ChainError], bool] = lambda _: True,
    failed: Callable[[str], None] = lambda _: None,
    pause: Callable[[float], Awaitable[None]] = asyncio.sleep,
) -> T:
    """Backs off, and obeys Retry-After, up to `longest_s`. With no `attempts` it never gives up.

    Only errors that pass `when` are tried again, and `failed` is told of each of those.
    """

    def wait_s(state: RetryCallState) -> float:
        error = _error_of(state)
        asked_s = error.retry_after_s if isinstance(error, RateLimited) else 0.0
        own_s = backoff_s(state.attempt_number, first_s or _FIRST_PAUSE_S, longest_s)
        return max(own_s, min(asked_s, longest_s))

    async def attempt() -> T:
        return await call()

    retrying = AsyncRetrying(
        retry=retry_if_exception(lambda error: isinstance(error, ChainError) and when(error)),
        stop=stop_never if attempts is None else stop_after_attempt(attempts),
        wait=wait_s,
        sleep=pause,
        before_sleep=lambda state: failed(str(_error_of(state))),
        reraise=True,
    )
    return await retrying(attempt)


def _error_of(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None
