"""Withdrawals that we sign ourselves. What takes `db` runs inside the writer's transaction."""

import sqlite3
from enum import Enum, auto
from pathlib import Path

from msgspec.structs import replace
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.ledger import anchors, database, entries
from cranker.ledger.anchors import BOOKING_OVERLAP_S
from cranker.ledger.rows import fit, read_booking
from cranker.model.records import Booking, Correction, Outcome, Signed


class Unbooked(Enum):
    JOURNALLED = auto()
    ABSENT = auto()


def admit(db: sqlite3.Connection, signed: Signed, balance_slot: int) -> bool:
    """Journal it, unless an earlier one may be missing from the balance that it was made for."""
    wallet = signed.order.wallet
    earlier = db.execute(
        """SELECT 1 FROM journal WHERE wallet = :wallet AND payout NOT NULL UNION ALL
        SELECT 1 FROM bookings WHERE wallet = :wallet AND slot > :slot AND payout NOT NULL""",
        {"wallet": bytes(wallet), "slot": fit(balance_slot)},
    ).fetchone()
    if earlier or _in_doubt(db, wallet) or anchors.look_up(db, [signed.signature]):
        return False
    entries.journal(db, [signed])
    return True


def booked_as(state_dir: Path, signature: Signature) -> Outcome | Unbooked:
    """For any process, whether or not a daemon has the ledger open."""

    def query(db: sqlite3.Connection) -> Outcome | Unbooked:
        # Its row as a transfer outlasts its booking.
        if db.execute("SELECT 1 FROM transfers WHERE signature = ?", [bytes(signature)]).fetchone():
            return Outcome.WON
        for booking in anchors.look_up(db, [signature]).values():
            return booking.outcome if booking else Unbooked.JOURNALLED
        return Unbooked.ABSENT

    path = database.ledger_path(state_dir)
    return database.read(path, query) if path.exists() else Unbooked.ABSENT


def shown_by_balance(
    db: sqlite3.Connection, wallet: Pubkey, slot: int, fall_lamports: int
) -> Correction | None:
    """A withdrawal that no node can vouch for has landed, if the wallet fell by most of it."""
    booking = _in_doubt(db, wallet)
    if booking is None:
        return None
    fee = booking.signed.order.fee_lamports
    landed = replace(booking, outcome=Outcome.WON, slot=slot, fee_lamports=fee)
    fell = 2 * fall_lamports > landed.withdrawn_lamports + fee
    return Correction(booking, landed) if fell else None


def _in_doubt(db: sqlite3.Connection, wallet: Pubkey) -> Booking | None:
    """One that ended as `unknown` since the wallet's last audit."""
    row = db.execute(
        """SELECT * FROM bookings INDEXED BY bookings_by_time
        WHERE booked_at >= (SELECT checked_at FROM anchors WHERE wallet = :wallet) - :overlap
        AND wallet = :wallet AND payout NOT NULL AND outcome = 'unknown'""",
        {"wallet": bytes(wallet), "overlap": BOOKING_OVERLAP_S},
    ).fetchone()
    return row and read_booking(row)
