"""Totals of the books. Reading needs no lock, so it works while a daemon runs."""

import sqlite3
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from solders.pubkey import Pubkey

from cranker.ledger import database
from cranker.ledger.anchors import TransferKind, unsettled
from cranker.ledger.errors import explain
from cranker.ledger.rollup import BOOKING_AS_SUMS, DAY_S, SUMS
from cranker.ledger.rows import fit
from cranker.model.constants import HOUR_S
from cranker.model.records import NO_RUN, Outcome

OLDER_RUNS = "older runs"  # the group of what is no longer kept by run or by opener
UNRECORDED = "unrecorded"  # the group, by route, of what was rolled up in format 1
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
class Totals:
    turns: Counter[Outcome] = field(default_factory=Counter)
    transactions: int = 0
    settles: int = 0  # those that succeeded
    rewards_lamports: int = 0
    fees_lamports: int = 0
    tips_lamports: int = 0
    unknown_lamports: int = 0  # the most that `unknown` transactions cost; not in the profit
    deposits_lamports: int = 0
    withdrawals_lamports: int = 0
    unexplained_lamports: int = 0
    calls: int = 0
    call_cost_lamports: int = 0

    @property
    def turns_won(self) -> int:
        return self.turns[Outcome.WON]

    @property
    def profit_lamports(self) -> int:
        return self.rewards_lamports - self.fees_lamports - self.tips_lamports

    @property
    def profit_after_calls_lamports(self) -> int:
        return self.profit_lamports - self.call_cost_lamports


@dataclass(slots=True)
class Report:
    found: bool = False  # whether there is a ledger at all
    total: Totals = field(default_factory=Totals)
    sponsored: Totals = field(default_factory=Totals)  # a part of `total`
    groups: dict[str, Totals] = field(default_factory=dict)
    unsettled_transactions: int = 0  # now, whatever the period
    unsettled_lamports: int = 0  # the most that they can cost
    counted_from: float | None = None  # before `since`, if that falls inside a rolled-up total
    counted_until: float | None = None  # likewise, past `until`
    calls_by_method: Counter[str] = field(default_factory=Counter)
    runless_until: float | None = None  # of one run: days that end here no longer tell runs apart

    @property
    def approximate(self) -> bool:
        return (self.counted_from, self.counted_until, self.runless_until) != (None, None, None)


_DAY = f"CAST(first_at / {DAY_S} AS INTEGER)"
_GROUP_BY = {
    None: "NULL, NULL",
    Grouping.HOUR: f"CAST(first_at / {HOUR_S} AS INTEGER), daily",
    Grouping.DAY: f"{_DAY}, NULL",
    Grouping.MONTH: f"{_DAY}, NULL",
    Grouping.RUN: "run, opened_slot",
    Grouping.MODEL: "model, NULL",
    Grouping.OPENER: "opener, NULL",
    Grouping.WALLET: "wallet, NULL",
    Grouping.ROUTE: "route, NULL",
}
# Table, columns, first key, and how many of those keys make a part small enough to sort quickly.
_ENTRIES = (
    ("bookings", f"run, opened_slot, opener, 0 AS daily, {BOOKING_AS_SUMS}", "id", 5_000),
    ("hours", f"run, opened_slot, opener, 0 AS daily, {SUMS}", "hour", 2),
    ("days", f"NULL AS run, NULL AS opened_slot, NULL AS opener, 1 AS daily, {SUMS}", "day", 365),
)
_AMOUNTS = ("fee", "tip", "reward", "stake")
_TRANSFERS = """SELECT wallet, kind, lamports, found_at AS first_at, found_at AS last_at,
    0 AS daily FROM transfers
    UNION ALL SELECT wallet, kind, lamports, first_at, last_at, 1 FROM transfer_days"""
# A minute's calls all count at its start.
_CALLS = f"""SELECT method, calls, cost, start AS first_at, seconds = {DAY_S} AS daily,
    CASE WHEN seconds < {HOUR_S} THEN start ELSE start + seconds - 1 END AS last_at FROM calls"""
_IN_PERIOD = "last_at >= :since AND first_at < :until"
_SPAN = "min(first_at) AS first_at, max(last_at) AS last_at"


