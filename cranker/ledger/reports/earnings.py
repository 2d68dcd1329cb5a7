"""Reads back what `activity` records: results by leader and client, and why each hour earned."""

import sqlite3
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from math import inf

from cranker.ledger.retention.rollup import RIVAL, STATE, TAKEN, WINDOW_SUMS

_OVERLAPS = "start + seconds > ? AND start < ?"


@dataclass(slots=True)
class Share:
    """How the turns of some leader windows fell. The fields are in the order of WINDOW_SUMS."""

    windows: int = 0
    forecast_turns: int = 0
    landed_turns: int = 0
    rival_turns: int = 0
    missed_turns: int = 0  # forecast, and taken by nobody
    prices_microlamports: int = 0  # summed over the landed turns
    profit_lamports: int = 0  # as ordered, before the audit

    @property
    def offered_turns(self) -> int:
        return self.landed_turns + self.rival_turns + self.missed_turns

    @property
    def mean_price_microlamports(self) -> int | None:
        return self.prices_microlamports // self.landed_turns if self.landed_turns else None


@dataclass(slots=True)
class Span:
    """An hour, or a day once its hours are rolled up."""

    share: Share = field(default_factory=Share)
    state_ms: Counter[str] = field(default_factory=Counter)
    sampled_turns: Counter[str] = field(default_factory=Counter)  # by rival

    @property
    def rivals(self) -> dict[str, int]:
        """The rivals' turns, shared out as the samples suggest, the largest first."""
        taken, sampled = self.share.rival_turns, self.sampled_turns
        shares = ((name, taken * n // sampled.total()) for name, n in sampled.most_common())
        return {name: turns for name, turns in shares if turns}


def shares(
    db: sqlite3.Connection, by: str, since: float | None, until: float | None
) -> dict[str, Share]:
    """By "leader" or "client". An hour or day that the period touches counts whole."""
    return {row[0]: Share(*map(int, row[1:])) for row in _sums(db, by, since, until)}


def spans(
    db: sqlite3.Connection, since: float | None, until: float | None
) -> dict[tuple[int, int], Span]:
    """By start and length, in seconds."""
    found: defaultdict[tuple[int, int], Span] = defaultdict(Span)
    for start, seconds, *sums in _sums(db, "start, seconds", since, until):
        found[start, seconds].share = Share(*map(int, sums))
    for row in db.execute(f"SELECT * FROM tallies WHERE {_OVERLAPS}", _period(since, until)):
        span = found[row["start"], row["seconds"]]
        if row["kind"] == TAKEN:  # windows miss those taken while we do not send
            span.share.rival_turns = max(span.share.rival_turns, int(row["amount"]))
        else:
            tally = {STATE: span.state_ms, RIVAL: span.sampled_turns}[row["kind"]]
            tally[row["name"]] += int(row["amount"])
    return dict(sorted(found.items()))


def fixed_cost_lamports(monthly_lamports: int, since: float, until: float) -> int:
    """Each calendar month's cost is spread evenly over it."""
    months = 0.0
    while since < until:
        start = datetime.fromtimestamp(since, UTC).replace(
            day=1, hour=0, minute=0, second=0, microsecond=0
        )
        end = (start + timedelta(32)).replace(day=1).timestamp()
        months += (min(end, until) - since) / (end - start.timestamp())
        since = end
    return round(monthly_lamports * months)


def _sums(
    db: sqlite3.Connection, by: str, since: float | None, until: float | None
) -> sqlite3.Cursor:
    sums = ", ".join(f"exact_sum({name})" for name in WINDOW_SUMS)
    query = f"SELECT {by}, {sums} FROM windows WHERE {_OVERLAPS} GROUP BY {by}"
    return db.execute(query, _period(since, until))


def _period(since: float | None, until: float | None) -> tuple[float, float]:
    return -inf if since is None else since, inf if until is None else until
