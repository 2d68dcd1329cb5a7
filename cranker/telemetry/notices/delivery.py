"""Sends one notice, or one heartbeat. No fault that is returned quotes a URL or a reply."""

import asyncio
import json
import os
import sys
from collections.abc import Mapping
from subprocess import DEVNULL, PIPE

import aiohttp

from cranker.processes import end_process
from cranker.telemetry.notices import worker

NOT_UNDERSTOOD = "is not a URL that apprise understands"

_DEADLINE_S = 60.0  # a busy machine may be slow to start the worker
_HEARTBEAT_DEADLINE_S = 10.0
_FAULTS = {
    0: None,
    worker.NOT_UNDERSTOOD: NOT_UNDERSTOOD,
    worker.NOT_DELIVERED: "cannot be reached, or refused the message",
}


async def deliver(url: str, title: str, body: str, proxies: Mapping[str, str]) -> str | None:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not (name.upper().startswith("CRANKER_") or name.upper().endswith("_PROXY"))
    }
    try:
        # The URL goes by a pipe, since any user can read a process's arguments.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", worker.__name__),
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            env={**inherited, **proxies},
        )
    except OSError as error:
        return f"was not tried ({error.strerror})"
    try:
        async with asyncio.timeout(_DEADLINE_S):
            await process.communicate(json.dumps([url, title, body]).encode())
    except TimeoutError:
        return f"did not answer within {_DEADLINE_S:g} s"
    finally:
        code = await end_process(process)
    return _FAULTS.get(code, f"was not tried (the sender ended with {code})")


async def beat(url: str, proxy: str | None) -> str | None:
    timeout = aiohttp.ClientTimeout(total=_HEARTBEAT_DEADLINE_S)
    try:
        async with aiohttp.request("GET", url, proxy=proxy, timeout=timeout) as reply:
            return None if reply.ok else f"answers HTTP {reply.status}"
    except (aiohttp.ClientError, TimeoutError, ValueError):
        return "cannot be reached"
