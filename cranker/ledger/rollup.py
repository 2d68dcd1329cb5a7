"""Keeps the ledger small: old bookings become hourly totals, and those become daily totals."""

import sqlite3
from dataclasses import dataclass

from cranker.ledger import backoffs, entries, losses
from cranker.ledger.rows import fit, marks
from cranker.model.constants import HOUR_S

DAY_S = 24 * HOUR_S
STEP_ROWS = 100  # a journal entry may have to wait behind one step
_CALL_MINUTES_KEPT_S = 2 * DAY_S
LANDING_SLOTS = 1_000  # well past a blockhash's 150 blocks, even if most slots are skipped

# A booking in the shape of a total. Its stake is what it would cost if it landed and paid nothing;
# what a fuse paid for unknown ones is left to the audit.
BOOKING_AS_SUMS = """model, wallet, sponsored, turn_count = 0 AS settle, outcome,
    booked_at AS first_at, booked_at AS last_at, 1 AS transactions, turn_count AS turns,
    fee, tip, reward,
    CASE WHEN outcome = 'unknown' AND fuse IS NULL THEN exact_add(quoted_fee, offered_tip) ELSE 0
    END AS stake, route"""
SUMS = """model, wallet, sponsored, settle, outcome, first_at, last_at, transactions, turns,
    fee, tip, reward, stake, route"""

_WIDEN = "first_at = min(first_at, excluded.first_at), last_at = max(last_at, excluded.last_at)"
_ADD = ", ".join(
    f"{column} = exact_add({column}, excluded.{column})"
    for column in ("transactions", "turns", "fee", "tip", "reward", "stake")
)
_HOUR_KEY = "hour, run, opened_slot, model, wallet, sponsored, settle, outcome, route"
_DAY_KEY = "day, model, wallet, sponsored, settle, outcome, route"


@dataclass(frozen=True, slots=True)
class Retention:
    bookings: int = 100_000  # the newest stay whole, however old
    transfers: int = 10_000
    run_days: int = 14
    backoffs: int = 10_000


def step(db: sqlite3.Connection, retention: Retention, now: float) -> bool:
    """Roll up a little. True if there may be more to do."""
    losses.forget_old(db, now)
    backoffs.forget_surplus(db, retention.backoffs)
    rolled = (
        _roll_bookings(db, retention.bookings, now),
        _roll_hours(db, now - retention.run_days * DAY_S),
        _roll_transfers(db, retention.transfers, now),
        _roll_calls(db, 60, HOUR_S, now - _CALL_MINUTES_KEPT_S),
        _roll_calls(db, HOUR_S, DAY_S, now - retention.run_days * DAY_S),
    )
    return STEP_ROWS in rolled


def _roll_bookings(db: sqlite3.Connection, keep: int, now: float) -> int:
    newest_spare = db.execute(
        """SELECT booked_at FROM bookings WHERE id <= (SELECT max(id) FROM bookings) - ?
        ORDER BY id DESC LIMIT 1""",
        (keep,),
    ).fetchone()
    if newest_spare is None:
        return 0
    # One that was never seen to land is audited once a check has covered all the slots where
    # it could have.
    due = db.execute(
        """SELECT id, signed_at FROM bookings CROSS JOIN anchors USING (wallet)
        WHERE booked_at <= ? AND CASE WHEN bookings.slot IS NULL
            THEN checked_at > booked_at AND anchors.slot > blockhash_slot + ?
            ELSE anchors.slot >= bookings.slot END
        ORDER BY booked_at LIMIT ?""",
        (min(newest_spare[0], now - HOUR_S), LANDING_SLOTS, STEP_ROWS),
    ).fetchall()
    if not due:
        return 0
    ids = [row["id"] for row in due]
    db.execute(
        f"""INSERT INTO hours (hour, run, opened_slot, opener, {SUMS})
        SELECT CAST(booked_at / {HOUR_S} AS INTEGER), run, opened_slot, opener, {BOOKING_AS_SUMS}
        FROM bookings WHERE id IN ({marks(ids)})
        ON CONFLICT ({_HOUR_KEY}) DO UPDATE SET {_WIDEN}, {_ADD}""",
        ids,
    )
    db.execute(f"DELETE FROM bookings WHERE id IN ({marks(ids)})", ids)
    before = entries.fact(db, entries.ROLLED_UNTIL) or 0
    entries.set_fact(db, entries.ROLLED_UNTIL, max(before, *(row["signed_at"] for row in due)))
    return len(due)


def _roll_hours(db: sqlite3.Connection, before: float) -> int:
    oldest = f"FROM hours WHERE hour < ? ORDER BY {_HOUR_KEY} LIMIT {STEP_ROWS}"
    hour = (int(before // HOUR_S),)
    db.execute(
        f"""INSERT INTO days (day, {SUMS}) SELECT hour / 24, {SUMS} {oldest}
        ON CONFLICT ({_DAY_KEY}) DO UPDATE SET {_WIDEN}, {_ADD}""",
        hour,
    )
    keys = db.execute(f"SELECT {_HOUR_KEY} {oldest}", hour).fetchall()
    for key in keys:
        db.execute(f"DELETE FROM hours WHERE ({_HOUR_KEY}) = ({marks(key)})", tuple(key))
    return len(keys)


def _roll_transfers(db: sqlite3.Connection, keep: int, now: float) -> int:
    oldest = f"""FROM transfers WHERE id <= (SELECT max(id) FROM transfers) - ? AND found_at <= ?
        ORDER BY id LIMIT {STEP_ROWS}"""
    bounds = (keep, now - HOUR_S)
    db.execute(
        f"""INSERT INTO transfer_days
        SELECT CAST(found_at / {DAY_S} AS INTEGER), wallet, kind, lamports, found_at, found_at
        {oldest} ON CONFLICT (day, wallet, kind)
        DO UPDATE SET {_WIDEN}, lamports = exact_add(lamports, excluded.lamports)""",
        bounds,
    )
    return db.execute(f"DELETE FROM transfers WHERE id IN (SELECT id {oldest})", bounds).rowcount


def add_calls(
    db: sqlite3.Connection, at: int, seconds: int, method: str, calls: int, cost_lamports: int
) -> None:
    """Add to the minute, hour or day that holds `at`."""
    db.execute(
        """INSERT INTO calls VALUES (?, ?, ?, ?, ?) ON CONFLICT (seconds, start, method)
        DO UPDATE SET calls = calls + excluded.calls, cost = exact_add(cost, excluded.cost)""",
        (seconds, at - at % seconds, method, calls, fit(cost_lamports)),
    )


def _roll_calls(db: sqlite3.Connection, seconds: int, into_seconds: int, before: float) -> int:
    due = db.execute(
        f"SELECT * FROM calls WHERE seconds = ? AND start < ? LIMIT {STEP_ROWS}",
        (seconds, before - before % into_seconds),
    ).fetchall()
    for row in due:
        add_calls(db, row["start"], into_seconds, row["method"], row["calls"], int(row["cost"]))
        db.execute("DELETE FROM calls WHERE (seconds, start, method) = (?, ?, ?)", row[:3])
    return len(due)
