"""For tests that need a program which the machine may not have."""

import contextlib
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"{tool} is not on PATH")


def output_of(*command, cwd=ROOT, **options):
    """What a command prints. The test fails, showing all of it, if the command does."""
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextlib.contextmanager
def reserved_address():
    """For a program that cannot say which port it was given.

    The port stays bound but does not listen: a server that names it can have it, and one that
    asks for any free port is given another.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@contextlib.contextmanager
def running(*command, log, **options):
    """A program in the background, whose output is shown if the test fails."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()
            print(log.read_text()[-5_000:])
