"""Output that is longer than a pipe holds."""

import asyncio
import os
import select
import signal
import sys

import psutil

from tests.support.waiting import until

LENGTH = 300_000
PROGRAM = f"""
import typer
from cranker.cli import app, main

app.command("long")(lambda: typer.echo("x" * {LENGTH}))
main()
"""


async def test_none_is_lost_when_an_unbuffered_command_is_stopped_and_continued():
    read_end, write_end = os.pipe()
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-u", "-c", PROGRAM, "long", stdout=write_end
    )
    await until(lambda: not select.select([], [write_end], [], 0)[1])  # the pipe is full
    os.close(write_end)
    process.send_signal(signal.SIGSTOP)
    await until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    process.send_signal(signal.SIGCONT)
    with os.fdopen(read_end, "rb") as output:
        assert len(await asyncio.to_thread(output.read)) == LENGTH + 1
    assert await process.wait() == 0
