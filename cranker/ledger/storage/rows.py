"""Records as SQLite rows, and arithmetic that is exact past SQLite's signed 64 bits."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.model.records import Booking, Order, Outcome, Payout, Route, RunKey, Signed

SIGNED_COLUMNS = """signature, nonce, run, opened_slot, model, opener, wallet, first_turn,
    turn_count, price_microlamports, quoted_fee, offered_tip, expected_reward, route, sponsored,
    blockhash_slot, last_valid_height, signed_at, fuse, transfers, payout"""
RESULT_COLUMNS = "outcome, slot, fee, tip, reward, booked_at, gifted"
BOOKING_COLUMNS = f"{SIGNED_COLUMNS}, {RESULT_COLUMNS}"

_ADDRESS_BYTES = 32
_PAIR_BYTES = _ADDRESS_BYTES + 9  # 64 bits and a sign


def fit(number: int) -> int | str:
    """An integer as SQLite can keep it: in decimal if too large. `int` reads both back."""
    return number if -(2**63) <= number < 2**63 else str(number)


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def pack(amounts: Iterable[tuple[Pubkey, int]]) -> bytes:
    size = _PAIR_BYTES - _ADDRESS_BYTES
    return b"".join(bytes(key) + lamports.to_bytes(size, signed=True) for key, lamports in amounts)


def unpack(packed: bytes | None) -> tuple[tuple[Pubkey, int], ...]:
    packed = packed or b""
    pairs = (packed[at : at + _PAIR_BYTES] for at in range(0, len(packed), _PAIR_BYTES))
    return tuple(
        (Pubkey(pair[:_ADDRESS_BYTES]), int.from_bytes(pair[_ADDRESS_BYTES:], signed=True))
        for pair in pairs
    )


class _ExactSum:
    def __init__(self) -> None:
        self.total = 0

    def step(self, value: int | str) -> None:
        self.total += int(value)

    def finalize(self) -> Any:
        return fit(self.total)


def add_exact_arithmetic(db: sqlite3.Connection) -> None:
    db.create_aggregate("exact_sum", 1, _ExactSum)
    db.create_function("exact_add", 2, lambda a, b: fit(int(a) + int(b)), deterministic=True)


def signed_row(signed: Signed) -> tuple[object, ...]:
    order = signed.order
    return (
        bytes(signed.signature),
        fit(order.nonce),
        bytes(order.run.address),
        fit(order.run.opened_slot),
        bytes(order.model),
        bytes(order.opener),
        bytes(order.wallet),
        fit(order.first_turn),
        order.turn_count,
        fit(order.price_microlamports),
        fit(order.fee_lamports),
        fit(order.tip_lamports),
        fit(order.reward_lamports),
        order.route.value,
        order.sponsored,
        fit(signed.blockhash_slot),
        fit(signed.last_valid_height),
        signed.signed_at,
        None if order.fuse is None else bytes(order.fuse),
        pack(order.transfers),
        pack([order.payout]) if order.payout else None,
    )


def result_row(booking: Booking) -> tuple[object, ...]:
    return (
        booking.outcome.value,
        None if booking.slot is None else fit(booking.slot),
        fit(booking.fee_lamports),
        fit(booking.tip_lamports),
        fit(booking.reward_lamports),
        booking.booked_at,
        fit(booking.gifted_lamports),
    )


def read_signed(row: sqlite3.Row) -> Signed:
    order = Order(
        nonce=int(row["nonce"]),
        run=RunKey(Pubkey(row["run"]), int(row["opened_slot"])),
        model=Pubkey(row["model"]),
        opener=Pubkey(row["opener"]),
        wallet=Pubkey(row["wallet"]),
        first_turn=int(row["first_turn"]),
        turn_count=row["turn_count"],
        price_microlamports=int(row["price_microlamports"]),
        fee_lamports=int(row["quoted_fee"]),
        tip_lamports=int(row["offered_tip"]),
        reward_lamports=int(row["expected_reward"]),
        route=Route(row["route"] or Route.PLAIN),
        sponsored=bool(row["sponsored"]),
        fuse=None if row["fuse"] is None else Pubkey(row["fuse"]),
        transfers=unpack(row["transfers"]),
        payout=Payout(*unpack(row["payout"])[0]) if row["payout"] else None,
    )
    return Signed(
        order=order,
        signature=Signature.from_bytes(row["signature"]),
        blockhash_slot=int(row["blockhash_slot"]),
        last_valid_height=int(row["last_valid_height"]),
        signed_at=row["signed_at"],
    )


def read_booking(row: sqlite3.Row) -> Booking:
    return Booking(
        signed=read_signed(row),
        outcome=Outcome(row["outcome"]),
        slot=None if row["slot"] is None else int(row["slot"]),
        fee_lamports=int(row["fee"]),
        tip_lamports=int(row["tip"]),
        reward_lamports=int(row["reward"]),
        booked_at=row["booked_at"],
        gifted_lamports=int(row["gifted"] or 0),
    )
