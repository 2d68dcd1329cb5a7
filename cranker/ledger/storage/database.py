"""The ledger's files: locking, creating, upgrading and opening them."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import structlog
from tenacity import Retrying, stop_after_attempt, wait_fixed

from cranker.ledger.errors import FolderInUse, LedgerError, damaged
from cranker.ledger.storage import schema
from cranker.ledger.storage.rows import add_exact_arithmetic
from cranker.model.constants import LOCK_NAME

log = structlog.get_logger()

T = TypeVar("T")

BUSY_TIMEOUT_S = 1.0
LOG_KEPT_BYTES = 16 * 2**20  # a long report makes the log grow; it shrinks back to this


def ledger_path(state_dir: Path) -> Path:
    return state_dir / "ledger.sqlite3"


def books_path(source: Path) -> Path:
    """For a reader, who may name a backup in place of a state folder."""
    with suppress(OSError):  # reading it says what is in the way
        if source.is_file():
            return source
    return ledger_path(source)


@contextmanager
def locked(state_dir: Path) -> Iterator[None]:
    """Keep other daemons out. The kernel lets go when the process ends, however it ends."""
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (state_dir / LOCK_NAME).open("a+b", buffering=0) as lock:
        try:
            # A command that looks for the holder takes the lock for an instant.
            retrying = Retrying(stop=stop_after_attempt(3), wait=wait_fixed(0.05), reraise=True)
            retrying(fcntl.flock, lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.pread(lock.fileno(), 16, 0)
            process = f" (process {int(holder)})" if holder.isdigit() else ""
            raise FolderInUse(f"another cranker{process} is using {state_dir}") from None
        lock.truncate(0)
        lock.write(str(os.getpid()).encode())
        yield


def refuse_if_in_use(state_dir: Path) -> None:
    """Raises FolderInUse. Any other fault is left for the opening of the ledger to explain."""
    with suppress(OSError), locked(state_dir):
        pass


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """The writer's connection, to a sound ledger of the current format. Hold the lock first."""
    if not path.exists():
        _create(path)
    if path.stat().st_size == 0:  # SQLite would take it for a new one, and discard its log
        raise damaged(path, "it is empty")
    with closing(connect(path, "mode=rw")) as db:
        found = schema.stored_format(db, path)
        verify(db, path)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute(f"PRAGMA journal_size_limit = {LOG_KEPT_BYTES}")
        if found < len(schema.STEPS):
            backup = _unused_path(path, f"format-{found}")
            copy(db, backup)
            schema.migrate(db, found)
            log.info("ledger_upgraded", format=len(schema.STEPS), backup=str(backup))
        yield db


def copy(db: sqlite3.Connection, target: Path) -> None:
    with _draft(target) as draft:
        db.backup(draft)


def verify(db: sqlite3.Connection, path: Path, *, archive_too: bool = False) -> None:
    """The archive may be gigabytes, and nothing that the daemon does depends on it."""
    tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'archive'"
    names = [row[0] for row in db.execute(tables)]
    whole = archive_too or not _has_archive(db)
    for scope in ["1"] if whole else [f'"{name}"' for name in names]:
        verdict = db.execute(f"PRAGMA quick_check({scope})").fetchone()[0]
        if verdict != "ok":
            raise damaged(path, verdict.splitlines()[-1])


def _has_archive(db: sqlite3.Connection) -> bool:
    exists = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'archive'").fetchone()
    return bool(exists and db.execute("SELECT 1 FROM archive LIMIT 1").fetchone())


def read(path: Path, query: Callable[[sqlite3.Connection], T]) -> T:
    """Run `query` on one consistent view of a ledger, without changing it."""
    _refuse_orphaned_log(path)
    if path.stat().st_size == 0:
        raise damaged(path, "it is empty")
    if not log_path(path).exists():
        # No daemon has it open. Said to be immutable, it needs no log made beside it, so a
        # reader may lack write access. That holds unless a daemon starts meanwhile.
        modified_ns = path.stat().st_mtime_ns
        try:
            result = _read(path, "immutable=1", query)
        except (sqlite3.Error, LedgerError):
            if path.stat().st_mtime_ns == modified_ns:
                raise
        else:
            if path.stat().st_mtime_ns == modified_ns:
                return result
    return _read(path, "mode=ro", query)


def _read(path: Path, options: str, query: Callable[[sqlite3.Connection], T]) -> T:
    with closing(connect(path, options)) as db:
        db.execute("BEGIN")
        schema.view_as_current(db, schema.stored_format(db, path))
        return query(db)


def connect(path: Path, options: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    db = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=BUSY_TIMEOUT_S)
    db.row_factory = sqlite3.Row
    add_exact_arithmetic(db)
    return db


def log_path(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _unused_path(path: Path, kind: str) -> Path:
    """A name that no earlier backup has."""
    backup, number = path.with_name(f"ledger.{kind}.sqlite3"), 1
    while backup.exists():
        number += 1
        backup = path.with_name(f"ledger.{kind}.{number}.sqlite3")
    return backup


def _refuse_orphaned_log(path: Path) -> None:
    log = log_path(path)
    if not path.exists() and log.exists() and log.stat().st_size:
        raise damaged(path, f"it is missing, but its log {log.name} is there")


def _create(path: Path) -> None:
    _refuse_orphaned_log(path)
    with _draft(path) as db:
        schema.migrate(db, 0)


@contextmanager
def _draft(path: Path) -> Iterator[sqlite3.Connection]:
    """A new database that appears at `path` only once it is whole."""
    draft = path.with_name(f"{path.name}.draft")
    draft.unlink(missing_ok=True)
    try:
        with closing(connect(draft, "mode=rwc")) as db:
            yield db
        put_in_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def put_in_place(draft: Path, path: Path) -> None:
    draft.rename(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
