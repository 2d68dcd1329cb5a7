"""The books by calendar day in a time zone, with balances: what a tax year needs."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from math import inf

from cranker.ledger import statement
from cranker.ledger.entries import TransferKind
from cranker.ledger.lines import Line
from cranker.model.records import Outcome


@dataclass(slots=True)
class Day:
    date: date
    opening_lamports: int
    closing_lamports: int
    turns_won: int = 0
    rewards_lamports: int = 0
    fees_lamports: int = 0
    tips_lamports: int = 0
    deposits_lamports: int = 0
    withdrawals_lamports: int = 0
    unexplained_lamports: int = 0
    call_cost_lamports: int = 0
    approximate: bool = False  # it holds a total that reaches into another day

    @property
    def profit_lamports(self) -> int:
        return self.rewards_lamports - self.fees_lamports - self.tips_lamports

    @property
    def profit_after_calls_lamports(self) -> int:
        return self.profit_lamports - self.call_cost_lamports

    def add(self, line: Line) -> None:
        self.closing_lamports += line.lamports
        self.turns_won += line.turns * (line.outcome == Outcome.WON)
        self.rewards_lamports += line.reward_lamports
        self.fees_lamports += line.fee_lamports
        self.tips_lamports += line.tip_lamports
        self.deposits_lamports += line.lamports * (line.kind == TransferKind.DEPOSIT)
        self.withdrawals_lamports -= line.lamports * (line.kind == TransferKind.WITHDRAWAL)
        self.unexplained_lamports += line.lamports * (line.kind == TransferKind.UNEXPLAINED)


def days(
    db: sqlite3.Connection, since: float | None, until: float | None, zone: tzinfo
) -> Iterator[Day]:
    """Each day on which money moved or calls were made."""

    def date_of(at: float) -> date:
        return datetime.fromtimestamp(at, zone).date()

    found: dict[date, Day] = {}
    ends_at = -inf
    for line in statement.lines(db, since, until):
        if line.at >= ends_at:
            today = date_of(line.at)
            day = found[today] = Day(today, 0, 0)
            ends_at = datetime.combine(today + timedelta(1), time(), zone).timestamp()
        day.add(line)
        day.approximate |= (line.rolled_until or line.at) >= ends_at
    # Calls that are kept by the hour or the day count at its middle.
    costs: Counter[date] = Counter()
    for at, cost in db.execute(
        "SELECT start + seconds / 2 AS at, cost FROM calls WHERE at >= ? AND at < ?",
        (-inf if since is None else since, inf if until is None else until),
    ):
        costs[date_of(at)] += int(cost)
    held = statement.opening_balance(db, since)
    for each in sorted({*found, *costs}):
        day = found.get(each) or Day(each, 0, 0)
        day.opening_lamports, day.call_cost_lamports = held, costs[each]
        day.closing_lamports = held = held + day.closing_lamports
        yield day
