"""`cranker backup`: a safe copy of the ledger."""

import os
import sqlite3
import time
from pathlib import Path
from typing import Annotated

import typer

from cranker.cli.book_options import StateDir, state_dir_or_exit
from cranker.cli.exits import BAD_SETTING, fail
from cranker.ledger.errors import LedgerError, explain
from cranker.ledger.storage.backup import back_up
from cranker.ledger.storage.database import ledger_path


def backup(
    name: Annotated[
        str,  # a Path would drop the final slash that marks a folder
        typer.Argument(metavar="PATH", help="A new file, or a folder to put a dated one in."),
    ],
    state_dir: StateDir = None,
) -> None:
    """Copy the ledger, and print the copy's path.

    Safe while the daemon runs. It never overwrites a file. The copy holds no key.

    \b
    Examples:
      cranker backup books.sqlite3
      cranker backup /mnt/backups
    """
    path, target = ledger_path(state_dir_or_exit(state_dir)), Path(name)
    try:
        if target.is_dir():
            target /= time.strftime("books-%Y%m%dT%H%M%SZ.sqlite3", time.gmtime())
        elif name.endswith(("/", "/.")):
            fail(f"there is no folder {target}; make it, or give a file's name", BAD_SETTING)
        if os.path.lexists(target):
            fail(f"{target} exists; give another name", BAD_SETTING)
        if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
            fail(f"{target.parent} is not a folder that this user can write to", BAD_SETTING)
        if not path.exists():
            fail(f"there is no ledger at {path}")
        back_up(path, target)
    except OSError as error:
        fail(f"no copy was made at {target}: {error}")
    except (LedgerError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            fail(f"the disk of {target.parent} is full, so no copy was made")
        fail(f"no copy was made at {target}: {explain(error, path)}")
    typer.echo(target)
