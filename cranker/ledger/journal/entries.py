"""The journal, bookings and transfers. Each function runs inside the writer's transaction."""

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.ledger.journal import backoffs, losses
from cranker.ledger.journal.moves import moves
from cranker.ledger.storage import rows
from cranker.model.records import Booking, Correction, Recovered, Route, Signed

ROLLED_UNTIL = "rolled_until"  # the latest signing time among the rows that were rolled up
RENT = "rent"
MONTHLY_COST = "monthly_cost"
PAYEE = "payee"  # before each address to which a withdrawal has been journalled


class TransferKind(StrEnum):
    DEPOSIT = "deposit"
    WITHDRAWAL = "withdrawal"
    UNEXPLAINED = "unexplained"


@dataclass(frozen=True, slots=True)
class Transfer:
    """A change in what a wallet and its fuses hold, which is no profit or loss."""

    signature: Signature | None  # None for what fuses held before the books covered them
    slot: int
    lamports: int  # negative for a withdrawal
    payee: Pubkey | None
    at: float  # Unix seconds
    gifts: tuple[tuple[Pubkey, int], ...] = ()  # what it gave to fuses, if it took nothing of ours


def fact(db: sqlite3.Connection, name: str) -> Any:
    row = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def set_fact(db: sqlite3.Connection, name: str, value: object) -> None:
    db.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))


def rent_lamports(db: sqlite3.Connection) -> int:
    return int(fact(db, RENT) or 0)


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
    if _insert(db, booking):
        slot, at = booking.slot, booking.booked_at
        losses.count(db, signed.order.sponsored, slot, at, booking.counted_lamports)
        _note_withdrawal(db, booking)
        if settled.rowcount and slot is not None:
            _explain_if_audited(db, booking, slot)


def _explain_if_audited(db: sqlite3.Connection, booking: Booking, slot: int) -> None:
    """An audit that passed its slot while it was hidden took what it moved for unexplained."""
    wallet, moved = booking.signed.order.wallet, moves(booking).total()
    anchor = db.execute("SELECT slot FROM anchors WHERE wallet = ?", (bytes(wallet),)).fetchone()
    if moved and anchor and slot <= int(anchor[0]):
        add_unexplained(db, wallet, -moved, slot, booking.booked_at, no_history=False)


def adopt(db: sqlite3.Connection, booking: Booking, noticed_at: float | None) -> bool:
    """Book one that only history knew of, before those of its slot. False if it is booked."""
    order, at = booking.signed.order, booking.booked_at
    if not _insert(db, booking):
        return False
    if order.route is Route.PLAIN:  # only a bundle shows its route on the chain
        key = bytes(booking.signed.signature)
        db.execute("UPDATE bookings SET route = '' WHERE signature = ?", (key,))
    losses.count(db, order.sponsored, booking.slot, at, booking.counted_lamports, first=True)
    _note_withdrawal(db, booking, noticed_at)
    return True


def _insert(db: sqlite3.Connection, booking: Booking) -> bool:
    row = rows.signed_row(booking.signed) + rows.result_row(booking)
    insert = f"INSERT OR IGNORE INTO bookings ({rows.BOOKING_COLUMNS}) VALUES ({rows.marks(row)})"
    return bool(db.execute(insert, row).rowcount)


def correct(db: sqlite3.Connection, correction: Correction, now: float) -> None:
    before, after = correction.before, correction.after
    row = rows.result_row(after)
    key, order = bytes(after.signed.signature), after.signed.order
    db.execute(
        f"UPDATE bookings SET ({rows.RESULT_COLUMNS}) = ({rows.marks(row)}) WHERE signature = ?",
        (*row, key),
    )
    # One that was never seen to land was counted after all others, so that is where it is undone.
    slot = before.slot if before.counted_lamports else after.slot
    change = after.counted_lamports - before.counted_lamports
    losses.revise(db, order.sponsored, slot, now, before.counted_lamports, change)
    if before.withdrawn_lamports:
        names = key, bytes(order.wallet)
        db.execute("DELETE FROM transfers WHERE signature = ? AND wallet = ?", names)
    _note_withdrawal(db, after)


def _note_withdrawal(
    db: sqlite3.Connection, booking: Booking, noticed_at: float | None = None
) -> None:
    signed = booking.signed
    if (payout := signed.order.payout) and booking.withdrawn_lamports:
        slot, at = booking.slot or 0, booking.booked_at
        sent = Transfer(signed.signature, slot, -payout.lamports, payout.payee, at)
        add_transfer(db, signed.order.wallet, sent, noticed_at)


def add_transfer(
    db: sqlite3.Connection, wallet: Pubkey, transfer: Transfer, noticed_at: float | None = None
) -> None:
    """`noticed_at` is for a withdrawal that the operator is warned of."""
    add_gifts(db, wallet, transfer.slot, transfer.gifts)
    if transfer.lamports:
        db.execute(
            "INSERT INTO transfers VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            (
                bytes(wallet),
                TransferKind.DEPOSIT if transfer.lamports > 0 else TransferKind.WITHDRAWAL,
                rows.fit(abs(transfer.lamports)),
                rows.fit(transfer.slot),
                None if transfer.signature is None else bytes(transfer.signature),
                transfer.at,
                None if transfer.payee is None else bytes(transfer.payee),
                noticed_at,
            ),
        )


def add_gifts(
    db: sqlite3.Connection, wallet: Pubkey, slot: int, gifts: Iterable[tuple[Pubkey, int]]
) -> None:
    db.executemany(
        """INSERT INTO gifts VALUES (?, ?, ?, ?) ON CONFLICT (wallet, slot, fuse)
        DO UPDATE SET lamports = exact_add(lamports, excluded.lamports)""",
        [(bytes(wallet), rows.fit(slot), bytes(fuse), rows.fit(n)) for fuse, n in gifts if n],
    )


def add_unexplained(
    db: sqlite3.Connection, wallet: Pubkey, lamports: int, slot: int, at: float, *, no_history: bool
) -> None:
    db.execute(
        "INSERT INTO transfers VALUES (NULL, ?, 'unexplained', ?, ?, NULL, ?, NULL, NULL, ?)",
        (bytes(wallet), rows.fit(lamports), rows.fit(slot), at, no_history),
    )


def recover(db: sqlite3.Connection, now: float) -> Recovered:
    anchors = db.execute("SELECT wallet, slot FROM anchors").fetchall()
    return Recovered(
        unsettled=tuple(map(rows.read_signed, db.execute("SELECT * FROM journal ORDER BY id"))),
        own=losses.history(db, False, now),
        sponsored=losses.history(db, True, now),
        backoffs=backoffs.recall(db),
        audited_slots=tuple((Pubkey(wallet), int(slot)) for wallet, slot in anchors),
    )
