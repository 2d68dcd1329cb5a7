import asyncio
import inspect

from cranker.clock import monotonic


async def until(condition, timeout_s=60):
    """Return the first true value of `condition()`, which may be a coroutine."""
    async with asyncio.timeout(timeout_s):
        while True:
            asked_at = monotonic()
            value = condition()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
            # Looking must not starve what it waits for, least of all on a busy machine.
            await asyncio.sleep(min(0.05 + 5 * (monotonic() - asked_at), 0.5))
