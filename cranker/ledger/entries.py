"""The journal and the bookings. Each function runs inside the writer's transaction."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from cranker.ledger import backoffs, losses, rows
from cranker.model.records import Booking, Correction, Recovered, Signed

ROLLED_UNTIL = "rolled_until"  # the latest signing time among the rows that were rolled up
RENT = "rent"


def fact(db: sqlite3.Connection, name: str) -> Any:
    row = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def set_fact(db: sqlite3.Connection, name: str, value: object) -> None:
    db.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))


def bind(db: sqlite3.Connection, cluster: str, program: str) -> tuple[str, str]:
    """The cluster and program of these books, which are the given ones if they had none."""
    db.execute(
        "INSERT OR IGNORE INTO facts VALUES ('cluster', ?), ('program', ?)", (cluster, program)
    )
    return fact(db, "cluster"), fact(db, "program")


def journal(db: sqlite3.Connection, batch: Sequence[Signed]) -> None:
    for signed in batch:
        row = rows.signed_row(signed)
        db.execute(
            f"INSERT OR IGNORE INTO journal ({rows.SIGNED_COLUMNS}) VALUES ({rows.marks(row)})", row
        )


def book(db: sqlite3.Connection, booking: Booking) -> None:
    """Move a transaction from the journal to the books. Only its first booking counts."""
    signed = booking.signed
    settled = db.execute("DELETE FROM journal WHERE signature = ?", (bytes(signed.signature),))
    if not settled.rowcount and signed.signed_at <= (fact(db, ROLLED_UNTIL) or -1):
        return  # its row has become part of a total
    row = rows.signed_row(signed) + rows.result_row(booking)
    added = db.execute(
        f"INSERT OR IGNORE INTO bookings ({rows.BOOKING_COLUMNS}) VALUES ({rows.marks(row)})", row
    )
    if added.rowcount:
        losses.count(db, signed.order.sponsored, booking.booked_at, booking.counted_lamports)
        _note_withdrawal(db, booking)


def correct(db: sqlite3.Connection, correction: Correction, now: float) -> None:
    before, after = correction.before, correction.after
    row = rows.result_row(after)
    db.execute(
        f"UPDATE bookings SET ({rows.RESULT_COLUMNS}) = ({rows.marks(row)}) WHERE signature = ?",
        (*row, bytes(after.signed.signature)),
    )
    change = after.counted_lamports - before.counted_lamports
    losses.count(db, after.signed.order.sponsored, now, change)
    if before.withdrawn_lamports:
        db.execute("DELETE FROM transfers WHERE signature = ? AND wallet = ?", _names(before))
    _note_withdrawal(db, after)


def _note_withdrawal(db: sqlite3.Connection, booking: Booking) -> None:
    if (payout := booking.signed.order.payout) and booking.withdrawn_lamports:
        db.execute(
            """INSERT INTO transfers (signature, wallet, kind, lamports, slot, found_at, payee)
            VALUES (?, ?, 'withdrawal', ?, ?, ?, ?)""",
            (
                *_names(booking),
                rows.fit(payout.lamports),
                rows.fit(booking.slot or 0),
                booking.booked_at,
                bytes(payout.payee),
            ),
        )


def _names(booking: Booking) -> tuple[bytes, bytes]:
    return bytes(booking.signed.signature), bytes(booking.signed.order.wallet)


def recover(db: sqlite3.Connection, now: float) -> Recovered:
    return Recovered(
        unsettled=tuple(map(rows.read_signed, db.execute("SELECT * FROM journal ORDER BY id"))),
        own=losses.history(db, False, now),
        sponsored=losses.history(db, True, now),
        backoffs=backoffs.recall(db),
    )
