"""Ends a child process."""

from asyncio.subprocess import Process
from contextlib import suppress


async def end_process(process: Process) -> int:
    with suppress(ProcessLookupError):
        process.kill()
    if process.stdin:
        process.stdin.close()
        # Input that it never read breaks the pipe, and asyncio logs that unless it is awaited.
        with suppress(ConnectionError):
            await process.stdin.wait_closed()
    return await process.wait()
