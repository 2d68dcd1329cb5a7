"""The daemon's end of one worker process."""

import asyncio
import os
import pickle
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cranker.processes import end_process
from cranker.rehearsal.workers.messages import LENGTH, Crashed, Request, frame

_REPLY_DEADLINE_S = 60.0
# The rest of the environment may hold keys and secret URLs.
_INHERITED = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE")


class WorkerDied(Exception):
    pass


class Worker:
    """A handle on a worker process. Requests may precede its start, one at a time per caller."""

    def __init__(self, on_death: Callable[["Worker", Request | None, str], None]) -> None:
        """`on_death` gets the request that the worker was busy with, and the reason."""
        self.floor = asyncio.Lock()  # first come first served, so runs take time slices in turn
        self._on_death = on_death
        self._unsent: asyncio.Queue[Request] = asyncio.Queue()
        self._unanswered: deque[tuple[Request, asyncio.Future[Any] | None]] = deque()
        self._death: str | None = None

    async def ask(self, request: Request) -> Any:
        if self._death:
            raise WorkerDied(self._death)
        reply: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._unanswered.append((request, reply))
        self._unsent.put_nowait(request)
        return await reply

    def tell(self, request: Request) -> None:
        if not self._death:
            self._unanswered.append((request, None))
            self._unsent.put_nowait(request)

    async def run(self, start_in_s: float) -> None:
        """Returns when the process dies, and kills it when cancelled."""
        process = None
        try:
            await asyncio.sleep(start_in_s)
            process = await spawn_worker()
            assert process.stdin and process.stdout
            reason = await self._converse(process.stdin, process.stdout)
        except Exception as error:  # whatever it was, those who wait must be told
            reason = f"{type(error).__name__}: {error}"
        finally:
            if process:
                await end_process(process)
        self._death = f"the rehearsal worker died: {reason}"
        self._on_death(self, self._unanswered[0][0] if self._unanswered else None, reason)
        while self._unanswered:
            _, reply = self._unanswered.popleft()
            if reply and not reply.done():
                reply.set_exception(WorkerDied(self._death))

    async def _converse(self, stdin: asyncio.StreamWriter, stdout: asyncio.StreamReader) -> str:
        writing = asyncio.create_task(self._write(stdin))
        try:
            while not isinstance(message := await self._read(stdout), Crashed):
                _, reply = self._unanswered.popleft()
                if reply and not reply.done():
                    reply.set_result(message)
        except (EOFError, ConnectionError):
            return "it exited or was killed"
        except TimeoutError:
            return f"it gave no answer in {_REPLY_DEADLINE_S:.0f} s"
        else:
            return message.reason
        finally:
            writing.cancel()

    async def _write(self, stdin: asyncio.StreamWriter) -> None:
        # A closed pipe is for the reader to report. uvloop calls it a RuntimeError.
        with suppress(ConnectionError, RuntimeError):
            while True:
                stdin.write(frame(await self._unsent.get()))
                await stdin.drain()

    async def _read(self, stdout: asyncio.StreamReader) -> object:
        header = b""
        while not header:
            busy = bool(self._unanswered)
            try:
                async with asyncio.timeout(_REPLY_DEADLINE_S):
                    header = await stdout.readexactly(LENGTH.size)
            except TimeoutError:
                if busy:
                    raise
        async with asyncio.timeout(_REPLY_DEADLINE_S):
            return pickle.loads(await stdout.readexactly(*LENGTH.unpack(header)))


async def spawn_worker() -> asyncio.subprocess.Process:
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return await asyncio.create_subprocess_exec(
        sys.executable,
        "-P",
        "-m",
        "cranker.rehearsal.svm.worker",
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,  # it would break up the daemon's JSON log
        env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )
