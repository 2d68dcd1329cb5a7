"""`cranker export`: the books as CSV, line by line or day by day."""

import csv
import heapq
import sqlite3
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from datetime import UTC, date, datetime, tzinfo
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import IO, Annotated

import typer

from cranker.cli.book_options import (
    Period,
    Since,
    StateDirs,
    Until,
    Zone,
    iso,
    period_or_exit,
    read_or_exit,
    refuse_overlap,
    state_dirs_or_exit,
    zone_or_exit,
)
from cranker.cli.printing import sol
from cranker.cli.valuation import Valuation
from cranker.ledger.reports import statement
from cranker.ledger.reports.days import DAY_FIGURES, days
from cranker.ledger.retention.lines import Line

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
_LAMPORTS = list(_COLUMNS).index("lamports")
_VALUED = ("rewards", "profit", "profit_after_calls", "closing")


class By(StrEnum):
    DAY = "day"


def export(
    since: Since = None,
    until: Until = None,
    by: Annotated[
        By | None,
        typer.Option(
            help="A row a day, with balances and the cost of calls.", case_sensitive=False
        ),
    ] = None,
    balances: Annotated[
        bool, typer.Option("--balances", help="Add an opening row and a running balance.")
    ] = False,
    timezone: Zone = None,
    prices: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Add values, from a CSV of SOL's price by day."),
    ] = None,
    state_dirs: StateDirs = None,
) -> None:
    """Print CSV with one row for each transaction or transfer.

    Needs no network, and works while the daemon runs.

    \b
    Examples:
      cranker export > books.csv
      cranker export --since 2026-12 --until 2027-01 --balances > december.csv
      cranker export --since 2026-01 --until 2027-01 --by day \\
        --timezone Europe/Berlin --prices sol-eur.csv
    """
    zone = zone_or_exit(timezone)
    period, sources = period_or_exit(since, until, zone or UTC), state_dirs_or_exit(state_dirs)
    refuse_overlap(sources, period)
    valuation = Valuation(prices) if prices else None
    opening = None
    if by or balances:
        read = partial(statement.opening_balance, since=period.since)
        opening = sum(read_or_exit(source, read) for source in sources)
    if by:
        _print_days(sources, period, zone or UTC, opening or 0, valuation)
    else:
        # A read may be made twice or fail halfway, and a slow pipe must not hold the ledger open.
        with ExitStack() as stack:
            drafts = [
                stack.enter_context(tempfile.TemporaryFile("w+", newline="")) for _ in sources
            ]
            for source, draft in zip(sources, drafts, strict=True):
                _warn_of_totals(read_or_exit(source, partial(_draft, period, draft)))
                draft.seek(0)
            rows = heapq.merge(*drafts, key=lambda row: row.partition(",")[0])
            _print_lines(rows, period, zone, opening, valuation)
    if valuation:
        valuation.warn_of_missing_days()


def _draft(period: Period, file: IO[str], db: sqlite3.Connection) -> tuple[float, float] | None:
    """Returns the span of the rows that are totals, if any are."""
    file.seek(0)
    file.truncate()
    writer = csv.writer(file, lineterminator="\n")
    rolled = None
    for line in statement.lines(db, *period):
        writer.writerow([cell(line) for cell in _COLUMNS.values()])
        if line.rolled_until is not None:
            first_at, last_at = rolled or (line.at, line.rolled_until)
            rolled = first_at, max(last_at, line.rolled_until)
    return rolled


def _warn_of_totals(span: tuple[float, float] | None) -> None:
    if span:
        typer.echo(
            f"Rolled up: some entries from {iso(span[0])} to {iso(span[1])} are kept only as "
            "totals, which count whole. Their rows have a rolled_up_until_utc and no signature.",
            err=True,
        )


def _print_lines(
    rows: Iterable[str],
    period: Period,
    zone: tzinfo | None,
    held: int | None,
    valuation: Valuation | None,
) -> None:
    added = ["time_local"] * bool(zone) + ["balance_lamports"] * (held is not None)
    added += ["price", "value"] * bool(valuation)
    sys.stdout.write(",".join([*_COLUMNS, *added]) + "\n")
    if not added:
        sys.stdout.writelines(rows)
        return
    if held is not None:
        time = "" if period.since is None else iso(period.since)
        opening = {"time_utc": time, "kind": "opening", "lamports": 0, "balance_lamports": held}
        sys.stdout.write(
            ",".join(str(opening.get(name, "")) for name in (*_COLUMNS, *added)) + "\n"
        )
    for row in rows:
        cells = row.rstrip("\n").split(",")
        local, lamports = (
            datetime.fromisoformat(cells[0]).astimezone(zone or UTC),
            int(cells[_LAMPORTS]),
        )
        if zone:
            cells.append(local.isoformat())
        if held is not None:
            held += lamports
            cells.append(str(held))
        if valuation:
            cells += valuation.cells(local.date(), [lamports])
        sys.stdout.write(",".join(cells) + "\n")


def _print_days(
    sources: Sequence[Path], period: Period, zone: tzinfo, held: int, valuation: Valuation | None
) -> None:
    found: defaultdict[date, Counter[str]] = defaultdict(Counter)
    for source in sources:
        for day, figures in read_or_exit(source, lambda db: days(db, *period, zone)).items():
            found[day].update(figures)
    names = ["opening_lamports", *DAY_FIGURES, "closing_lamports"]
    values = ["price", *(f"{name}_value" for name in _VALUED)] * bool(valuation)
    typer.echo(",".join(["day", *names, *values]))
    for day, figures in sorted(found.items()):
        figures["opening_lamports"] = held
        figures["closing_lamports"] = held = held + figures["change_lamports"]
        cells = [str(day), *(str(figures[name]) for name in names)]
        if valuation:
            cells += valuation.cells(day, [figures[f"{name}_lamports"] for name in _VALUED])
        typer.echo(",".join(cells))
    if split := [day for day, figures in sorted(found.items()) if figures["split_totals"]]:
        typer.echo(
            f"Approximate: from {split[0]} to {split[-1]}, totals that the archive lacks reach "
            "into a second day, and count on their first.",
            err=True,
        )
