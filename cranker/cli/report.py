"""`cranker report`: the books."""

import csv
import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from cranker.cli.exits import BAD_SETTING, fail
from cranker.cli.printing import column_lines, columns, sol
from cranker.ledger.database import ledger_path
from cranker.ledger.errors import LedgerError
from cranker.ledger.reports import Grouping, Report, Totals, read_report
from cranker.model.records import Outcome

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def report(
    by: Annotated[
        Grouping | None, typer.Option(help="One row for each of these.", case_sensitive=False)
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="A date, an ISO time (UTC unless it has an offset), or an age like 24h or 7d.",
            show_default="all time",
        ),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, in lamports.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    state_dir: Annotated[
        Path | None,
        typer.Option(help="The folder that holds the ledger.", show_default="CRANKER_STATE_DIR"),
    ] = None,
) -> None:
    """Show the books: turns, rewards, fees and profit.

    Needs no network, and works while the daemon runs.

    \b
    Examples:
      cranker report
      cranker report --by run --since 24h
      cranker report --by day --since 2026-12-01 --csv > december.csv
      cranker report --json | jq .profit_lamports
    """
    if as_csv and as_json:
        fail("--csv and --json exclude each other; choose one", BAD_SETTING)
    try:
        start = None if since is None else parse_since(since, time.time())
    except ValueError as error:
        fail(str(error), BAD_SETTING)
    folder = _state_dir(state_dir)
    try:
        books = read_report(folder, by=by, since=start)
    except LedgerError as error:
        fail(str(error))

    if not books.found:
        typer.echo(f"There is no ledger at {ledger_path(folder)} yet.", err=True)
    if books.counted_from is not None:
        typer.echo(
            "Approximate: --since falls inside a rolled-up hour or day, "
            f"so some entries from {_iso(books.counted_from)} on are included.",
            err=True,
        )
    if as_json:
        _write_json(books, by, start)
    elif as_csv:
        _write_csv(books, by)
    elif by:
        _write_table(books, by)
    else:
        typer.echo(_summary(books, start))


def parse_since(text: str, now: float) -> float:
    """Unix seconds, from an age or an ISO date or time."""
    text = text.strip()
    if age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", text.replace("H", "h")):
        return max(0.0, now - float(age[1]) * _UNIT_S[age[2]])
    try:
        moment = datetime.fromisoformat(text.upper())
        start = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        raise ValueError(
            f"--since cannot read {text[:40]!r}; give a date (2026-12-01), "
            "a time (2026-12-01T09:30) or an age (90m, 24h, 7d)"
        ) from None
    if start > now:
        raise ValueError(f"--since {text} is in the future; it is now {_iso(now)}")
    return max(0.0, start)


def _state_dir(given: Path | None) -> Path:
    from cranker.settings import SettingsError, load_state_dir

    try:
        folder = given.expanduser() if given else load_state_dir()
    except (SettingsError, RuntimeError) as error:  # the second is an unknown ~user
        fail(str(error), BAD_SETTING)
    with suppress(OSError):  # reading the ledger says what is in the way
        if folder.is_file():
            fail(f"{folder} is a file; give the folder that holds the ledger", BAD_SETTING)
    return folder


def _iso(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _figures(totals: Totals, *, transfers: bool) -> dict[str, int]:
    figures = {f"turns_{outcome}": totals.turns[outcome] for outcome in Outcome} | {
        "transactions": totals.transactions,
        "settles": totals.settles,
        "rewards_lamports": totals.rewards_lamports,
        "fees_lamports": totals.fees_lamports,
        "tips_lamports": totals.tips_lamports,
        "profit_lamports": totals.profit_lamports,
        "unknown_lamports": totals.unknown_lamports,
    }
    if transfers:
        figures["deposits_lamports"] = totals.deposits_lamports
        figures["withdrawals_lamports"] = totals.withdrawals_lamports
        figures["unexplained_lamports"] = totals.unexplained_lamports
    return figures


def _group_rows(books: Report, by: Grouping) -> Iterator[dict[str, object]]:
    for label, totals in books.groups.items():
        yield {by.value: label, **_figures(totals, transfers=by.has_transfers)}


def _write_json(books: Report, by: Grouping | None, start: float | None) -> None:
    document: dict[str, object] = {
        **_figures(books.total, transfers=True),
        "unsettled_transactions": books.unsettled_transactions,
        "unsettled_lamports": books.unsettled_lamports,
        "sponsored": _figures(books.sponsored, transfers=False),
        "since": None if start is None else _iso(start),
        "approximate": books.counted_from is not None,
    }
    if by is None:
        typer.echo(json.dumps(document, indent=2))
        return
    # There may be a group for every run, so each is printed as it is made.
    head, _, tail = json.dumps(document | {"by": by.value, "groups": []}, indent=2).rpartition("]")
    sys.stdout.write(head)
    for number, row in enumerate(_group_rows(books, by)):
        sys.stdout.write(f"{',' if number else ''}\n    {json.dumps(row)}")
    sys.stdout.write(f"\n  ]{tail}\n")


def _write_csv(books: Report, by: Grouping | None) -> None:
    total = _figures(books.total, transfers=by is None or by.has_transfers)
    writer = csv.DictWriter(sys.stdout, [by.value, *total] if by else total, lineterminator="\n")
    writer.writeheader()
    if by:
        writer.writerows(_group_rows(books, by))
    else:
        writer.writerow(total)


def _write_table(books: Report, by: Grouping) -> None:
    def rows() -> Iterator[tuple[str, ...]]:
        yield by.title(), "Won", "Not won", "Rewards SOL", "Fees SOL", "Tips SOL", "Profit SOL"
        for label, of in chain(books.groups.items(), [("Total", books.total)]):
            not_won = of.turns.total() - of.turns_won - of.turns[Outcome.EXPIRED]
            money = (of.rewards_lamports, of.fees_lamports, of.tips_lamports, of.profit_lamports)
            yield label, f"{of.turns_won:,}", f"{not_won:,}", *map(sol, money)

    sys.stdout.writelines(f"{line}\n" for line in column_lines(rows, "<>>>>>>"))


def _summary(books: Report, start: float | None) -> str:
    def money(label: str, lamports: int) -> tuple[str, ...]:
        return label, sol(lamports), f"{lamports:,}"

    total, sponsored = books.total, books.sponsored
    rows = [
        ("All time" if start is None else f"Since {_iso(start)}", "SOL", "Lamports"),
        money("  Rewards", total.rewards_lamports),
        money("  Fees", total.fees_lamports),
        money("  Tips", total.tips_lamports),
        money("  Profit", total.profit_lamports),
    ]
    if sponsored.transactions:
        rows += [
            money("    own runs", total.profit_lamports - sponsored.profit_lamports),
            money(f"    sponsored ({sponsored.turns_won:,} won)", sponsored.profit_lamports),
        ]
    rows += [
        ("", "", ""),
        ("Not in the profit", "", ""),
        money("  Deposits", total.deposits_lamports),
        money("  Withdrawals", total.withdrawals_lamports),
        money("  Unexplained", total.unexplained_lamports),
        money("  Unknown, may have cost", total.unknown_lamports),
        money(
            f"  Unsettled ({books.unsettled_transactions:,}), may cost", books.unsettled_lamports
        ),
    ]
    turns = ", ".join(f"{total.turns[outcome]:,} {outcome}" for outcome in Outcome)
    settles = f" ({total.settles:,} settled a run)" if total.settles else ""
    return (
        f"{columns(rows, '<>>')}\n\nTurns: {turns}\nTransactions: {total.transactions:,}{settles}"
    )
