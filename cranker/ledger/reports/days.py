"""The books by calendar day in a time zone."""

import sqlite3
from collections import Counter, defaultdict
from datetime import date, datetime, time, timedelta, tzinfo
from math import inf

from cranker.ledger.journal.entries import TransferKind
from cranker.ledger.reports import statement
from cranker.model.records import Outcome

_AMOUNTS = (
    *("rewards", "fees", "tips", "profit", "call_cost", "profit_after_calls"),
    *("deposits", "withdrawals", "unexplained"),
)
DAY_FIGURES = ("turns_won", *(f"{name}_lamports" for name in _AMOUNTS))
_TRANSFERS: dict[str, tuple[str, int]] = {
    TransferKind.DEPOSIT: ("deposits_lamports", 1),
    TransferKind.WITHDRAWAL: ("withdrawals_lamports", -1),
    TransferKind.UNEXPLAINED: ("unexplained_lamports", 1),
}


def days(
    db: sqlite3.Connection, since: float | None, until: float | None, zone: tzinfo
) -> dict[date, Counter[str]]:
    """DAY_FIGURES, `change_lamports`, and `split_totals`: how many reach into the next day."""
    found: defaultdict[date, Counter[str]] = defaultdict(Counter)
    ends_at = -inf
    for line in statement.lines(db, since, until):
        if line.at >= ends_at:
            today = datetime.fromtimestamp(line.at, zone).date()
            day = found[today]
            ends_at = datetime.combine(today + timedelta(1), time(), zone).timestamp()
        day["change_lamports"] += line.lamports
        day["split_totals"] += (line.rolled_until or line.at) >= ends_at
        if line.kind in _TRANSFERS:
            name, sign = _TRANSFERS[line.kind]
            day[name] += sign * line.lamports
        else:
            day["turns_won"] += line.turns * (line.outcome == Outcome.WON)
            day["rewards_lamports"] += line.reward_lamports
            day["fees_lamports"] += line.fee_lamports
            day["tips_lamports"] += line.tip_lamports
            day["profit_lamports"] += line.lamports
    # Calls are kept by the minute, hour or day, and count at its middle.
    for at, cost in db.execute(
        "SELECT start + seconds / 2 AS at, cost FROM calls WHERE at >= ? AND at < ?",
        (-inf if since is None else since, inf if until is None else until),
    ):
        found[datetime.fromtimestamp(at, zone).date()]["call_cost_lamports"] += int(cost)
    for day in found.values():
        day["profit_after_calls_lamports"] = day["profit_lamports"] - day["call_cost_lamports"]
    return found
