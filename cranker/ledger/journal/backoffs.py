"""Stores the back-offs of runs and openers, so that a restart does not repeat their losses."""

import sqlite3

from solders.pubkey import Pubkey

from cranker.ledger.storage.rows import fit
from cranker.model.records import Backoff

_OPENER = -1  # in place of an opening slot: to UNIQUE, no NULL equals another


def remember(db: sqlite3.Connection, backoff: Backoff) -> None:
    opened_slot = _OPENER if backoff.opened_slot is None else fit(backoff.opened_slot)
    db.execute(
        "REPLACE INTO backoffs VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        (
            bytes(backoff.address),
            opened_slot,
            fit(backoff.net_lamports),
            backoff.strikes,
            backoff.struck_at,
            backoff.until,
        ),
    )


def recall(db: sqlite3.Connection) -> tuple[Backoff, ...]:
    """The stored back-offs, least recently changed first."""
    return tuple(
        Backoff(
            Pubkey(row["address"]),
            None if row["opened_slot"] == _OPENER else int(row["opened_slot"]),
            int(row["net"]),
            row["strikes"],
            row["struck_at"],
            row["until"],
        )
        for row in db.execute("SELECT * FROM backoffs ORDER BY id")
    )


def forget_surplus(db: sqlite3.Connection, keep: int) -> None:
    """Those that ended first go first, so a flood of harmless runs frees no bait."""
    (count,) = db.execute("SELECT count(*) FROM backoffs").fetchone()
    if count > keep:
        db.execute(
            "DELETE FROM backoffs WHERE id IN (SELECT id FROM backoffs ORDER BY until, id LIMIT ?)",
            (count - keep,),
        )
