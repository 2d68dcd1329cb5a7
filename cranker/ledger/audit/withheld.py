"""Counts a shortfall that no history explains against the loss limits.

Counted after the wins, it would be a fall from a peak that never was, and an opener who promises
a huge reward could reach any limit. So it first undoes the wins that may have gone unpaid.
"""

import sqlite3
from collections import Counter
from collections.abc import Collection

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.ledger.audit import anchors
from cranker.ledger.journal import losses
from cranker.model.events import Audited


def count(
    db: sqlite3.Connection, audited: Audited, slots: range, fallen: Collection[Pubkey], now: float
) -> Counter[Signature]:
    """`fallen` are the accounts that fell short. Returns the rewards that it took as withheld."""
    withheld = Counter[Signature]()
    if not (left := audited.unpaid_lamports + audited.short_lamports):
        return withheld
    # Of like rewards the latest goes first, which leaves the largest fall.
    for booking in sorted(
        anchors.landed(db, audited.wallet, slots),
        key=lambda b: (b.signed.order.payer in fallen, b.reward_lamports, b.slot),
        reverse=True,
    ):
        if (lamports := min(left, booking.reward_lamports)) and not booking.signed.order.sponsored:
            losses.revise(db, False, booking.slot, now, booking.counted_lamports, -lamports)
            withheld[booking.signed.signature] = lamports
            left -= lamports
    losses.count(db, False, audited.slot, now, -left)
    return withheld
