"""The ledger's format, and the steps that lead from each format to the next."""

import sqlite3
from contextlib import closing
from pathlib import Path

from cranker.ledger.errors import LedgerError, damaged
from cranker.ledger.storage.rows import add_exact_arithmetic

APPLICATION_ID = int.from_bytes(b"CRNK")

# A column with no type holds an integer of any size: see `rows.fit`. Declared as INTEGER, it
# would round one past 63 bits to a float. Addresses and signatures are raw bytes, and times
# are Unix seconds.
_SIGNED = """
    signature BLOB NOT NULL UNIQUE, nonce, run BLOB, opened_slot, model BLOB, opener BLOB,
    wallet BLOB, first_turn, turn_count INTEGER, price_microlamports, quoted_fee, offered_tip,
    expected_reward, route TEXT, sponsored INTEGER, blockhash_slot, last_valid_height,
    signed_at REAL"""
_SUMS = """
    model BLOB, wallet BLOB, sponsored INTEGER, settle INTEGER, outcome TEXT, first_at REAL,
    last_at REAL, transactions INTEGER, turns INTEGER, fee, tip, reward, stake"""

_FORMAT_1 = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value)",
    f"CREATE TABLE journal (id INTEGER PRIMARY KEY, {_SIGNED})",
    f"""CREATE TABLE bookings (id INTEGER PRIMARY KEY, {_SIGNED},
    outcome TEXT, slot, fee, tip, reward, booked_at REAL)""",
    "CREATE INDEX bookings_by_slot ON bookings (wallet, slot)",
    "CREATE INDEX bookings_by_time ON bookings (booked_at)",
    f"""CREATE TABLE hours (hour INTEGER, run BLOB, opened_slot, {_SUMS},
    PRIMARY KEY (hour, run, opened_slot, model, wallet, sponsored, settle, outcome)
    ) WITHOUT ROWID""",
    f"""CREATE TABLE days (day INTEGER, {_SUMS},
    PRIMARY KEY (day, model, wallet, sponsored, settle, outcome)) WITHOUT ROWID""",
    "CREATE TABLE anchors (wallet BLOB PRIMARY KEY, slot, balance, checked_at REAL)",
    """CREATE TABLE transfers (id INTEGER PRIMARY KEY, wallet BLOB, kind TEXT, lamports, slot,
    signature BLOB, found_at REAL)""",
    """CREATE TABLE transfer_days (day INTEGER, wallet BLOB, kind TEXT, lamports, first_at REAL,
    last_at REAL, PRIMARY KEY (day, wallet, kind)) WITHOUT ROWID""",
    "CREATE TABLE peaks (sponsored INTEGER PRIMARY KEY, below_peak)",
    """CREATE TABLE loss_seconds (sponsored INTEGER, second INTEGER, last_at REAL, net, fall,
    PRIMARY KEY (sponsored, second)) WITHOUT ROWID""",
)

# `transfers`, `payout` and `fuses` hold `rows.pack`ed amounts. Format 1's anchors have no `fuses`.
_FORMAT_2 = (
    "ALTER TABLE journal ADD COLUMN fuse BLOB",
    "ALTER TABLE journal ADD COLUMN transfers BLOB",
    "ALTER TABLE bookings ADD COLUMN fuse BLOB",
    "ALTER TABLE bookings ADD COLUMN transfers BLOB",
    "ALTER TABLE anchors ADD COLUMN fuses BLOB",
    """CREATE TABLE backoffs (id INTEGER PRIMARY KEY, address BLOB, opened_slot, net,
    strikes INTEGER, struck_at REAL, until REAL, UNIQUE (address, opened_slot))""",
    # Totals are kept by route too. Those from format 1 have an empty one.
    "ALTER TABLE hours RENAME TO old_hours",
    f"""CREATE TABLE hours (hour INTEGER, run BLOB, opened_slot, {_SUMS}, route TEXT,
    PRIMARY KEY (hour, run, opened_slot, model, wallet, sponsored, settle, outcome, route)
    ) WITHOUT ROWID""",
    "INSERT INTO hours SELECT *, '' FROM old_hours",
    "DROP TABLE old_hours",
    "ALTER TABLE days RENAME TO old_days",
    f"""CREATE TABLE days (day INTEGER, {_SUMS}, route TEXT,
    PRIMARY KEY (day, model, wallet, sponsored, settle, outcome, route)) WITHOUT ROWID""",
    "INSERT INTO days SELECT *, '' FROM old_days",
    "DROP TABLE old_days",
    "ALTER TABLE hours ADD COLUMN opener BLOB",
    "ALTER TABLE transfers ADD COLUMN payee BLOB",
    "ALTER TABLE journal ADD COLUMN payout BLOB",
    "ALTER TABLE bookings ADD COLUMN payout BLOB",
    """CREATE TABLE calls (seconds INTEGER, start INTEGER, method TEXT, calls INTEGER, cost,
    PRIMARY KEY (seconds, start, method)) WITHOUT ROWID""",
)


def _keyed_by_archived(table: str, columns: str, key: str) -> tuple[str, ...]:
    return (
        f"ALTER TABLE {table} RENAME TO old",
        f"""CREATE TABLE {table} ({columns}, archived INTEGER, PRIMARY KEY ({key}, archived))
        WITHOUT ROWID""",
        f"INSERT INTO {table} SELECT *, 0 FROM old",
        "DROP TABLE old",
    )


