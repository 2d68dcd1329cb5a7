"""Makes a consistent, verified copy of the ledger while a daemon may be writing it."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from cranker.ledger import database


def back_up(path: Path, target: Path) -> None:
    """Copy the ledger. `target` appears only once the copy has passed the integrity check."""
    descriptor, name = tempfile.mkstemp(".draft", f"{target.name}.", target.parent)
    os.close(descriptor)
    draft = Path(name)

    def copy(db: sqlite3.Connection) -> None:
        with closing(database.connect(draft, "mode=rw")) as copied:
            db.backup(copied)
            copied.execute("PRAGMA journal_mode = DELETE")  # one file, with no log beside it
            database.verify(copied, path)

    try:
        database.read(path, copy)
        database.put_in_place(draft, target)
    finally:
        draft.unlink(missing_ok=True)
