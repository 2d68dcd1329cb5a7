"""`cranker report`: the books."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from operator import attrgetter
from typing import Annotated

import typer
from msgspec.structs import replace
from solders.pubkey import Pubkey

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
from cranker.cli.earnings import print_shares, print_why
from cranker.cli.exits import BAD_SETTING, fail
from cranker.cli.printing import column_layout, columns, sol
from cranker.clock import unix_time
from cranker.ledger.errors import LedgerError
from cranker.ledger.reports.earnings import fixed_cost_lamports
from cranker.ledger.reports.report import Grouping, Report, RunFilter, read_report
from cranker.ledger.reports.totals import Totals
from cranker.ledger.storage.database import ledger_path
from cranker.model.records import Outcome

_PIECES_A_WRITE = 1_000


def report(
    by: Annotated[
        Grouping | None, typer.Option(help="One row for each of these.", case_sensitive=False)
    ] = None,
    since: Since = None,
    until: Until = None,
    run: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Only this run's transactions.")
    ] = None,
    why: Annotated[
        bool, typer.Option("--why", help="By hour: the turns on offer, who got them, and halts.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, in lamports.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    state_dirs: StateDirs = None,
) -> None:
    """Show the books: turns, rewards, fees and profit.

    Needs no network, and works while the daemon runs.

    \b
    Examples:
      cranker report
      cranker report --why
      cranker report --by run --since 24h
      cranker report --by day --since 2026-12 --until 2027-01 --csv
      cranker report --json | jq .profit_lamports
    """
    if as_csv and as_json:
        fail("--csv and --json exclude each other; choose one", BAD_SETTING)
    period, folders = period_or_exit(since, until), state_dirs_or_exit(state_dirs)
    refuse_overlap(folders, period)
    if why or by in (Grouping.LEADER, Grouping.CLIENT):
        if run or len(folders) > 1 or (why and by not in (None, Grouping.HOUR)):
            fail(
                "--why, --by leader and --by client each stand alone, with one ledger", BAD_SETTING
            )
        form = "json" if as_json else "csv" if as_csv else "table"
        if by and not why:
            print_shares(folders[0], by, period, form)
        else:
            print_why(folders[0], period, form)
        return
    chosen = None if run is None else _run_filter(run)
    try:
        reports = [
            read_report(folder, by=by, since=period.since, until=period.until, run=chosen)
            for folder in folders
        ]
    except LedgerError as error:
        fail(str(error))

    for folder, each in zip(folders, reports, strict=True):
        if not each.found:
            typer.echo(f"There is no ledger at {ledger_path(folder)} yet.", err=True)
    books = sum(reports[1:], reports[0])
    if books.found and chosen and not books.total.transactions:
        typer.echo("The books hold no transaction of that run in this period.", err=True)
    _warn(books)
    view = _View(by, whole=chosen is None)
    if as_json:
        _write_json(books, view, period)
    elif as_csv:
        _write_csv(books, view)
    elif by:
        _write_table(books, by, view)
    else:
        typer.echo(_summary(books, view, period))


@dataclass(frozen=True, slots=True)
class _View:
    """Figures that cannot be shared out among its rows are left out, and not shown as zero."""

    by: Grouping | None = None
    whole: bool = True  # False for a part of the transactions, such as one run's

    @property
    def has_transfers(self) -> bool:
        return self.whole and (self.by is None or self.by.has_transfers)

    @property
    def times(self) -> tuple[str, ...]:
        return ("first_utc", "last_utc") if self.by is Grouping.RUN else ()

    @property
    def has_calls(self) -> bool:
        return self.whole and (self.by is None or self.by.is_time)


def _run_filter(text: str) -> RunFilter:
    address, _, slot = text.strip().partition("@")
    try:
        return RunFilter(Pubkey.from_string(address), int(slot) if slot else None)
    except ValueError:
        fail("--run takes a run's whole address, or address@slot as --by run shows", BAD_SETTING)


def _fixed_cost(books: Report, period: Period) -> int:
    """From the books' beginning on, whether or not the daemon ran."""
    from cranker.settings import SettingsError, load_monthly_cost

    try:
        given = load_monthly_cost()
    except SettingsError as error:
        fail(str(error), BAD_SETTING)
    now, monthly = unix_time(), books.monthly_cost_lamports if given is None else given
    since = max(period.since or 0, books.began_at or now)
    return fixed_cost_lamports(monthly, since, min(period.until or now, now))


