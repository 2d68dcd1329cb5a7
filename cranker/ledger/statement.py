"""The books line by line, in order of time: every transaction and transfer that moved money."""

import heapq
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.ledger.anchors import TransferKind
from cranker.ledger.rows import read_booking
from cranker.model.records import NO_RUN, Order, Outcome


@dataclass(frozen=True, slots=True)
class Line:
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


def lines(db: sqlite3.Connection, since: float | None, until: float | None) -> Iterator[Line]:
    period = -inf if since is None else since, inf if until is None else until
    sources = (_totals, _bookings, _transfer_totals, _transfers)
    return heapq.merge(*(source(db, period) for source in sources), key=lambda line: line.at)


def _bookings(db: sqlite3.Connection, period: tuple[float, float]) -> Iterator[Line]:
    for row in db.execute(
        """SELECT * FROM bookings WHERE booked_at >= ? AND booked_at < ? AND outcome != 'expired'
        ORDER BY booked_at""",
        period,
    ):
        booking = read_booking(row)
        order = booking.signed.order
        yield Line(
            at=booking.booked_at,
            kind=_kind(order),
            wallet=order.wallet,
            lamports=booking.profit_lamports,
            signature=booking.signed.signature,
            slot=booking.slot,
            outcome=booking.outcome,
            run=None if order.run == NO_RUN else order.run.address,
            payee=order.payout.payee if order.payout else None,
            turns=order.turn_count,
            reward_lamports=booking.reward_lamports,
            fee_lamports=booking.fee_lamports,
            tip_lamports=booking.tip_lamports,
        )


def _kind(order: Order) -> str:
    if order.payout:
        return "withdrawal_fee"
    if order.run == NO_RUN:
        return "fuses"
    return "turn" if order.turn_count else "settle"


def _totals(db: sqlite3.Connection, period: tuple[float, float]) -> Iterator[Line]:
    sums = (
        "model, wallet, settle, outcome, first_at, last_at, transactions, turns, fee, tip, reward"
    )
    for row in db.execute(
        f"""SELECT * FROM (SELECT run, {sums} FROM hours UNION ALL SELECT NULL, {sums} FROM days)
        WHERE last_at >= ? AND first_at < ? AND outcome != 'expired' ORDER BY first_at""",
        period,
    ):
        reward, fee, tip = int(row["reward"]), int(row["fee"]), int(row["tip"])
        has_run = Pubkey(row["model"]) != NO_RUN.address
        yield Line(
            at=row["first_at"],
            kind=("settle" if row["settle"] else "turn") if has_run else "fuses",
            wallet=Pubkey(row["wallet"]),
            lamports=reward - fee - tip,
            outcome=Outcome(row["outcome"]),
            run=Pubkey(row["run"]) if has_run and row["run"] else None,
            turns=row["turns"],
            reward_lamports=reward,
            fee_lamports=fee,
            tip_lamports=tip,
            transactions=row["transactions"],
            rolled_until=row["last_at"],
        )


def _transfers(db: sqlite3.Connection, period: tuple[float, float]) -> Iterator[Line]:
    for row in db.execute(
        "SELECT * FROM transfers WHERE found_at >= ? AND found_at < ? ORDER BY found_at", period
    ):
        yield Line(
            at=row["found_at"],
            kind=TransferKind(row["kind"]),
            wallet=Pubkey(row["wallet"]),
            lamports=_change(row),
            signature=Signature.from_bytes(row["signature"]) if row["signature"] else None,
            slot=int(row["slot"]),
            payee=Pubkey(row["payee"]) if row["payee"] else None,
        )


def _transfer_totals(db: sqlite3.Connection, period: tuple[float, float]) -> Iterator[Line]:
    for row in db.execute(
        "SELECT * FROM transfer_days WHERE last_at >= ? AND first_at < ? ORDER BY first_at", period
    ):
        yield Line(
            at=row["first_at"],
            kind=TransferKind(row["kind"]),
            wallet=Pubkey(row["wallet"]),
            lamports=_change(row),
            transactions=None,
            rolled_until=row["last_at"],
        )


def _change(row: sqlite3.Row) -> int:
    return int(row["lamports"]) * (-1 if row["kind"] == TransferKind.WITHDRAWAL else 1)
