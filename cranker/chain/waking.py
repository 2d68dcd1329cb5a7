"""A wake-up call for a loop that otherwise runs on a timer."""

import asyncio
from contextlib import suppress


class Alarm:
    """Rings made while the loop is busy are kept, and count as one."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, timeout_s: float | None = None) -> bool:
        """True if it rang, False if the time ran out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._rung.wait()
        rung = self._rung.is_set()
        self._rung.clear()
        return rung
