"""Keeps the ledger quick: old rows go to the archive, and become hourly, then daily totals."""

import sqlite3
from dataclasses import dataclass

from solders.pubkey import Pubkey

from cranker.ledger.journal import backoffs, entries, losses
from cranker.ledger.retention import archive, lines
from cranker.ledger.storage.rows import fit, marks
from cranker.model.constants import HOUR_S, MINUTE_S

DAY_S = 24 * HOUR_S
STEP_ROWS = 100  # a journal entry may have to wait behind one step
_CALL_MINUTES_KEPT_S = 2 * DAY_S
ROLLED_SLOT = "rolled_slot"  # the highest slot among the rows that were rolled up
LANDING_SLOTS = 1_000  # well past a blockhash's 150 blocks, even if most slots are skipped

# Kinds of tally: milliseconds spent, a rival's sampled turns, and all the turns that rivals took.
STATE, RIVAL, TAKEN = "state", "rival", "taken"
WINDOW_SUMS = ("windows", "forecast", "landed", "rivals", "missed", "prices", "profit")
# Tables whose rows are of the `seconds` from `start`: the rest of the key, and the sums.
_BY_PERIOD = {
    "calls": ("method", ("calls", "cost")),
    "windows": ("leader, client", WINDOW_SUMS),
    "tallies": ("kind, name", ("amount",)),
}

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
_HOUR_KEY = "hour, run, opened_slot, model, wallet, sponsored, settle, outcome, route, archived"
_DAY_KEY = "day, model, wallet, sponsored, settle, outcome, route, archived"
# A catch-up tells what the books lack by their signatures, so none may leave before it has listed.
_LISTED_BELOW = "(SELECT coalesce(min(first_slot), 1e999) FROM gaps WHERE NOT listed)"


@dataclass(frozen=True, slots=True)
class Retention:
    bookings: int = 100_000  # the newest stay whole, however old
    transfers: int = 10_000
    run_days: int = 14
    backoffs: int = 10_000
    archive_days: int | None = None  # None: for ever