def _rows(books: Report) -> Iterator[tuple[str, Totals, tuple[str, ...]]]:
    """Runs come with their first and last times, and in the order of the first."""
    if not (times := books.run_times):
        return ((label, of, ()) for label, of in books.groups.rows())
    ordered = sorted(books.groups, key=times.__getitem__)
    return ((label, books.groups[label], tuple(map(iso, times[label]))) for label in ordered)


def _warn(books: Report) -> None:
    if books.catching_up_lamports is not None:
        change = f"a change of {books.catching_up_lamports:,} lamports"
        typer.echo(
            "Incomplete: the books are catching up from the chain, and "
            f"{'some of the past' if books.lacks_past else change} is not yet in these figures.",
            err=True,
        )
    rolled = "falls inside a rolled-up hour or day, so some entries"
    for at, text in (
        (books.counted_from, f"--since {rolled} from {{}} on are included."),
        (books.counted_until, f"--until {rolled} up to {{}} are included."),
        (books.runless_until, "entries up to {} are no longer kept by run, and are left out."),
    ):
        if at is not None:
            typer.echo(f"Approximate: {text.format(iso(at))}", err=True)


def _names(view: _View) -> list[str]:
    names = [f"turns_{outcome}" for outcome in Outcome] + ["transactions", "settles"]
    names += [f"{name}_lamports" for name in ("rewards", "fees", "tips", "profit", "unknown")]
    if view.has_transfers:
        names += ["deposits_lamports", "withdrawals_lamports", "unexplained_lamports"]
    if view.has_calls:
        names += ["calls", "call_cost_lamports", "profit_after_calls_lamports"]
    return names


def _figures(totals: Totals, view: _View) -> dict[str, int]:
    return {name: getattr(totals, name) for name in _names(view)}


def _print_all(pieces: Iterator[str]) -> None:
    """There may be a piece for every run, and standard output may be unbuffered."""
    while text := "".join(islice(pieces, _PIECES_A_WRITE)):
        sys.stdout.write(text)


def _write_json(books: Report, view: _View, period: Period) -> None:
    by = view.by
    document: dict[str, object] = {
        **_figures(books.total, _View(whole=view.whole)),
        "unsettled_transactions": books.unsettled_transactions,
        "unsettled_lamports": books.unsettled_lamports,
        "catching_up": books.catching_up_lamports is not None,
        "sponsored": _figures(books.sponsored, _View(whole=False)),
        "since": None if period.since is None else iso(period.since),
        "until": None if period.until is None else iso(period.until),
        "approximate": books.approximate,
    }
    if view.whole:
        document["calls_by_method"] = dict(books.calls_by_method.most_common())
        document["fixed_cost_lamports"] = fixed = _fixed_cost(books, period)
        document["profit_all_in_lamports"] = books.total.profit_after_calls_lamports - fixed
    if by is None:
        typer.echo(json.dumps(document, indent=2))
        return
    head, _, tail = json.dumps(document | {"by": by.value, "groups": []}, indent=2).rpartition("]")
    # No label needs quoting, here or in CSV: each is a time, an address or a word of ours.
    names = _names(view)
    figures, form = attrgetter(*names), "".join(f', "{name}": %d' for name in names)
    form += "".join(f', "{name}": "%s"' for name in view.times)
    groups = (
        f',\n    {{"{by}": "{label}"{form % (figures(of) + times)}}}'
        for label, of, times in _rows(books)
    )
    _print_all(chain([head + next(groups, "").removeprefix(",")], groups, [f"\n  ]{tail}\n"]))


