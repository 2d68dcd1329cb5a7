"""`cranker export`: the books as CSV, line by line."""

import csv
import heapq
import sqlite3
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import typer

from cranker.cli.book_options import (
    Period,
    Since,
    StateDirs,
    Until,
    iso,
    period_or_exit,
    refuse_overlap,
    state_dirs_or_exit,
)
from cranker.cli.exits import fail
from cranker.cli.printing import sol
from cranker.ledger import database
from cranker.ledger.errors import LedgerError, explain
from cranker.ledger.lines import Line
from cranker.ledger.statement import lines

# Every cell is a number, a time, an address or a word of ours. A spreadsheet would run a
# stranger's text, such as a model's name, as a formula, so none may be added unescaped.
_COLUMNS: dict[str, Callable[[Line], object]] = {
    "time_utc": lambda line: iso(line.at),
    "kind": lambda line: line.kind,
    "outcome": lambda line: line.outcome,
    "wallet": lambda line: line.wallet,
    "signature": lambda line: line.signature,
    "slot": lambda line: line.slot,
    "lamports": lambda line: line.lamports,
    "sol": lambda line: sol(line.lamports).replace(",", ""),
    "reward_lamports": lambda line: line.reward_lamports,
    "fee_lamports": lambda line: line.fee_lamports,
    "tip_lamports": lambda line: line.tip_lamports,
    "turns": lambda line: line.turns,
    "run": lambda line: line.run,
    "payee": lambda line: line.payee,
    "transactions": lambda line: line.transactions,
    "rolled_up_until_utc": lambda line: line.rolled_until and iso(line.rolled_until),
}


def export(since: Since = None, until: Until = None, state_dirs: StateDirs = None) -> None:
    """Print CSV with one row for each transaction or transfer.

    Needs no network, and works while the daemon runs. Old entries are kept only as totals, so
    export often if you need every signature.

    \b
    Examples:
      cranker export > books.csv
      cranker export --since 2026-12-01 --until 2027-01-01 > december.csv
    """
    period = period_or_exit(since, until)
    folders = state_dirs_or_exit(state_dirs)
    refuse_overlap(folders, period)
    paths = [database.books_path(folder) for folder in folders]
    # A read may be made twice or fail halfway, and a slow pipe must not hold the ledger open.
    with ExitStack() as stack:
        drafts = {p: stack.enter_context(tempfile.TemporaryFile("w+", newline="")) for p in paths}
        spans = [_draft(path, period, draft) for path, draft in drafts.items()]
        sys.stdout.write(",".join(_COLUMNS) + "\n")
        sys.stdout.writelines(heapq.merge(*drafts.values(), key=lambda row: row.partition(",")[0]))
    for first_at, last_at in filter(None, spans):
        typer.echo(
            f"Rolled up: some entries from {iso(first_at)} to {iso(last_at)} are kept only as "
            "totals, which count whole. Their rows have a rolled_up_until_utc and no signature.",
            err=True,
        )


def _draft(path: Path, period: Period, draft: IO[str]) -> tuple[float, float] | None:
    try:
        rolled = database.read(path, lambda db: _write(db, period, draft))
    except FileNotFoundError:
        fail(f"there is no ledger at {path}")
    except (LedgerError, sqlite3.Error, OSError, ValueError) as error:
        fail(str(explain(error, path)))
    draft.seek(0)
    return rolled


def _write(db: sqlite3.Connection, period: Period, file: IO[str]) -> tuple[float, float] | None:
    """Returns the span of the rows that are totals, if any are."""
    file.seek(0)
    file.truncate()
    writer = csv.writer(file, lineterminator="\n")
    rolled = None
    for line in lines(db, *period):
        writer.writerow([cell(line) for cell in _COLUMNS.values()])
        if line.rolled_until is not None:
            first_at, last_at = rolled or (line.at, line.rolled_until)
            rolled = first_at, max(last_at, line.rolled_until)
    return rolled
