"""Makes a consistent, verified copy of a ledger that may be in use, and puts one back."""

import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from cranker.ledger.errors import LedgerError
from cranker.ledger.journal import entries
from cranker.ledger.storage import database


def back_up(path: Path, target: Path) -> None:
    """Copy the ledger. `target` appears only once the copy has passed the integrity check."""
    descriptor, name = tempfile.mkstemp(".draft", f"{target.name}.", target.parent)
    os.close(descriptor)
    draft = Path(name)

    def copy(db: sqlite3.Connection) -> None:
        with closing(database.connect(draft, "mode=rw")) as copied:
            db.backup(copied)
            copied.execute("PRAGMA journal_mode = DELETE")  # one file, with no log beside it
            database.verify(copied, path, archive_too=True)

    try:
        database.read(path, copy)
        database.put_in_place(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def restore(backup: Path, state_dir: Path) -> Path | None:
    """Returns the folder to which the former ledger has gone, if there was one."""
    path, folder = database.ledger_path(state_dir), None
    copy = state_dir / "restoring.sqlite3"
    with database.locked(state_dir):
        back_up(backup, copy)
        with suppress(LedgerError, sqlite3.Error, OSError):  # it may be missing or corrupt
            _copy_payees(path, copy)
        if former := sorted(state_dir.glob(f"{path.name}*")):
            folder = Path(tempfile.mkdtemp(prefix="replaced.", dir=state_dir))
            for file in former:  # the log last: a start refuses one that has lost its ledger
                file.rename(folder / file.name)
        database.put_in_place(copy, path)
    return folder


def _copy_payees(source: Path, target: Path) -> None:
    """So that the withdrawals made since the backup raise no alert when history shows them."""
    query = f"SELECT * FROM facts WHERE name LIKE '{entries.PAYEE} %'"
    payees = database.read(source, lambda db: db.execute(query).fetchall())
    with closing(database.connect(target, "mode=rw")) as db:
        db.executemany("REPLACE INTO facts VALUES (?, ?)", payees)
