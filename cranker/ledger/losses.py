"""The stored history of gains and losses, from which a start restores the loss limits."""

import sqlite3

from cranker.ledger.rows import fit
from cranker.model.constants import HOUR_S
from cranker.model.records import LossHistory


def count(db: sqlite3.Connection, sponsored: bool, at: float, lamports: int) -> None:
    """Add a gain or a loss, after all that were added before it."""
    if not lamports:
        return
    below_peak = max(0, _below_peak(db, sponsored) - lamports)
    db.execute("REPLACE INTO peaks VALUES (?, ?)", (sponsored, fit(below_peak)))

    net = fall = 0
    latest = db.execute(
        "SELECT * FROM loss_seconds WHERE sponsored = ? ORDER BY second DESC LIMIT 1", (sponsored,)
    ).fetchone()
    if latest and int(at) <= latest["second"]:  # a clock set back must not change the order
        at, net, fall = max(at, latest["last_at"]), int(latest["net"]), int(latest["fall"])
    db.execute(
        "REPLACE INTO loss_seconds VALUES (?, ?, ?, ?, ?)",
        (sponsored, int(at), at, fit(net + lamports), fit(max(0, fall - lamports))),
    )


def history(db: sqlite3.Connection, sponsored: bool, now: float) -> LossHistory:
    """Each second becomes a rise to its peak and the fall from there, both dated at its end.

    So the fall from any moment to the present is never understated, nor forgotten early.
    """
    points = []
    for last_at, net, fall in db.execute(
        """SELECT last_at, net, fall FROM loss_seconds WHERE sponsored = ? AND last_at >= ?
        ORDER BY second""",
        (sponsored, now - HOUR_S),
    ):
        moves = (int(net) + int(fall), -int(fall))
        points += [(min(last_at, now), lamports) for lamports in moves if lamports]
    return LossHistory(_below_peak(db, sponsored), tuple(points))


def forget_old(db: sqlite3.Connection, now: float) -> None:
    db.execute(
        "DELETE FROM loss_seconds WHERE sponsored IN (0, 1) AND second < ?", (now - 2 * HOUR_S,)
    )


def _below_peak(db: sqlite3.Connection, sponsored: bool) -> int:
    row = db.execute("SELECT below_peak FROM peaks WHERE sponsored = ?", (sponsored,)).fetchone()
    return int(row[0]) if row else 0
