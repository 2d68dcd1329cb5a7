"""Notices when this process has not been running: SIGSTOP, a paused machine, heavy swapping."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from cranker.clock import monotonic

_BEAT_S = 0.25
_SHORTEST_PAUSE_S = 1.0
_RESUME_GRACE_S = 0.5  # connections that died meanwhile are found out only by using them


class Pauses:
    """Detects pauses of this process. Enter it with `with`, on the event loop."""

    def __enter__(self) -> Self:
        self._beat_at = monotonic()
        self._resumed_at = -math.inf
        self._beat()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    @property
    def resumed_at(self) -> float:
        """When the last pause ended."""
        now = monotonic()
        if now - self._beat_at > _BEAT_S + _SHORTEST_PAUSE_S:
            self._resumed_at = self._beat_at = now
        return self._resumed_at

    def may_have_spoilt(self, began_at: float) -> bool:
        """Whether a pause could explain the failure of what began then."""
        return began_at < self.resumed_at + _RESUME_GRACE_S

    def _beat(self) -> None:
        self._beat_at = max(self.resumed_at, monotonic())
        self._timer = asyncio.get_running_loop().call_later(_BEAT_S, self._beat)


@asynccontextmanager
async def timeout_excusing_pauses(seconds: float) -> AsyncIterator[None]:
    """Like asyncio.timeout, but a deadline that passed during a pause is set again."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def arm() -> asyncio.TimerHandle:
        return loop.call_later(seconds, expire, monotonic() + seconds)

    def expire(due_at: float) -> None:
        nonlocal timer
        if monotonic() - due_at > _BEAT_S:
            timer = arm()
        else:
            timeout.reschedule(loop.time())

    timer = arm()
    try:
        async with asyncio.timeout(None) as timeout:
            yield
    finally:
        timer.cancel()