_KIND = "model, wallet, sponsored, settle, outcome, route"
_FORMAT_3 = (
    "ALTER TABLE bookings ADD COLUMN gifted",
    # `found_at` becomes the block's time where it is known. `noticed_at` is when it was warned of.
    "ALTER TABLE transfers ADD COLUMN noticed_at REAL",
    "ALTER TABLE transfers ADD COLUMN no_history INTEGER",
    "UPDATE transfers SET noticed_at = found_at WHERE kind = 'withdrawal' AND payee IS NULL",
    "CREATE INDEX transfers_by_signature ON transfers (signature)",
    # Losses are kept by slot. The old ones get slots just before the audited ones, behind a row
    # that makes them all end at the stored fall from the peak.
    """CREATE TABLE results (sponsored INTEGER, slot INTEGER, last_at REAL, net, fall,
    PRIMARY KEY (sponsored, slot)) WITHOUT ROWID""",
    """INSERT INTO results SELECT sponsored, (SELECT coalesce(min(slot), 0) FROM anchors)
        - row_number() OVER (PARTITION BY sponsored ORDER BY second DESC), last_at, net, fall
    FROM (SELECT * FROM loss_seconds UNION ALL SELECT sponsored, 0, 0, 0, max(0, exact_add(
        below_peak,
        coalesce((SELECT exact_sum(net) FROM loss_seconds WHERE sponsored = peaks.sponsored), 0)
    )) FROM peaks)""",
    "DROP TABLE peaks",
    "DROP TABLE loss_seconds",
    # See `history.gaps` and `history.past`.
    """CREATE TABLE gaps (id INTEGER PRIMARY KEY, wallet BLOB, first_slot INTEGER,
    last_slot INTEGER, next_slot INTEGER, lamports, since REAL, until REAL, opened_at REAL,
    listings INTEGER DEFAULT 0, listed INTEGER DEFAULT 0, ran_out INTEGER DEFAULT 0,
    sifted INTEGER DEFAULT 0, waiting INTEGER DEFAULT 0)""",
    """CREATE TABLE backlog (fused INTEGER, slot INTEGER, gap INTEGER, signature BLOB,
    PRIMARY KEY (fused, slot, gap, signature)) WITHOUT ROWID""",
    "CREATE TABLE beginnings (wallet BLOB PRIMARY KEY, slot INTEGER, at REAL, has_past INTEGER)",
    # See `archive`. Totals say whether their lines went there.
    """CREATE TABLE archive (id INTEGER PRIMARY KEY, first_at REAL, last_at REAL, lines INTEGER,
    lamports, chunk BLOB)""",
    "CREATE INDEX archive_by_time ON archive (last_at, first_at, lamports)",
    *_keyed_by_archived(
        "hours",
        f"hour INTEGER, run BLOB, opened_slot, {_SUMS}, route TEXT, opener BLOB",
        f"hour, run, opened_slot, {_KIND}",
    ),
    *_keyed_by_archived("days", f"day INTEGER, {_SUMS}, route TEXT", f"day, {_KIND}"),
    *_keyed_by_archived(
        "transfer_days",
        "day INTEGER, wallet BLOB, kind TEXT, lamports, first_at REAL, last_at REAL",
        "day, wallet, kind",
    ),
    # See `activity`. As with calls, a row is of the `seconds` from `start`.
    """CREATE TABLE windows (seconds INTEGER, start INTEGER, leader TEXT, client TEXT,
    windows INTEGER, forecast INTEGER, landed INTEGER, rivals INTEGER, missed INTEGER, prices,
    profit, PRIMARY KEY (seconds, start, leader, client)) WITHOUT ROWID""",
    """CREATE TABLE tallies (seconds INTEGER, start INTEGER, kind TEXT, name TEXT, amount,
    PRIMARY KEY (seconds, start, kind, name)) WITHOUT ROWID""",
)

# See `audit.gifts`.
_FORMAT_4 = (
    """CREATE TABLE gifts (wallet BLOB, slot INTEGER, fuse BLOB, lamports,
    PRIMARY KEY (wallet, slot, fuse)) WITHOUT ROWID""",
)

# Step n leads from format n to n + 1. A released step never changes: add another.
STEPS: list[tuple[str, ...]] = [_FORMAT_1, _FORMAT_2, _FORMAT_3, _FORMAT_4]


def stored_format(db: sqlite3.Connection, path: Path) -> int:
    """The format of an existing ledger. One that this release cannot read is refused."""
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID or found < 1:
        raise damaged(path, "it is empty, or not a cranker ledger")
    if found > len(STEPS):
        raise LedgerError(
            f"the ledger {path} has format {found}, and this release reads up to format "
            f"{len(STEPS)}; upgrade cranker, or restore the backup made before the upgrade"
        )
    return found


def view_as_current(db: sqlite3.Connection, found: int) -> None:
    """For a reader: temporary views give an older format the tables and columns of this one.

    An older daemon may still be writing it, so it cannot be upgraded. What it lacks reads as NULL.
    """
    if found == len(STEPS):
        return
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as current:
        migrate(current, 0)
        for (table,) in current.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            wanted, stored = _columns(current, table), _columns(db, table)
            if wanted != stored:
                columns = ", ".join(
                    name if name in stored else f"NULL AS {name}" for name in wanted
                )
                source = f"FROM main.{table}" if stored else "WHERE 0"
                db.execute(f"CREATE TEMP VIEW {table} AS SELECT {columns} {source}")


def _columns(db: sqlite3.Connection, table: str) -> list[str]:
    return [row[1] for row in db.execute(f"PRAGMA main.table_info({table})")]


def migrate(db: sqlite3.Connection, found: int) -> None:
    """Take every step after format `found`, or none if one fails."""
    add_exact_arithmetic(db)
    with db:
        db.execute("BEGIN IMMEDIATE")
        for step in STEPS[found:]:
            for statement in step:
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(STEPS)}")
