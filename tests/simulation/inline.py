"""The ledger's thread and the rehearsal workers, as tasks that take virtual time."""

import asyncio
import errno
import os
import pickle
from contextlib import closing, nullcontext, suppress
from itertools import count
from types import SimpleNamespace

from solders.signature import Signature

from cranker.clock import CLOCK, monotonic
from cranker.ledger.storage.writer import Writer
from cranker.rehearsal.svm import worker
from cranker.rehearsal.workers import messages
from tests.simulation.loop import PROCESS

_TRIAL_S = 0.002  # a worker reads the clock once for each turn that it tries


class Disk:
    def __init__(self, journaled):
        self.commit_s = 0.001
        self.full = False
        self.journaled = journaled  # the referee's set of signatures
        self._fatal_write = None

    def kill_at_journal_write(self, number, moment):
        """Kill its process at the `number`th from now, "before" or "after" the commit."""
        self._fatal_write = number, moment

    def kills(self, moment):
        number, fatal_moment = self._fatal_write or (0, None)
        if moment != fatal_moment:
            return False
        self._fatal_write = (number - 1, moment) if number > 1 else None
        return number == 1


class _Bell(nullcontext, asyncio.Event):
    """As much of a `threading.Condition` as those who hand work to the writer use."""

    def __init__(self):
        nullcontext.__init__(self)
        asyncio.Event.__init__(self)

    notify = asyncio.Event.set


class InlineWriter(Writer):
    """Writes to its process's `Disk`, which hears of every journal write."""

    def _start(self, waits):
        self._changed, self._process = _Bell(), PROCESS.get()
        self._db, self._journaled = None, []
        self._process.threads.append(asyncio.create_task(self._work(waits)))

    async def _work(self, waits):
        with closing(waits):
            for condition, wait_s in waits:
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait_s):
                        while not condition():
                            self._changed.clear()
                            await self._changed.wait()
                await asyncio.sleep(self._process.disk.commit_s)

    def _commit(self, db, works):
        if db is not self._db:
            self._adopt(db)
        if self._process.disk.full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._journaled.clear()
        *values, _ = super()._commit(db, [*works, lambda _: self._may_die("before")])
        self._process.disk.journaled.update(self._journaled)
        self._may_die("after")
        return values

    def _adopt(self, db):
        self._db = db
        db.execute("PRAGMA synchronous = OFF")  # the simulation's own machine does not fail
        db.create_function("journaled", 1, lambda raw: self._journaled.append(Signature(raw)))
        db.execute(
            """CREATE TEMP TRIGGER tell AFTER INSERT ON main.journal
            BEGIN SELECT journaled(new.signature); END"""
        )

    def _may_die(self, moment):
        if self._journaled and self._process.disk.kills(moment):
            self._process.kill()
            raise asyncio.CancelledError


class _Worker:
    """As much of a process, and of its input, as the pool uses."""

    def __init__(self):
        self.stdin, self.stdout = self, asyncio.StreamReader()
        self._requests = asyncio.Queue()
        self._task = asyncio.create_task(self._serve())
        self._task.add_done_callback(lambda _: self.stdout.feed_eof())
        PROCESS.get().threads.append(self._task)

    def write(self, frame):
        self._requests.put_nowait(pickle.loads(frame[messages.LENGTH.size :]))

    def kill(self):
        self._task.cancel()

    async def drain(self):
        pass

    close, wait, wait_closed = kill, drain, drain

    async def _serve(self):
        stages, readings = {}, count()
        CLOCK.set(
            SimpleNamespace(monotonic=lambda: next(readings) * _TRIAL_S, time=CLOCK.get().time)
        )
        while True:
            request = await self._requests.get()
            began_s = monotonic()
            reply = worker.answer(stages, request)
            await asyncio.sleep(monotonic() - began_s)
            self.stdout.feed_data(messages.frame(reply))


async def spawn_worker():
    return _Worker()
