"""Detects that the open ledger was moved, deleted or overwritten, so that writing stops.

SQLite would go on writing to a file that no later start can find, or would mix its log into a
copy that the log does not belong to. So the file changes only in our own checkpoints, and is
compared with how the last one left it before every commit.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from cranker.ledger.errors import LedgerError
from cranker.ledger.storage import database

_COMMITS_PER_CHECKPOINT = 128  # about 4 MB of log
_HEAD_BYTES = 128 * 1024  # holds the root of every table, so no other version has the same
# SQLite does not wait for another program's checkpoint, whose writes would look like a copy's.
_AFTER_OTHERS = Retrying(
    retry=retry_if_result(lambda row: row[0] and row[1] < 0),  # busy, and it never began
    wait=wait_fixed(0.001),
    stop=stop_after_delay(database.BUSY_TIMEOUT_S),
    retry_error_callback=lambda _: None,
)


class FileGuard:
    def __init__(
        self, db: sqlite3.Connection, reader: sqlite3.Connection, path: Path, descriptor: int
    ) -> None:
        self.overwritten = False
        self._db, self._reader, self._path, self._descriptor = db, reader, path, descriptor
        db.execute("PRAGMA wal_autocheckpoint = 0")
        self._version = self._data_version()  # first: only a read opens a new log
        self._checkpoint("PASSIVE")

    def check(self) -> None:
        """Raises a LedgerError unless the file is where and how we left it."""
        path = self._path
        if self.overwritten or self._read_head() != self._head:
            self._set_log_aside()
            raise LedgerError(
                f"the ledger {path} was overwritten while in use; "
                "restart to go on from the copy that is there now"
            )
        if not path.exists() or not os.path.samestat(path.stat(), os.fstat(self._descriptor)):
            self._checkpoint("TRUNCATE")  # so that the file is whole, wherever it is now
            raise LedgerError(
                f"the ledger {path} was moved, deleted or replaced; put it back, or stop the "
                "daemon and run `cranker restore` or `cranker rebuild`"
            )
        if self._data_version() != self._version:
            raise LedgerError(f"another program has written to the ledger {path}; restart")

    def cause_of(self, error: Exception) -> Exception:
        """A file that is overwritten in mid-commit first looks corrupt."""
        try:
            self.check()
        except LedgerError as cause:
            return cause
        except (OSError, sqlite3.Error):
            pass
        return error

    def committed(self) -> None:
        self._commits += 1

    def checkpoint_if_due(self) -> None:
        if self._commits >= _COMMITS_PER_CHECKPOINT:
            self.check()
            self._checkpoint("PASSIVE")

    def _checkpoint(self, mode: str) -> None:
        self._reader.rollback()
        try:
            _AFTER_OTHERS(lambda: self._db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone())
        finally:
            self._commits, self._head = 0, self._read_head()
            # An open read keeps other programs from making checkpoints.
            self._reader.execute("BEGIN")
            self._reader.execute("PRAGMA user_version").fetchall()

    def _read_head(self) -> tuple[int, bytes]:
        return os.fstat(self._descriptor).st_size, os.pread(self._descriptor, _HEAD_BYTES, 0)

    def _data_version(self) -> int:
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def _set_log_aside(self) -> None:
        if not self.overwritten:
            self.overwritten, log = True, database.log_path(self._path)
            with suppress(FileNotFoundError):
                log.rename(log.with_name(f"{log.name}.old"))
                self._path.with_name(f"{self._path.name}-shm").unlink()


@contextmanager
def guarded(path: Path) -> Iterator[tuple[sqlite3.Connection, FileGuard]]:
    """The writer's connection, and the guard of its file."""
    with ExitStack() as last, database.opened(path) as db:
        # Closing any descriptor of a file drops SQLite's locks on it.
        file = last.enter_context(path.open("rb", buffering=0))
        with closing(database.connect(path, "mode=ro")) as reader:
            file_guard = FileGuard(db, reader, path, file.fileno())
            try:
                yield db, file_guard
            finally:
                with suppress(LedgerError, OSError, sqlite3.Error):
                    file_guard.check()
                if file_guard.overwritten:
                    db.close()  # only the last connection to close empties the log into the file
