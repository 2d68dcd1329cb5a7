"""Waiting out a node that lags, throttles or is down."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from cranker.chain.errors import ChainError, RateLimited

T = TypeVar("T")

_ATTEMPTS = 6
_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 30.0


def pause_s(failures: int) -> float:
    """How long to wait after this many failures in a row."""
    if failures == 0:
        return 0.0
    return min(_FIRST_PAUSE_S * 2.0 ** min(failures - 1, 16), _LONGEST_PAUSE_S)


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """Try a call a few times, so that one fault does not undo a long download or search."""
    failures = 0
    while True:
        try:
            return await call()
        except ChainError as error:
            failures += 1
            if failures == _ATTEMPTS:
                raise
            asked_s = error.retry_after_s if isinstance(error, RateLimited) else 0.0
            await asyncio.sleep(max(pause_s(failures), min(asked_s, _LONGEST_PAUSE_S)))
