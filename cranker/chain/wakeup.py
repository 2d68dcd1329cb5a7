"""A wake-up call for a loop that otherwise runs on a timer."""

import asyncio
from contextlib import suppress


class Wakeup:
    """Calls made while the loop is busy are kept, and count as one."""

    def __init__(self) -> None:
        self._notified = asyncio.Event()

    def notify(self) -> None:
        self._notified.set()

    async def wait(self, timeout_s: float | None = None) -> bool:
        """True if it was notified, False if the time ran out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._notified.wait()
        notified = self._notified.is_set()
        self._notified.clear()
        return notified
