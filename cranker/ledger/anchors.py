"""What an audit reads and writes. Each function runs inside the writer's transaction."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.ledger import entries, losses
from cranker.ledger.rows import fit, marks, read_booking
from cranker.model.events import Audited
from cranker.model.records import Booking


class TransferKind(StrEnum):
    DEPOSIT = "deposit"
    WITHDRAWAL = "withdrawal"
    UNEXPLAINED = "unexplained"


@dataclass(frozen=True, slots=True)
class Transfer:
    """A change in a wallet's balance by a transaction that is not in the ledger."""

    signature: Signature
    slot: int
    lamports: int  # negative for a withdrawal


@dataclass(frozen=True, slots=True)
class Expectation:
    anchor_slot: int
    balance_lamports: int


def expect(db: sqlite3.Connection, wallet: Pubkey, slot: int) -> Expectation | None:
    """The wallet's balance at `slot` according to the books; None if it has no anchor yet."""
    anchor = db.execute("SELECT * FROM anchors WHERE wallet = ?", (bytes(wallet),)).fetchone()
    if anchor is None:
        return None
    rewards, fees, tips = (
        int(total or 0)
        for total in db.execute(
            """SELECT exact_sum(reward), exact_sum(fee), exact_sum(tip) FROM bookings
            WHERE wallet = ? AND slot > ? AND slot <= ?""",
            (bytes(wallet), anchor["slot"], fit(slot)),
        ).fetchone()
    )
    return Expectation(int(anchor["slot"]), int(anchor["balance"]) + rewards - fees - tips)


def wins(db: sqlite3.Connection, wallet: Pubkey, slots: range) -> list[tuple[int, int]]:
    """The reward and the number of turns of each transaction booked as paid in these slots."""
    found = db.execute(
        """SELECT reward, turn_count FROM bookings
        WHERE wallet = ? AND slot >= ? AND slot < ? AND reward != 0 AND turn_count > 0""",
        (bytes(wallet), fit(slots.start), fit(slots.stop)),
    )
    return [(int(reward), turns) for reward, turns in found]


def look_up(
    db: sqlite3.Connection, signatures: Sequence[Signature]
) -> dict[Signature, Booking | None]:
    """Those that are ours, each with its booking, or None while it is only journalled."""
    keys = [bytes(signature) for signature in signatures]
    among = f"WHERE signature IN ({marks(keys)})"
    ours: dict[Signature, Booking | None] = {
        Signature.from_bytes(row[0]): None
        for row in db.execute(f"SELECT signature FROM journal {among}", keys)
    }
    for booking in map(read_booking, db.execute(f"SELECT * FROM bookings {among}", keys)):
        ours[booking.signed.signature] = booking
    return ours


def record(
    db: sqlite3.Connection, audited: Audited, transfers: Sequence[Transfer], now: float
) -> None:
    """Write what a check found, and move the wallet's anchor to it."""

    def add(kind: TransferKind, lamports: int, slot: int, signature: bytes | None) -> None:
        db.execute(
            "INSERT INTO transfers VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            (bytes(audited.wallet), kind.value, fit(lamports), fit(slot), signature, now),
        )

    for correction in audited.corrections:
        entries.correct(db, correction, now)
    for transfer in transfers:
        kind = TransferKind.DEPOSIT if transfer.lamports > 0 else TransferKind.WITHDRAWAL
        add(kind, abs(transfer.lamports), transfer.slot, bytes(transfer.signature))
    if audited.unexplained_lamports:
        add(TransferKind.UNEXPLAINED, audited.unexplained_lamports, audited.slot, None)
    losses.count(db, False, now, -audited.unpaid_lamports)
    db.execute(
        "REPLACE INTO anchors VALUES (?, ?, ?, ?)",
        (bytes(audited.wallet), fit(audited.slot), fit(audited.balance_lamports), now),
    )
