"""`cranker restore`: put a backup in the ledger's place."""

import sqlite3
from pathlib import Path
from typing import Annotated

import typer

from cranker.cli.book_options import StateDir, state_dir_or_exit
from cranker.cli.exits import BAD_SETTING, fail
from cranker.ledger.errors import FolderInUse, LedgerError, explain
from cranker.ledger.storage import backup
from cranker.ledger.storage.database import ledger_path


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A copy made by `cranker backup`.")],
    state_dir: StateDir = None,
) -> None:
    """Put a backup in the ledger's place, and keep the ledger that was there.

    Stop the daemon first. At its next start it books from the chain what happened since.

    \b
    Examples:
      cranker restore books.sqlite3
      cranker restore /mnt/backups/books.sqlite3 --state-dir /var/lib/cranker
    """
    folder = state_dir_or_exit(state_dir)
    try:
        if not file.is_file():
            fail(f"there is no file {file}", BAD_SETTING)
        replaced = backup.restore(file, folder)
    except FolderInUse as error:
        fail(f"{error.fact}; stop it first")
    except (LedgerError, sqlite3.Error) as error:
        fail(f"nothing was changed: {explain(error, file)}")
    except OSError as error:
        fail(f"{file} was not restored: {error}")
    typer.echo(
        f"Restored {ledger_path(folder)}. The daemon's next start catches up from the chain."
    )
    if replaced:
        typer.echo(f"The former ledger is in {replaced}.")
