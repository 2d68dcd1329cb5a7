"""The one thread that writes the ledger."""

import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from cranker.clock import monotonic
from cranker.ledger.errors import LedgerError, explain
from cranker.ledger.journal import entries
from cranker.ledger.storage import database, file_guard
from cranker.model.backoff import backoff_s

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]
Waits = Generator[tuple[Callable[[], object], float], None, None]  # for what, and how many seconds

MAX_WAITING = 4_096
MAX_GROUP = 256
FIRST_RETRY_S = 0.25
LONGEST_RETRY_S = 10.0
UPKEEP_BUSY_S = 0.05
UPKEEP_IDLE_S = 5.0
PROBE_BYTES = 256 * 1024  # a disk with less room than this would fail again at once


@dataclass(frozen=True, slots=True)
class _Job:
    work: Work[Any]
    result: Future[Any] | None  # None: nobody waits, so it is kept until it is written
    counted: bool = False  # in `unwritten`


class Writer:
    """Runs work in the order given. Whatever waits when a commit ends shares the next one.

    `upkeep` runs between commits, and again soon if it returns True. `on_state` is called from
    the thread after each attempt to write, with the reason if it failed.
    """

    def __init__(
        self, state_dir: Path, upkeep: Work[bool], on_state: Callable[[str | None], None]
    ) -> None:
        self.path = database.ledger_path(state_dir)
        self.opened: Future[None] = _running_future()
        self.closed: Future[None] = _running_future()
        self.unwritten = 0  # of what was posted
        self._upkeep = upkeep
        self._on_state = on_state
        self._changed = threading.Condition()
        self._jobs: deque[_Job] = deque()
        self._refusal: str | None = None
        self._closing = False
        self._start(self._run())

    def submit(self, work: Work[T]) -> Future[T]:
        """The result comes once the work is durable. Cancelled in time, it is not done."""
        result: Future[T] = Future()
        with self._changed:
            if self._closing:
                raise LedgerError(f"the ledger {self.path} is closed")
            if self._refusal:
                raise LedgerError(self._refusal)
            if len(self._jobs) >= MAX_WAITING:
                raise LedgerError(f"the ledger's disk is too slow: {MAX_WAITING} writes wait")
            self._jobs.append(_Job(work, result))
            self._changed.notify()
        return result

    def post(self, work: Work[None]) -> None:
        """Never refused, so post only what an accepted `submit` has made room for."""
        with self._changed:
            self._jobs.append(_Job(work, None, counted=True))
            self.unwritten += 1
            self._changed.notify()

    def offer(self, work: Work[None]) -> bool:
        """Like `post`, for work that can be spared: it is declined if the queue is half full."""
        with self._changed:
            if taken := len(self._jobs) < MAX_WAITING // 2:
                self._jobs.append(_Job(work, None))
                self._changed.notify()
            return taken

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()

    def _start(self, waits: Waits) -> None:
        def work() -> None:
            for condition, wait_s in waits:
                with self._changed:
                    self._changed.wait_for(condition, wait_s)

        # A daemon thread, so that a hung disk cannot keep the process from exiting.
        threading.Thread(target=work, name="ledger", daemon=True).start()

    def _run(self) -> Waits:
        try:
            with ExitStack() as stack:
                try:
                    stack.enter_context(database.locked(self.path.parent))
                    db, self._file_guard = stack.enter_context(file_guard.guarded(self.path))
                    self._probe(db)
                except Exception as error:
                    self.opened.set_exception(explain(error, self.path))
                    return
                self.opened.set_result(None)
                yield from self._serve(db)
        finally:
            self.closed.set_result(None)

    def _serve(self, db: sqlite3.Connection) -> Waits:
        upkeep_at = monotonic()
        failures = 0
        while True:
            if self._refusal:
                failures += 1
                yield lambda: self._closing, backoff_s(failures, FIRST_RETRY_S, LONGEST_RETRY_S)
            else:
                yield lambda: self._jobs or self._closing, upkeep_at - monotonic()
            with self._changed:
                closing = self._closing
                # Recovery is announced only once all that was kept has been written.
                size = len(self._jobs) if self._refusal or closing else MAX_GROUP
                group = self._take(size)
            try:
                if self._refusal:
                    self._file_guard.check()
                    database.verify(db, self.path)  # first, as writing could spread damage
                    self._probe(db)
                self._write(db, group)
                group = []
                self._file_guard.checkpoint_if_due()
                if not closing and monotonic() >= upkeep_at:
                    (more,) = self._commit(db, [self._upkeep])
                    upkeep_at = monotonic() + (UPKEEP_BUSY_S if more else UPKEEP_IDLE_S)
            except Exception as error:
                self._refuse(group, explain(self._file_guard.cause_of(error), self.path))
            else:
                self._refusal, failures = None, 0
                self._on_state(None)
            if closing:
                return

    def _take(self, most: int) -> list[_Job]:
        taken = [self._jobs.popleft() for _ in range(min(most, len(self._jobs)))]
        return [j for j in taken if j.result is None or j.result.set_running_or_notify_cancel()]

    def _write(self, db: sqlite3.Connection, group: Sequence[_Job]) -> None:
        if group:
            values = self._commit(db, [job.work for job in group])
            with self._changed:
                self.unwritten -= sum(job.counted for job in group)
            for job, value in zip(group, values, strict=True):
                if job.result is not None:
                    job.result.set_result(value)

    def _commit(self, db: sqlite3.Connection, works: Sequence[Work[Any]]) -> list[Any]:
        self._file_guard.check()
        self._file_guard.committed()
        with db:
            db.execute("BEGIN IMMEDIATE")
            return [work(db) for work in works]

    def _probe(self, db: sqlite3.Connection) -> None:
        self._commit(db, [lambda db: entries.set_fact(db, "probe", bytes(PROBE_BYTES))])
        self._commit(db, [lambda db: db.execute("DELETE FROM facts WHERE name = 'probe'")])

    def _refuse(self, group: Sequence[_Job], error: LedgerError) -> None:
        with self._changed:
            self._refusal = str(error)
            jobs = [*group, *self._take(len(self._jobs))]
            self._jobs.extend(job for job in jobs if job.result is None)
        self._on_state(str(error))
        for job in jobs:
            if job.result is not None:
                job.result.set_exception(LedgerError(str(error)))


def _running_future() -> Future[None]:
    """A future that a waiter who gives up cannot cancel."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future
