"""The stored history of gains and losses, from which the loss limits are restored.

It is kept in the chain's order, so that what history shows late still counts in its place. A row
covers the slots up to its own: their net result, and the fall from their peak to their end.
"""

import sqlite3
from bisect import bisect_right
from itertools import accumulate
from math import inf

from cranker.ledger.storage.rows import fit
from cranker.model.constants import HOUR_S, MINUTE_S
from cranker.model.records import LossHistory

_KEPT_S = 2 * HOUR_S


def count(
    db: sqlite3.Connection,
    sponsored: bool,
    slot: int | None,
    at: float,
    lamports: int,
    *,
    first: bool = False,
) -> None:
    """Add a gain or a loss, as the last of its slot or the `first`. With no slot, after all."""
    if not lamports:
        return
    if slot is None:
        query = "SELECT slot, last_at FROM results WHERE sponsored = ? ORDER BY slot DESC"
        newest = db.execute(query, (sponsored,)).fetchone()
        slot = newest[0] + (at - newest[1] >= 1) if newest else 0
    key = sponsored, min(slot, 2**63 - 1)
    row = db.execute("SELECT * FROM results WHERE (sponsored, slot) = (?, ?)", key).fetchone()
    net, fall = (int(row["net"]), int(row["fall"])) if row else (0, 0)
    fall = max(fall, -lamports - net) if first else max(0, fall - lamports)
    if row:  # one that is booked long after its slot must not make the row young again
        at = row["last_at"] if at - row["last_at"] > MINUTE_S else max(at, row["last_at"])
    db.execute(
        "REPLACE INTO results VALUES (?, ?, ?, ?, ?)",
        (*key, at, fit(net + lamports), fit(fall)),
    )


def revise(
    db: sqlite3.Connection,
    sponsored: bool,
    slot: int | None,
    at: float,
    counted_lamports: int,
    change_lamports: int,
) -> None:
    """A gain that never came is taken off the slot's peak, or the way down would be a loss."""
    unearned = max(0, min(counted_lamports, -change_lamports))
    count(db, sponsored, slot, at, -unearned, first=True)
    count(db, sponsored, slot, at, change_lamports + unearned)


def history(
    db: sqlite3.Connection, sponsored: bool, now: float, last_slot: float = inf
) -> LossHistory:
    """Each row becomes a rise to its peak and the fall from there, both dated at its end.

    So the fall from any moment to the present is never understated, nor forgotten early.
    """
    rows = [
        (slot, 1, at, int(net), int(fall))
        for slot, at, net, fall in db.execute(
            "SELECT slot, last_at, net, fall FROM results WHERE sponsored = ? AND slot <= ?",
            (sponsored, last_slot),
        )
    ]
    if not sponsored:
        # What a gap still holds counts by its balances; a rise only if no deposit can be in it.
        for slot, at, lamports, sifted in db.execute(
            "SELECT next_slot, opened_at, lamports, sifted FROM gaps WHERE lamports NOT NULL"
        ):
            net = int(lamports) if sifted else min(0, int(lamports))
            rows.append((slot, 0, at, net, max(0, -net)))
    rows.sort()
    # One that was booked late is no newer than those of later slots.
    times = list(accumulate((row[2] for row in reversed(rows)), min, initial=now))[:0:-1]
    below_peak, points = 0, []
    for at, (*_, net, fall) in zip(times, rows, strict=True):
        below_peak = max(fall, below_peak - net)
        if at >= now - HOUR_S:
            points += [(at, lamports) for lamports in (net + fall, -fall) if lamports]
    return LossHistory(below_peak, tuple(points))


def merge_old(db: sqlite3.Connection, now: float) -> None:
    """Join the rows that are too old for the hourly limit, except where a gap may add others."""
    spans = db.execute("SELECT first_slot, next_slot FROM gaps ORDER BY first_slot").fetchall()
    starts = [first for first, _ in spans]
    reaches = [-inf, *accumulate((last for _, last in spans), max)]
    first_open = min(starts, default=inf)
    for sponsored in (False, True):
        earlier: tuple[int, int, int] | None = None
        for slot, at, net, fall in db.execute(
            """SELECT slot, last_at, net, fall FROM results WHERE sponsored = :kind AND slot <=
            (SELECT max(slot) FROM results WHERE sponsored = :kind AND last_at < :old)
            ORDER BY slot""",
            {"kind": sponsored, "old": now - _KEPT_S},
        ).fetchall():
            net, fall = int(net), int(fall)
            whole = earlier and reaches[bisect_right(starts, slot)] < earlier[0]
            # A gap may hold a gift that paid for part of a fall, so only a new peak is joined.
            final = sponsored or slot < first_open
            if earlier and whole and (final or fall >= earlier[2] - net):
                net, fall = earlier[1] + net, max(fall, earlier[2] - net)
                key = sponsored, earlier[0]
                db.execute("DELETE FROM results WHERE (sponsored, slot) = (?, ?)", key)
                db.execute(
                    "REPLACE INTO results VALUES (?, ?, ?, ?, ?)",
                    (sponsored, slot, at, fit(net), fit(fall)),
                )
            earlier = slot, net, fall
