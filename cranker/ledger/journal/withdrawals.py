"""Withdrawals that we sign ourselves. What takes `db` runs inside the writer's transaction."""

import sqlite3
from collections import Counter
from enum import Enum, auto
from math import inf
from pathlib import Path

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.ledger.audit import anchors
from cranker.ledger.journal import entries
from cranker.ledger.journal.moves import moves
from cranker.ledger.storage import database
from cranker.ledger.storage.rows import fit, read_signed
from cranker.model.records import Booking, Outcome, Signed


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
    unseen = anchors.unseen(db, wallet)
    in_doubt = any(b.signed.order.payout and b.outcome is Outcome.UNKNOWN for b in unseen)
    if earlier or in_doubt or anchors.look_up(db, [signed.signature]):
        return False
    entries.journal(db, [signed])
    if payout := signed.order.payout:
        entries.set_fact(db, f"{entries.PAYEE} {payout.payee}", True)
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


def shown_by_balances(
    db: sqlite3.Connection, wallet: Pubkey, slot: int, differences: Counter[Pubkey], now: float
) -> list[tuple[Booking | None, Booking]]:
    """Withdrawals and sweeps that no node vouches for, but that unexplained falls show.

    Each comes with its booking so far, or None if it is only journalled, and as landed.
    """
    journal = db.execute("SELECT * FROM journal WHERE wallet = ?", (bytes(wallet),))
    unseen: list[tuple[Booking | None, Signed]] = [(None, read_signed(row)) for row in journal]
    unseen += ((booking, booking.signed) for booking in anchors.unseen(db, wallet))
    left, shown = differences.copy(), []
    for before, signed in unseen:
        order = signed.order
        if order.fuse or not (order.payout or any(n < 0 for _, n in order.transfers)):
            continue
        at = before.booked_at if before else now
        landed = Booking(signed, Outcome.WON, slot, order.fee_lamports, 0, 0, at)
        # Our other transactions blur a fall. One that is far larger may be another's doing, so
        # it settles only what nothing else can.
        most = inf if before and before.outcome is Outcome.UNKNOWN else 3
        falls = [(-left[account], due) for account, due in (-moves(landed)).items()]
        if falls and all(due < 2 * fall < most * due for fall, due in falls):
            left.subtract(moves(landed))
            shown.append((before, landed))
    return shown
