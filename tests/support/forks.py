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
from pathlib import Path
from tempfile import TemporaryDirectory

from cranker.localnet.handle import Localnet

ADDRESS = "TEST_FORK_SERVER"
_CHECKOUT = Path(__file__).parents[2]
_LONGEST_LINE_BYTES = 2**20


def share_a_server():
    """Start one for this process and its children, unless it has one. It ends with this process."""
    if ADDRESS in os.environ:
        return
    folder = TemporaryDirectory(prefix="cranker-forks-")
    os.environ[ADDRESS] = f"{folder.name}/requests"
    command = [sys.executable, "-m", "tests.support.fork_server"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as requests:
        requests.bind(os.environ[ADDRESS])
        # Its output is a pipe, as its forks' will be.
        server = subprocess.Popen(command, stdin=requests, stdout=subprocess.PIPE, cwd=_CHECKOUT)
    atexit.register(folder.cleanup)
    atexit.register(server.stdout.close)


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
    share_a_server()
    with ExitStack() as theirs:
        requests = theirs.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        requests.connect(os.environ[ADDRESS])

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
        raise RuntimeError("the fork server ended")
    return Fork(int(pid), status, out, err)


async def fork_worker():
    """How a forked daemon starts a rehearsal worker. The demo's and rehearsal's tests do not."""
    ours, theirs = socket.socketpair()
    with theirs, Path(os.devnull).open("w") as nowhere:  # noqa: ASYNC230
        streams = {"stdin": theirs.fileno(), "stdout": theirs.fileno(), "stderr": nowhere.fileno()}
        worker = await fork("cranker.rehearsal.svm.worker", env={}, cwd=Path.cwd(), **streams)
    worker.stdout, worker.stdin = await asyncio.open_connection(sock=ours)
    return worker


class ForkedLocalnet(Localnet):
    async def _spawn(self, control):
        place = {"env": dict(os.environ), "cwd": Path.cwd()}
        streams = {"stdin": control.fileno(), "stdout": 1, "stderr": 2}
        return await fork("cranker.localnet.process", "0", **place, **streams)
