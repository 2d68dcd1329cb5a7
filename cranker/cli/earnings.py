"""`cranker report --why`, `--by leader` and `--by client`."""

import csv
import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import typer

from cranker.cli.book_options import Period, iso, read_or_exit
from cranker.cli.printing import columns, sol
from cranker.clock import unix_time
from cranker.ledger.reports import earnings
from cranker.ledger.reports.earnings import Share
from cranker.ledger.reports.report import Grouping, read_report
from cranker.ledger.reports.totals import Totals
from cranker.model.constants import HOUR_S

_HOURS_SHOWN = 6  # if no period is given
_RIVALS_SHOWN = 3
_STOPPED = "stopped"
_NO_RECORD = "The books have no record of these hours."
_MEANS = ("price_microlamports", "reward_lamports", "cost_lamports")

Row = Mapping[str, Any]


def print_shares(source: Path, by: Grouping, period: Period, form: str) -> None:
    found = read_or_exit(source, lambda db: earnings.shares(db, by.value, *period))
    ranked = sorted(found.items(), key=lambda pair: -pair[1].profit_lamports)
    rows = [
        {by.value: name, "windows": of.windows, **_turns(of), "profit_lamports": of.profit_lamports}
        for name, of in ranked
    ]
    if form != "table":
        heading = {by.value: "", "windows": 0, **_turns(Share()), "profit_lamports": 0}
        _print_data({"by": by.value}, "groups", list(heading), rows, form)
        return
    table: list[Sequence[str]] = [
        (by.title(), "Windows", "Forecast", "Ours", "Rivals'", "Mean price", "Profit SOL")
    ]
    for name, of in ranked:
        counts = (of.windows, of.forecast_turns, of.landed_turns, of.rival_turns)
        figures = map(_number, (*counts, of.mean_price_microlamports))
        table.append((name, *figures, sol(of.profit_lamports)))
    typer.echo(columns(table, "<>>>>>>") if ranked else _NO_RECORD)


def print_why(source: Path, period: Period, form: str) -> None:
    now = unix_time()
    since = (now // HOUR_S - _HOURS_SHOWN + 1) * HOUR_S if period == (None, None) else period.since
    spans = read_or_exit(source, lambda db: earnings.spans(db, since, period.until))
    rows = []
    if spans:
        first = min(spans)[0]
        # An hour with no record is one in which the daemon did not run.
        start = max([int(now // HOUR_S - 14 * 24) * HOUR_S, first])
        start = max([start, *(at + seconds for at, seconds in spans if seconds > HOUR_S)])
        for hour in range(start, int(min(now, period.until or now)), HOUR_S):
            spans.setdefault((hour, HOUR_S), earnings.Span())
        hours, days = (
            read_report(source, by=by, since=first) for by in (Grouping.HOUR, Grouping.DAY)
        )
        for (start, seconds), span in sorted(spans.items()):
            label = iso(start)[:16] + "Z" if seconds == HOUR_S else iso(start)[:10]
            books = (hours if seconds == HOUR_S else days).groups.get(label, Totals())
            length_s = min(start + seconds, now) - max(start, hours.began_at or start)
            rows.append(_explained(label, span, books, length_s))
    if form != "table":
        names = list(_explained("", earnings.Span(), Totals(), 0))
        _print_data({}, "hours", names, rows, form)
        return
    typer.echo(_why_table(rows) if rows else _NO_RECORD)


def _turns(share: Share) -> dict[str, int | None]:
    return {
        "forecast_turns": share.forecast_turns,
        "offered_turns": share.offered_turns,
        "our_turns": share.landed_turns,
        "rival_turns": share.rival_turns,
        "missed_turns": share.missed_turns,
        "mean_price_microlamports": share.mean_price_microlamports,
    }


def _explained(label: str, span: earnings.Span, books: Totals, length_s: float) -> Row:
    seconds = Counter({state: round(ms / 1000) for state, ms in span.state_ms.items()})
    seconds[_STOPPED] = round(length_s - span.state_ms.total() / 1000)
    won, paid = books.turns_won, books.fees_lamports + books.tips_lamports
    return {
        "hour": label,
        "profit_lamports": books.profit_lamports,
        **_turns(span.share),
        "mean_reward_lamports": books.rewards_lamports // won if won else None,
        "mean_cost_lamports": paid // won if won else None,
        "rivals": span.rivals,
        "seconds": dict((+seconds).most_common()),
    }


def _why_table(rows: Sequence[Row]) -> str:
    heading = ("Hour", "Profit SOL", "On offer", "Ours", "Rivals'", "Nobody's")
    table: list[Sequence[str]] = [(*heading, "Price", "Reward", "Cost", "Time")]
    notes = []
    for row in rows:
        offered = row["offered_turns"]
        shares = (
            f"{row[f'{whose}_turns'] / offered:.0%}" if offered else "-"
            for whose in ("our", "rival", "missed")
        )
        means = (row[f"mean_{name}"] for name in _MEANS)
        # Under a few seconds is the pause between two runs, or the latest not yet written.
        times = (f"{state} {timedelta(seconds=s)}" for state, s in row["seconds"].items() if s > 9)
        cells = (sol(row["profit_lamports"]), _number(offered), *shares, *map(_number, means))
        table.append((row["hour"], *cells, ", ".join(times)))
        if rivals := list(row["rivals"].items())[:_RIVALS_SHOWN]:
            named = ", ".join(f"{name} ({turns:,})" for name, turns in rivals)
            notes.append(f"{row['hour']}  turns went to {named}")
    units = (
        "Turns are on offer on runs that the daemon turned or tried to. Price is the mean in "
        "micro-lamports\na compute unit; reward and cost are the means in lamports a turn won."
    )
    return "\n\n".join(filter(None, [columns(table, "<>>>>>>>><"), "\n".join(notes), units]))


def _number(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def _print_data(head: Row, key: str, names: Sequence[str], rows: Sequence[Row], form: str) -> None:
    if form == "json":
        typer.echo(json.dumps({**head, key: rows}, indent=2))
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(names)
    for row in rows:
        writer.writerow(
            " ".join(f"{k}:{n}" for k, n in cell.items()) if isinstance(cell, dict) else cell
            for cell in row.values()
        )