def read_report(
    state_dir: Path,
    *,
    by: Grouping | None = None,
    since: float | None = None,
    until: float | None = None,
    run: RunFilter | None = None,
) -> Report:
    """The books from `since` to just before `until`, in Unix seconds. Zeros if there are none."""
    path = database.ledger_path(state_dir)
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
        self._values["none"] = bytes(NO_RUN.address)
        self._chosen = _IN_PERIOD
        if run:
            self._chosen += " AND run = :run AND opened_slot = coalesce(:slot, opened_slot)"
            slot = None if run.opened_slot is None else fit(run.opened_slot)
            self._values |= {"run": bytes(run.address), "slot": slot}
        self._report = Report(found=True)
        self._groups: defaultdict[str, Totals] = defaultdict(Totals)

    def of(self, db: sqlite3.Connection) -> Report:
        report = self._report
        for table, columns, key, step in _ENTRIES:
            following = f"SELECT min({key}) FROM {table} WHERE {key} >= ?"
            end = -(2**63)
            while (start := db.execute(following, (end,)).fetchone()[0]) is not None:
                end = start + step
                part = f"SELECT {columns} FROM {table} WHERE {key} >= {start} AND {key} < {end}"
                self._add_entries(self._sums(db, part))
        if self._run:
            runless = f"SELECT max(last_at) FROM days WHERE {_IN_PERIOD}"
            report.runless_until = db.execute(runless, self._values).fetchone()[0]
        else:
            self._add_transfers(db)
            self._add_calls(db)
        report.groups = dict(sorted(self._groups.items()))
        report.unsettled_transactions, report.unsettled_lamports = unsettled(db)
        return report

    def _sums(self, db: sqlite3.Connection, source: str) -> list[sqlite3.Row]:
        """SQLite's own sum is several times faster, but overflows or rounds past 63 bits."""

        def summed(function: str) -> list[sqlite3.Row]:
            amounts = ", ".join(f"{function}({name}) AS {name}" for name in _AMOUNTS)
            return db.execute(
                f"""SELECT {_GROUP_BY[self._by]}, sponsored, settle AND model != :none AS settled,
                    outcome, {_SPAN}, sum(transactions) AS transactions,
                    sum(turns) AS turns, {amounts}
                FROM ({source}) WHERE {self._chosen} GROUP BY 1, 2, 3, 4, 5""",
                self._values,
            ).fetchall()

        with suppress(sqlite3.OperationalError):
            rows = summed("sum")
            if all(isinstance(amount, int) for row in rows for amount in row[-len(_AMOUNTS) :]):
                return rows
        return summed("exact_sum")

    def _add_entries(self, rows: list[sqlite3.Row]) -> None:
        for row in rows:
            outcome = Outcome(row["outcome"])
            parts = self._parts(row, self._by)
            if row["sponsored"]:
                parts.append(self._report.sponsored)
            for totals in parts:
                totals.turns[outcome] += row["turns"]
                totals.transactions += row["transactions"]
                if row["settled"] and outcome is Outcome.WON:
                    totals.settles += row["transactions"]
                totals.rewards_lamports += int(row["reward"])
                totals.fees_lamports += int(row["fee"])
                totals.tips_lamports += int(row["tip"])
                totals.unknown_lamports += int(row["stake"])

    def _add_transfers(self, db: sqlite3.Connection) -> None:
        by = self._by if self._by and self._by.has_transfers else None
        for row in db.execute(
            f"""SELECT {_GROUP_BY[by]}, kind, {_SPAN}, exact_sum(lamports) AS lamports
            FROM ({_TRANSFERS}) WHERE {_IN_PERIOD} GROUP BY 1, 2, 3""",
            self._values,
        ):
            for totals in self._parts(row, by):
                match TransferKind(row["kind"]):
                    case TransferKind.DEPOSIT:
                        totals.deposits_lamports += int(row["lamports"])
                    case TransferKind.WITHDRAWAL:
                        totals.withdrawals_lamports += int(row["lamports"])
                    case TransferKind.UNEXPLAINED:
                        totals.unexplained_lamports += int(row["lamports"])

    def _add_calls(self, db: sqlite3.Connection) -> None:
        by = self._by if self._by and self._by.is_time else None
        for row in db.execute(
            f"""SELECT {_GROUP_BY[by]}, method, {_SPAN}, sum(calls) AS calls,
                exact_sum(cost) AS cost
            FROM ({_CALLS}) WHERE {_IN_PERIOD} GROUP BY 1, 2, 3""",
            self._values,
        ):
            self._report.calls_by_method[row["method"]] += row["calls"]
            for totals in self._parts(row, by):
                totals.calls += row["calls"]
                totals.call_cost_lamports += int(row["cost"])

    def _parts(self, row: sqlite3.Row, by: Grouping | None) -> list[Totals]:
        """The totals that a row counts towards. Notes if it reaches out of the period."""
        report = self._report
        if row["first_at"] < (report.counted_from or self._since):
            report.counted_from = row["first_at"]
        if row["last_at"] >= (report.counted_until or self._until):
            report.counted_until = row["last_at"]
        if by is None:
            return [report.total]
        return [report.total, self._groups[_label(by, row[0], row[1])]]


@lru_cache(maxsize=1)  # a group's rows come together
def _label(by: Grouping, key: Any, detail: Any) -> str:
    if by is Grouping.HOUR:  # what is kept only by day goes under its date
        form = "%Y-%m-%d" if detail else "%Y-%m-%dT%H:00Z"
        return datetime.fromtimestamp(key * HOUR_S, UTC).strftime(form)
    if by.is_time:
        form = "%Y-%m-%d" if by is Grouping.DAY else "%Y-%m"
        return datetime.fromtimestamp(key * DAY_S, UTC).strftime(form)
    if by is Grouping.ROUTE:
        return str(key or UNRECORDED)
    if by is not Grouping.WALLET and key == bytes(NO_RUN.address):
        return FUSES
    if key is None:
        return OLDER_RUNS
    return f"{Pubkey(key)}@{detail}" if by is Grouping.RUN else str(Pubkey(key))
