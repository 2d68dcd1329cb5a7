"""Starts the product's processes by forking, since imports take most of a short test's time.

Each is a real process with its own environment, signals and exit. Only its imports are shared.
"""

import asyncio
import atexit
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from cranker.localnet.handle import Localnet

_LONGEST_LINE_BYTES = 2**20


@cache
def _server():
    """It ends when this process does. Its streams are pipes, as its forks' will be."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py")]
    with theirs:
        process = subprocess.Popen(
            command, stdin=theirs, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    atexit.register(ours.close)
    return ours, process


class Fork:
    """As much of `asyncio.subprocess.Process` as the tests use."""

    def __init__(self, pid, status, stdout=None, stderr=None):
        self.pid, self.stdout, self.stderr, self.returncode = pid, stdout, stderr, None
        self._ended = asyncio.create_task(self._hear_the_end(status))

    async def wait(self):
        await asyncio.shield(self._ended)
        return self.returncode

    async def communicate(self):
        out, err = await asyncio.gather(self.stdout.read(), self.stderr.read())
        await self.wait()
        return out, err

    def send_signal(self, number):
        if self.returncode is not None:
            raise ProcessLookupError
        with suppress(ProcessLookupError):  # its exit code is on the way
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def _hear_the_end(self, status):
        self.returncode = int(await status.read())


async def fork(module, *arguments, env, cwd, stdin=None, stdout=None, stderr=None):
    """`python -m module`. A stream is a descriptor, or `subprocess`'s PIPE or STDOUT."""
    request = {"module": module, "arguments": arguments, "environment": env, "folder": cwd}
    requests, server = _server()
    with ExitStack() as theirs:

        async def pipe():
            read_end, write_end = os.pipe()
            theirs.callback(os.close, write_end)
            reader = asyncio.StreamReader(_LONGEST_LINE_BYTES)
            await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(read_end, "rb", 0)
            )
            return reader, write_end

        stdin = stdin or theirs.enter_context(Path(os.devnull).open()).fileno()  # noqa: ASYNC230
        out, stdout = await pipe() if stdout == subprocess.PIPE else (None, stdout)
        err, stderr = await pipe() if stderr == subprocess.PIPE else (None, stderr)
        status, status_end = await pipe()
        streams = [stdin, stdout, stdout if stderr == subprocess.STDOUT else stderr, status_end]
        socket.send_fds(requests, [json.dumps(request, default=str).encode()], streams)
    if not (pid := await status.readline()):
        raise RuntimeError(f"the fork server ended:\n{server.communicate()[0].decode()}")
    return Fork(int(pid), status, out, err)


class ForkedLocalnet(Localnet):
    async def _spawn(self, control):
        place = {"env": dict(os.environ), "cwd": Path.cwd()}
        streams = {"stdin": control.fileno(), "stdout": 1, "stderr": 2}
        return await fork("cranker.localnet.process", "0", **place, **streams)
