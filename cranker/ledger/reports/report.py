"""Totals of the books. Reading needs no lock, so it works while a daemon runs."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from solders.pubkey import Pubkey

from cranker.ledger.audit.anchors import unsettled
from cranker.ledger.errors import explain
from cranker.ledger.history import classify
from cranker.ledger.journal.entries import MONTHLY_COST, TransferKind, fact
from cranker.ledger.reports.totals import Groups, Totals, sum_of, total_of
from cranker.ledger.retention.rollup import BOOKING_AS_SUMS, DAY_S, SUMS
from cranker.ledger.storage import database
from cranker.ledger.storage.rows import fit
from cranker.model.constants import HOUR_S
from cranker.model.records import NO_RUN, Outcome

OLDER_RUNS = "older runs"  # the group of what is no longer kept by run or by opener
UNRECORDED = "unrecorded"  # the group of what neither the chain nor format 1 has a record of
FUSES = "fuses"  # the group of the fees for funding, sweeping and withdrawing, which turn no run


class Grouping(StrEnum):
    HOUR = "hour"
    DAY = "day"
    MONTH = "month"
    RUN = "run"
    MODEL = "model"
    OPENER = "opener"
    WALLET = "wallet"
    ROUTE = "route"
    LEADER = "leader"  # these two are of windows, and read by `earnings`
    CLIENT = "client"

    @property
    def is_time(self) -> bool:
        """Calls belong to nothing but a time."""
        return self in (Grouping.HOUR, Grouping.DAY, Grouping.MONTH)

    @property
    def has_transfers(self) -> bool:
        """Deposits and withdrawals belong to a time and a wallet."""
        return self.is_time or self is Grouping.WALLET


class RunFilter(NamedTuple):
    address: Pubkey
    opened_slot: int | None = None  # None: every run that has had the address


@dataclass(slots=True)
class Report:
    found: bool = False  # whether there is a ledger at all
    total: Totals = field(default_factory=Totals)
    sponsored: Totals = field(default_factory=Totals)  # a part of `total`
    groups: Groups = field(default_factory=Groups)
    unsettled_transactions: int = 0  # now, whatever the period
    unsettled_lamports: int = 0  # the most that they can cost
    counted_from: float | None = None  # before `since`, if that falls inside a rolled-up total
    counted_until: float | None = None  # likewise, past `until`
    calls_by_method: Counter[str] = field(default_factory=Counter)
    run_times: dict[str, tuple[float, float]] = field(default_factory=dict)  # first and last
    began_at: float | None = None  # when the books did, whatever the period
    monthly_cost_lamports: int = 0  # as the daemon last had it
    catching_up_lamports: int | None = None  # while a catch-up lasts, what it has yet to book
    lacks_past: bool = False  # it also has yet to book an unknown amount from before the books
    runless_until: float | None = None  # of one run: days that end here no longer tell runs apart

    @property
    def approximate(self) -> bool:
        return (self.counted_from, self.counted_until, self.runless_until) != (None, None, None)

    def __add__(self, other: "Report") -> "Report":
        def extreme(pick: Callable[..., float | None], *times: float | None) -> float | None:
            return pick((at for at in times if at is not None), default=None)

        behind = [
            n for n in (self.catching_up_lamports, other.catching_up_lamports) if n is not None
        ]
        return Report(
            found=self.found or other.found,
            total=self.total + other.total,
            sponsored=self.sponsored + other.sponsored,
            groups=self.groups + other.groups,
            unsettled_transactions=self.unsettled_transactions + other.unsettled_transactions,
            unsettled_lamports=self.unsettled_lamports + other.unsettled_lamports,
            counted_from=extreme(min, self.counted_from, other.counted_from),
            counted_until=extreme(max, self.counted_until, other.counted_until),
            calls_by_method=self.calls_by_method + other.calls_by_method,
            run_times=_widened(dict(self.run_times), other.run_times.items()),
            began_at=extreme(min, self.began_at, other.began_at),
            monthly_cost_lamports=self.monthly_cost_lamports + other.monthly_cost_lamports,
            catching_up_lamports=sum(behind) if behind else None,
            lacks_past=self.lacks_past or other.lacks_past,
            runless_until=extreme(max, self.runless_until, other.runless_until),
        )


def _widened(
    times: dict[str, tuple[float, float]], more: Iterable[tuple[str, tuple[float, float]]]
) -> dict[str, tuple[float, float]]:
    for label, (first_at, last_at) in more:
        earlier = times.get(label, (first_at, last_at))
        times[label] = min(first_at, earlier[0]), max(last_at, earlier[1])
    return times


class _Source(NamedTuple):
    """A table, as rows that have an `hour`, a `daily`, a `first_at` and a `last_at`."""

    table: str
    columns: str
    sums: dict[str, str]  # by field of Totals
    key: str = ""  # the first of its primary key, if it may be long enough to read in parts
    step: int = 0  # how many keys make a part small enough to sort quickly


def _hour_of(seconds: str) -> str:
    return f"CAST({seconds} / {HOUR_S} AS INTEGER) AS hour"


_NO_RUN = bytes(NO_RUN.address)
_ENTRY_SUMS = {f"turns_{each}": f"sum(turns) FILTER (WHERE outcome = '{each}')" for each in Outcome}
_ENTRY_SUMS |= {
    "transactions": "sum(transactions)",
    "settles": f"""sum(transactions)
        FILTER (WHERE settle AND outcome = 'won' AND model != x'{_NO_RUN.hex()}')""",
    "rewards_lamports": "{add}(reward)",
    "fees_lamports": "{add}(fee)",
    "tips_lamports": "{add}(tip)",
    "unknown_lamports": "{add}(stake)",
}
_TRANSFER_SUMS = {
    name: f"coalesce({{add}}(lamports) FILTER (WHERE kind = '{kind}'), 0)"
    for name, kind in (
        ("deposits_lamports", TransferKind.DEPOSIT),
        ("withdrawals_lamports", TransferKind.WITHDRAWAL),
        ("unexplained_lamports", TransferKind.UNEXPLAINED),
    )
}
_OF_RUN = "run, opened_slot, opener, 0 AS daily"
_OF_NO_RUN = "NULL AS run, NULL AS opened_slot, NULL AS opener, 1 AS daily"
_ENTRIES = (
    _Source(
        "bookings",
        f"{_hour_of('booked_at')}, {_OF_RUN}, {BOOKING_AS_SUMS}",
        _ENTRY_SUMS,
        "id",
        5_000,
    ),
    _Source("hours", f"hour, {_OF_RUN}, {SUMS}", _ENTRY_SUMS, "hour", 2),
    _Source("days", f"day * 24 AS hour, {_OF_NO_RUN}, {SUMS}", _ENTRY_SUMS, "day", 365),
)
_TRANSFERS = (
    _Source(
        "transfers",
        f"*, {_hour_of('found_at')}, 0 AS daily, found_at AS first_at, found_at AS last_at",
        _TRANSFER_SUMS,
    ),
    _Source("transfer_days", "*, day * 24 AS hour, 1 AS daily", _TRANSFER_SUMS),
)
# A minute's calls all count at its start.
_CALLS = _Source(
    "calls",
    f"""*, {_hour_of("start")}, seconds = {DAY_S} AS daily, start AS first_at,
    CASE WHEN seconds < {HOUR_S} THEN start ELSE start + seconds - 1 END AS last_at""",
    {"calls": "sum(calls)", "call_cost_lamports": "{add}(cost)"},
)
# What a label is made from, and what to group by: `hours` is stored by hour and run, so a
# grouping that begins so needs no sorting.
_GROUP_BY = {
    None: ("NULL, NULL", "hour"),
    Grouping.HOUR: ("hour, daily", "hour"),
    Grouping.DAY: ("hour, NULL", "hour"),
    Grouping.MONTH: ("hour, NULL", "hour"),
    Grouping.RUN: ("run, opened_slot", "hour, run, opened_slot"),
    Grouping.MODEL: ("model, NULL", "model"),
    Grouping.OPENER: ("opener, NULL", "opener"),
    Grouping.WALLET: ("wallet, NULL", "wallet"),
    Grouping.ROUTE: ("route, NULL", "route"),
}
_BEGAN = """SELECT min(at) FROM (
    SELECT coalesce((SELECT value FROM facts WHERE name = 'first_call_at'), min(start)) AS at
    FROM calls UNION ALL
    SELECT min(booked_at) FROM bookings UNION ALL SELECT min(first_at) FROM days UNION ALL
    SELECT min(first_at) FROM hours WHERE hour = (SELECT min(hour) FROM hours))"""
_IN_PERIOD = "last_at >= :since AND first_at < :until"


def read_report(
    state_dir: Path,
    *,
    by: Grouping | None = None,
    since: float | None = None,
    until: float | None = None,
    run: RunFilter | None = None,
) -> Report:
    """The books from `since` to just before `until`, in Unix seconds. Zeros if there are none."""
    path = database.books_path(state_dir)
    try:
        return database.read(path, lambda db: _Reading(by, since, until, run).of(db))
    except FileNotFoundError:
        return Report()
    except (sqlite3.Error, OSError, ValueError) as error:
        raise explain(error, path) from error


class _Reading:
    def __init__(
        self, by: Grouping | None, since: float | None, until: float | None, run: RunFilter | None
    ) -> None:
        self._by, self._run = by, run
        self._since = -inf if since is None else since
        self._until = inf if until is None else until
        self._values: dict[str, object] = {"since": self._since, "until": self._until}
        self._has_period = (since, until) != (None, None)
        self._chosen = _IN_PERIOD if self._has_period else "1"
        if run:
            self._chosen += " AND run = :run AND opened_slot = coalesce(:slot, opened_slot)"
            slot = None if run.opened_slot is None else fit(run.opened_slot)
            self._values |= {"run": bytes(run.address), "slot": slot}
        self._report = Report(found=True)
        self._totals: list[str] = []
        self._lines: list[str] = []

    def of(self, db: sqlite3.Connection) -> Report:
        report, by, sponsored = self._report, self._by, []
        for source in _ENTRIES:
            for part in self._parts(db, source):
                self._add(db, source, part, by)
                sponsored.append(self._sums(db, source, f"{part} AND sponsored", None)[0])
        if self._run:
            runless = f"SELECT max(last_at) FROM days WHERE {_IN_PERIOD}"
            report.runless_until = db.execute(runless, self._values).fetchone()[0]
        else:
            for source in _TRANSFERS:
                [whole] = self._parts(db, source)
                self._add(db, source, whole, by if by and by.has_transfers else None)
            [whole] = self._parts(db, _CALLS)
            for part in (f"{whole} AND daily", f"{whole} AND NOT daily"):
                self._add(db, _CALLS, part, by if by and by.is_time else None)
            methods = f"SELECT method, sum(calls) FROM {whole} GROUP BY 1"
            report.calls_by_method.update(dict(db.execute(methods, self._values)))
        report.total, report.sponsored = total_of(self._totals), total_of(sponsored)
        report.groups = Groups(self._lines)
        report.unsettled_transactions, report.unsettled_lamports = unsettled(db)
        (report.began_at,) = db.execute(_BEGAN).fetchone()
        report.monthly_cost_lamports = int(fact(db, MONTHLY_COST) or 0)
        if gaps := db.execute("SELECT lamports FROM gaps").fetchall():
            report.catching_up_lamports = sum(int(row[0] or 0) for row in gaps)
            report.lacks_past = any(row[0] is None for row in gaps)
        return report

    def _parts(self, db: sqlite3.Connection, source: _Source) -> Iterator[str]:
        """Each is what follows FROM in a query, and ends in a condition."""
        table, columns, _, key, step = source
        if not key:
            yield f"(SELECT {columns} FROM {table}) WHERE {self._chosen}"
            return
        following = f"SELECT min({key}) FROM {table} WHERE {key} >= ?"
        end = -(2**63)
        while (start := db.execute(following, (end,)).fetchone()[0]) is not None:
            end = start + step
            rows = f"SELECT {columns} FROM {table} WHERE {key} >= {start} AND {key} < {end}"
            yield f"({rows}) WHERE {self._chosen}"

    def _add(self, db: sqlite3.Connection, source: _Source, part: str, by: Grouping | None) -> None:
        total, rows = self._sums(db, source, part, by)
        self._totals.append(total)
        if by:
            label = _LABELS[by]
            self._lines += [f"{label(key, detail)}\t{array}" for key, detail, array in rows]
        if by is Grouping.RUN:
            spans = (
                f"SELECT run, opened_slot, min(first_at), max(last_at) FROM {part} GROUP BY 1, 2"
            )
            found = db.execute(spans, self._values)
            _widened(self._report.run_times, ((_address(*r[:2]), r[2:]) for r in found))
        if rows and self._has_period:
            self._note_overreach(db, part)

    def _sums(
        self, db: sqlite3.Connection, source: _Source, part: str, by: Grouping | None
    ) -> tuple[str, list[Any]]:
        """A part's totals as JSON, and each group's after what its label is made from."""
        fields = Totals.__struct_fields__
        sums = [source.sums.get(name, "0") for name in fields]
        del sums[max(map(fields.index, source.sums)) + 1 :]
        form = ",".join("%s" if "{add}" in each else "%d" for each in sums)
        label, groups = _GROUP_BY[by]
        query = (
            f"SELECT {label}, printf('[{form}]', {', '.join(sums)}) FROM {part} GROUP BY {groups}"
        )

        def summed(add: str) -> tuple[str, list[Any]]:
            cursor = db.execute(query.format(add=add), self._values)
            cursor.row_factory = None
            rows = cursor.fetchall()
            return sum_of([row[2] for row in rows]), rows

        try:  # SQLite's own sum is several times faster, but overflows or rounds past 63 bits
            return summed("sum")
        except (sqlite3.OperationalError, msgspec.ValidationError):
            return summed("exact_sum")

    def _note_overreach(self, db: sqlite3.Connection, part: str) -> None:
        """A rolled-up total may reach out of the period."""
        report, span = self._report, f"SELECT min(first_at), max(last_at) FROM {part}"
        first_at, last_at = db.execute(span, self._values).fetchone()
        if first_at < (report.counted_from or self._since):
            report.counted_from = first_at
        if last_at >= (report.counted_until or self._until):
            report.counted_until = last_at


def _time(hour: int, form: str) -> str:
    return datetime.fromtimestamp(hour * HOUR_S, UTC).strftime(form)


def _address(key: bytes | None, opened_slot: int | str | None) -> str:
    if key is None:
        return OLDER_RUNS
    if key == _NO_RUN:
        return FUSES
    if key == bytes(classify.UNRECORDED):
        return UNRECORDED
    return str(Pubkey(key)) if opened_slot is None else f"{Pubkey(key)!s}@{opened_slot}"


_LABELS: dict[Grouping, Callable[[Any, Any], str]] = {
    # What is kept only by day goes under its date.
    Grouping.HOUR: lambda hour, daily: _time(hour, "%Y-%m-%d" if daily else "%Y-%m-%dT%H:00Z"),
    Grouping.DAY: lambda hour, _: _time(hour, "%Y-%m-%d"),
    Grouping.MONTH: lambda hour, _: _time(hour, "%Y-%m"),
    Grouping.RUN: _address,
    Grouping.MODEL: _address,
    Grouping.OPENER: _address,
    Grouping.WALLET: lambda wallet, _: str(Pubkey(wallet)),
    Grouping.ROUTE: lambda route, _: route or UNRECORDED,
}
