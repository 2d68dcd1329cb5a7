"""Commands as subprocesses, with the settings of a `Daemon`."""

import os
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE

from tests.support.forks import fork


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
    place = {"env": operator.environment(), "cwd": operator.folder}
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as theirs, os.fdopen(write_end, "wb", 0) as ours:
        streams = {"stdin": theirs.fileno(), "stdout": PIPE, "stderr": PIPE}
        process = await fork("cranker", *arguments, **place, **streams)
        process.stdin = ours
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
