"""One line of the books: a transaction or a transfer that moved money, or a total of some."""

import sqlite3

from msgspec import Struct
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.ledger.journal.entries import TransferKind
from cranker.ledger.storage.rows import read_booking
from cranker.model.records import NO_RUN, Order


class Line(Struct, frozen=True, gc=False):
    at: float  # Unix seconds
    kind: str
    wallet: Pubkey
    lamports: int  # the change in the wallet and its fuses together
    signature: Signature | None = None
    slot: int | None = None
    outcome: str = ""
    run: Pubkey | None = None
    payee: Pubkey | None = None
    turns: int = 0
    reward_lamports: int = 0
    fee_lamports: int = 0
    tip_lamports: int = 0
    transactions: int | None = 1  # None for a day's transfers, which are not counted
    rolled_until: float | None = None  # set if it is the total of all from `at` to then


def of_booking(row: sqlite3.Row) -> Line:
    booking = read_booking(row)
    order = booking.signed.order
    return Line(
        at=booking.booked_at,
        kind=_kind(order),
        wallet=order.wallet,
        lamports=booking.profit_lamports,
        signature=booking.signed.signature,
        slot=booking.slot,
        outcome=booking.outcome.value,
        run=None if order.run == NO_RUN else order.run.address,
        payee=order.payout.payee if order.payout else None,
        turns=order.turn_count,
        reward_lamports=booking.reward_lamports,
        fee_lamports=booking.fee_lamports,
        tip_lamports=booking.tip_lamports,
    )


def of_transfer(row: sqlite3.Row) -> Line:
    return Line(
        at=row["found_at"],
        kind=row["kind"],
        wallet=Pubkey(row["wallet"]),
        lamports=change_of(row),
        signature=Signature.from_bytes(row["signature"]) if row["signature"] else None,
        slot=int(row["slot"]),
        outcome="no_history" if row["no_history"] else "",
        payee=Pubkey(row["payee"]) if row["payee"] else None,
    )


def change_of(transfer: sqlite3.Row) -> int:
    return int(transfer["lamports"]) * (-1 if transfer["kind"] == TransferKind.WITHDRAWAL else 1)


def _kind(order: Order) -> str:
    if order.payout:
        return "withdrawal_fee"
    if order.run == NO_RUN:
        return "fuses"
    return "turn" if order.turn_count else "settle"
