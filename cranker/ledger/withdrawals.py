"""Withdrawals that we sign ourselves. Each function runs inside the writer's transaction."""

import sqlite3

from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.ledger import anchors, entries
from cranker.ledger.anchors import BOOKING_OVERLAP_S
from cranker.ledger.rows import fit, read_booking
from cranker.model.records import Booking, Correction, Outcome, Signed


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
