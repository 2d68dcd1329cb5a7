import asyncio
import inspect


async def until(condition, timeout_s=60):
    """Return the first true value of `condition()`, which may be a coroutine."""
    async with asyncio.timeout(timeout_s):
        while True:
            value = condition()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
            await asyncio.sleep(0.05)
