"""Totals of the books. Reading needs no lock, so it works while a daemon runs."""

import sqlite3
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any

from solders.pubkey import Pubkey

from cranker.ledger import database
from cranker.ledger.anchors import TransferKind, unsettled
from cranker.ledger.errors import explain
from cranker.ledger.rollup import BOOKING_AS_SUMS, DAY_S, SUMS
from cranker.model.records import NO_RUN, Outcome

OLDER_RUNS = "older runs"  # the group of what is no longer kept by run
UNRECORDED = "unrecorded"  # the group, by route, of what was rolled up in format 1
FUSES = "fuses"  # the group, by run and by model, of what funding and sweeping them cost


class Grouping(StrEnum):
    DAY = "day"
    RUN = "run"
    MODEL = "model"
    WALLET = "wallet"
    ROUTE = "route"

    @property
    def has_transfers(self) -> bool:
        """Deposits and withdrawals belong to no run, model or route."""
        return self in (Grouping.DAY, Grouping.WALLET)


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

    @property
    def turns_won(self) -> int:
        return self.turns[Outcome.WON]

    @property
    def profit_lamports(self) -> int:
        return self.rewards_lamports - self.fees_lamports - self.tips_lamports


@dataclass(slots=True)
class Report:
    found: bool = False  # whether there is a ledger at all
    total: Totals = field(default_factory=Totals)
    sponsored: Totals = field(default_factory=Totals)  # a part of `total`
    groups: dict[str, Totals] = field(default_factory=dict)
    unsettled_transactions: int = 0  # now, whatever the period
    unsettled_lamports: int = 0  # the most that they can cost
    counted_from: float | None = None  # before `since`, if that falls inside a rolled-up total


_DAY = f"CAST(first_at / {DAY_S} AS INTEGER)"
_GROUP_BY = {
    None: "NULL, NULL",
    Grouping.DAY: f"{_DAY}, NULL",
    Grouping.RUN: "run, opened_slot",
    Grouping.MODEL: "model, NULL",
    Grouping.WALLET: "wallet, NULL",
    Grouping.ROUTE: "route, NULL",
}
# Table, columns, first key, and how many of those keys make a part small enough to sort quickly.
_ENTRIES = (
    ("bookings", f"run, opened_slot, {BOOKING_AS_SUMS}", "id", 5_000),
    ("hours", f"run, opened_slot, {SUMS}", "hour", 2),
    ("days", f"NULL AS run, NULL AS opened_slot, {SUMS}", "day", 365),
)
_AMOUNTS = ("fee", "tip", "reward", "stake")
_TRANSFERS = """SELECT wallet, kind, lamports, found_at AS first_at, found_at AS last_at
    FROM transfers UNION ALL SELECT wallet, kind, lamports, first_at, last_at FROM transfer_days"""


def read_report(
    state_dir: Path, *, by: Grouping | None = None, since: float | None = None
) -> Report:
    """The books from `since` (Unix seconds) on. All zeros if there is no ledger yet."""
    path = database.ledger_path(state_dir)
    try:
        return database.read(path, lambda db: _Reading(by, since).of(db))
    except FileNotFoundError:
        return Report()
    except (sqlite3.Error, OSError, ValueError) as error:
        raise explain(error, path) from error


class _Reading:
    def __init__(self, by: Grouping | None, since: float | None) -> None:
        self._by = by
        self._since = float("-inf") if since is None else since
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
        self._add_transfers(db)
        report.groups = dict(sorted(self._groups.items()))
        report.unsettled_transactions, report.unsettled_lamports = unsettled(db)
        return report

    def _sums(self, db: sqlite3.Connection, source: str) -> list[sqlite3.Row]:
        """SQLite's own sum is several times faster, but overflows or rounds past 63 bits."""

        def summed(function: str) -> list[sqlite3.Row]:
            amounts = ", ".join(f"{function}({name}) AS {name}" for name in _AMOUNTS)
            return db.execute(
                f"""SELECT {_GROUP_BY[self._by]}, sponsored, settle AND model != :none AS settled,
                    outcome, min(first_at) AS first_at, sum(transactions) AS transactions,
                    sum(turns) AS turns, {amounts}
                FROM ({source}) WHERE last_at >= :since GROUP BY 1, 2, 3, 4, 5""",
                {"since": self._since, "none": bytes(NO_RUN.address)},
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
            f"""SELECT {_GROUP_BY[by]}, kind, min(first_at) AS first_at,
                exact_sum(lamports) AS lamports
            FROM ({_TRANSFERS}) WHERE last_at >= ? GROUP BY 1, 2, 3""",
            (self._since,),
        ):
            for totals in self._parts(row, by):
                match TransferKind(row["kind"]):
                    case TransferKind.DEPOSIT:
                        totals.deposits_lamports += int(row["lamports"])
                    case TransferKind.WITHDRAWAL:
                        totals.withdrawals_lamports += int(row["lamports"])
                    case TransferKind.UNEXPLAINED:
                        totals.unexplained_lamports += int(row["lamports"])

    def _parts(self, row: sqlite3.Row, by: Grouping | None) -> list[Totals]:
        """The totals that a row counts towards. Notes if it reaches back before the period."""
        report = self._report
        if row["first_at"] < (report.counted_from or self._since):
            report.counted_from = row["first_at"]
        if by is None:
            return [report.total]
        return [report.total, self._groups[_label(by, row[0], row[1])]]


@lru_cache(maxsize=1)  # a group's rows come together
def _label(by: Grouping, key: Any, opened_slot: Any) -> str:
    if by is Grouping.DAY:
        return datetime.fromtimestamp(key * DAY_S, UTC).date().isoformat()
    if by is Grouping.ROUTE:
        return str(key or UNRECORDED)
    if by is not Grouping.WALLET and key == bytes(NO_RUN.address):
        return FUSES
    if by is Grouping.RUN:
        return OLDER_RUNS if key is None else f"{Pubkey(key)}@{opened_slot}"
    return str(Pubkey(key))