def _write_csv(books: Report, view: _View) -> None:
    names = _names(view)
    figures, form = attrgetter(*names), ",".join(["%s"] * len([*names, *view.times]))
    typer.echo(",".join([view.by, *names, *view.times] if view.by else names))
    if view.by:
        _print_all(f"{label},{form % (figures(of) + times)}\n" for label, of, times in _rows(books))
    else:
        typer.echo(form % figures(books.total))


def _write_table(books: Report, by: Grouping, view: _View) -> None:
    has_calls, total = view.has_calls, books.total
    names = ["Rewards", "Fees", "Tips", "Profit"] + ["Calls", "After calls"] * has_calls

    def cells(label: str, of: Totals) -> tuple[str, ...]:
        not_won = of.turns_lost + of.turns_early + of.turns_duplicate
        not_won += of.turns_failed + of.turns_unknown
        row = (
            *(label, f"{of.turns_won:,}", f"{not_won:,}", sol(of.rewards_lamports)),
            *(sol(of.fees_lamports), sol(of.tips_lamports), sol(of.profit_lamports)),
        )
        if has_calls:
            return *row, sol(of.call_cost_lamports), sol(of.profit_after_calls_lamports)
        return row

    heading = by.title(), "Won", "Not won", *(f"{name} SOL" for name in names)
    # No group's figure is wider than the total of all the rewards, or of all the costs.
    widest = Totals(rewards_lamports=total.rewards_lamports), replace(total, rewards_lamports=0)
    longest = max(chain(books.groups, ["Total"]), key=len)
    layout = column_layout(
        [heading, *(cells(longest, each) for each in widest)], "<>>" + ">" * len(names)
    )
    dated = "  %-20s  %s" if view.times else ""
    typer.echo(layout % heading + dated % (("First", "Last") if dated else ()))
    _print_all(f"{layout % cells(label, of)}{dated % times}\n" for label, of, times in _rows(books))
    typer.echo(layout % cells("Total", total))


def _summary(books: Report, view: _View, period: Period) -> str:
    def money(label: str, lamports: int) -> tuple[str, ...]:
        return label, sol(lamports), f"{lamports:,}"

    total, sponsored = books.total, books.sponsored
    rows = [
        (str(period), "SOL", "Lamports"),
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
    if view.has_calls:
        rows += [
            money(f"  RPC calls ({total.calls:,})", total.call_cost_lamports),
            money("  Profit after calls", total.profit_after_calls_lamports),
        ]
        if fixed := _fixed_cost(books, period):
            all_in = total.profit_after_calls_lamports - fixed
            rows += [money("  Fixed costs", fixed), money("  All-in profit", all_in)]
    rows += [("", "", ""), ("Not in the profit", "", "")]
    if view.has_transfers:
        rows += [
            money("  Deposits", total.deposits_lamports),
            money("  Withdrawals", total.withdrawals_lamports),
            money("  Unexplained", total.unexplained_lamports),
        ]
    rows += [
        money("  Unknown, may have cost", total.unknown_lamports),
        money(
            f"  Unsettled ({books.unsettled_transactions:,}), may cost", books.unsettled_lamports
        ),
    ]
    turns = ", ".join(f"{total.turns[outcome]:,} {outcome}" for outcome in Outcome)
    settles = f" ({total.settles:,} settled a run)" if total.settles else ""
    counts = f"Turns: {turns}\nTransactions: {total.transactions:,}{settles}"
    if calls := [(f"  {name}", f"{n:,}") for name, n in books.calls_by_method.most_common()]:
        counts += f"\nRPC calls:\n{columns(calls, '<>')}"
    return f"{columns(rows, '<>>')}\n\n{counts}"