def step(db: sqlite3.Connection, retention: Retention, now: float) -> bool:
    """Roll up a little. True if there may be more to do."""
    losses.merge_old(db, now)
    backoffs.forget_surplus(db, retention.backoffs)
    old = now - retention.run_days * DAY_S
    rolled = (
        _roll_bookings(db, retention.bookings, now),
        _roll_hours(db, old),
        _roll_transfers(db, retention.transfers, now),
        _roll_periods(db, "calls", MINUTE_S, HOUR_S, now - _CALL_MINUTES_KEPT_S),
        *(_roll_periods(db, table, HOUR_S, DAY_S, old) for table in _BY_PERIOD),
    )
    kept_days = now // DAY_S if retention.archive_days is None else retention.archive_days
    return archive.forget_before(db, (now // DAY_S - kept_days) * DAY_S) or STEP_ROWS in rolled


def _roll_bookings(db: sqlite3.Connection, keep: int, now: float) -> int:
    # One that was never seen to land is audited once a check has covered all the slots where
    # it could have.
    due = db.execute(
        f"""SELECT bookings.* FROM bookings INDEXED BY bookings_by_time
        CROSS JOIN anchors USING (wallet)
        WHERE booked_at <= ? AND id <= (SELECT max(id) FROM bookings) - ?
        AND CASE WHEN bookings.slot IS NULL
            THEN checked_at > booked_at AND anchors.slot > blockhash_slot + ?
            ELSE anchors.slot >= bookings.slot AND bookings.slot < {_LISTED_BELOW} END
        ORDER BY booked_at LIMIT ?""",
        (now - HOUR_S, keep, LANDING_SLOTS, STEP_ROWS),
    ).fetchall()
    if not due:
        return 0
    ids = [row["id"] for row in due]
    _archive(db, [lines.of_booking(row) for row in due if row["outcome"] != "expired"])
    db.execute(
        f"""INSERT INTO hours (hour, run, opened_slot, opener, archived, {SUMS})
        SELECT CAST(booked_at / {HOUR_S} AS INTEGER), run, opened_slot, opener, 1, {BOOKING_AS_SUMS}
        FROM bookings WHERE id IN ({marks(ids)})
        ON CONFLICT ({_HOUR_KEY}) DO UPDATE SET {_WIDEN}, {_ADD}""",
        ids,
    )
    db.execute(f"DELETE FROM bookings WHERE id IN ({marks(ids)})", ids)
    before = entries.fact(db, entries.ROLLED_UNTIL) or 0
    entries.set_fact(db, entries.ROLLED_UNTIL, max(before, *(row["signed_at"] for row in due)))
    return len(due)


def _archive(db: sqlite3.Connection, due: list[lines.Line]) -> None:
    archive.add(db, due)
    slots = [int(entries.fact(db, ROLLED_SLOT) or 0), *(line.slot or 0 for line in due)]
    entries.set_fact(db, ROLLED_SLOT, fit(max(slots)))


def add_total(
    db: sqlite3.Connection, wallet: Pubkey, run: Pubkey, at: float, count: int, lamports: int
) -> None:
    """The net result of transactions that are known by nothing else."""
    amounts = {"reward": fit(max(0, lamports)), "fee": fit(max(0, -lamports))}
    db.execute(
        f"""INSERT INTO hours (hour, run, opened_slot, opener, archived, {SUMS})
        VALUES (:hour, :run, 0, :run, 0, :run, :wallet, 0, 0, 'won', :at, :at, :count, 0, :fee, 0,
        :reward, 0, '') ON CONFLICT ({_HOUR_KEY}) DO UPDATE SET {_WIDEN}, {_ADD}""",
        {"hour": at // HOUR_S, "run": bytes(run), "wallet": bytes(wallet), "at": at, "count": count}
        | amounts,
    )


def _roll_hours(db: sqlite3.Connection, before: float) -> int:
    oldest = f"FROM hours WHERE hour < ? ORDER BY {_HOUR_KEY} LIMIT {STEP_ROWS}"
    hour = (int(before // HOUR_S),)
    db.execute(
        f"""INSERT INTO days (day, archived, {SUMS}) SELECT hour / 24, archived, {SUMS} {oldest}
        ON CONFLICT ({_DAY_KEY}) DO UPDATE SET {_WIDEN}, {_ADD}""",
        hour,
    )
    keys = db.execute(f"SELECT {_HOUR_KEY} {oldest}", hour).fetchall()
    for key in keys:
        db.execute(f"DELETE FROM hours WHERE ({_HOUR_KEY}) = ({marks(key)})", tuple(key))
    return len(keys)


def _roll_transfers(db: sqlite3.Connection, keep: int, now: float) -> int:
    oldest = f"""FROM transfers WHERE id <= (SELECT max(id) FROM transfers) - ? AND found_at <= ?
        AND slot < {_LISTED_BELOW} ORDER BY id LIMIT {STEP_ROWS}"""
    bounds = (keep, now - HOUR_S)
    if due := db.execute(f"SELECT * {oldest}", bounds).fetchall():
        _archive(db, [lines.of_transfer(row) for row in due])
    db.execute(
        f"""INSERT INTO transfer_days
        SELECT CAST(found_at / {DAY_S} AS INTEGER), wallet, kind, lamports, found_at, found_at, 1
        {oldest} ON CONFLICT (day, wallet, kind, archived)
        DO UPDATE SET {_WIDEN}, lamports = exact_add(lamports, excluded.lamports)""",
        bounds,
    )
    return db.execute(f"DELETE FROM transfers WHERE id IN (SELECT id {oldest})", bounds).rowcount


def add(db: sqlite3.Connection, table: str, seconds: int, at: int, *values: str | int) -> None:
    """Add to the minute, hour or day that holds `at`. The values are its names, then its sums."""
    names, sums = _BY_PERIOD[table]
    added = ", ".join(f"{column} = exact_add({column}, excluded.{column})" for column in sums)
    db.execute(
        f"""INSERT INTO {table} VALUES (?, ?, {marks(values)})
        ON CONFLICT (seconds, start, {names}) DO UPDATE SET {added}""",
        (seconds, at - at % seconds, *(fit(v) if isinstance(v, int) else v for v in values)),
    )


def _roll_periods(
    db: sqlite3.Connection, table: str, seconds: int, into_seconds: int, before: float
) -> int:
    key = f"seconds, start, {_BY_PERIOD[table][0]}"
    due = f"FROM {table} WHERE seconds = ? AND start < ? ORDER BY {key} LIMIT {STEP_ROWS}"
    bounds = seconds, before - before % into_seconds
    rows = db.execute(f"SELECT * {due}", bounds).fetchall()
    if rows and table == "calls":  # a rolled row starts earlier, and fixed costs count from this
        db.execute("INSERT OR IGNORE INTO facts SELECT 'first_call_at', min(start) FROM calls")
    db.execute(f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} {due})", bounds)
    for row in rows:
        if (table, row[2]) != ("tallies", RIVAL):  # anyone can make keys without end
            add(db, table, into_seconds, *row[1:])
    return len(rows)
