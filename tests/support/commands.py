"""Commands as subprocesses, with the settings of a `Daemon`."""

import asyncio
import sys
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE


async def succeeded(operator, *arguments):
    """Its standard output."""
    code, out, err = await operator.command(*arguments)
    assert code == 0, err
    assert "\x1b" not in out + err
    return out


async def refusal(operator, expected_code, *arguments):
    """The line with which it gave up."""
    code, out, err = await operator.command(*arguments)
    assert (code, out) == (expected_code, ""), err
    line = err.splitlines()[-1]
    assert line.startswith("cranker: ")
    return line


@asynccontextmanager
async def started(operator, *arguments):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "cranker", *arguments),
        env=operator.environment(),
        cwd=operator.folder,
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
