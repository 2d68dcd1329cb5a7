"""The audit's queries. An anchor is a wallet's last audited slot, with its balances then.

Each function runs inside the writer's transaction.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.ledger.audit.shortfalls import Exposure
from cranker.ledger.journal import entries, losses
from cranker.ledger.journal.moves import moves
from cranker.ledger.storage.rows import fit, marks, pack, read_booking, read_signed, unpack
from cranker.model.events import Audited
from cranker.model.records import Booking, LossHistory

BOOKING_OVERLAP_S = 5.0  # an anchor is written a little after its balances were read
# An anchor further ahead of the node would keep every audit from comparing anything.
_MOST_LAG_SLOTS = 150
_LAST_SLOT = 2**62
_SIGN = "CASE kind WHEN 'withdrawal' THEN -1 ELSE 1 END"
_AUDITED = "coalesce(slot, 0) <= :slot"
# Tables, each with its condition and the columns that add to a balance or take from it.
_CHANGES = (
    *(
        (table, where, {"reward": "1", "fee": "-1", "tip": "-1"})
        for table, where in (("bookings", _AUDITED), ("hours", "1"), ("days", "1"))
    ),
    ("transfers", _AUDITED, {"lamports": _SIGN}),
    ("transfer_days", "1", {"lamports": _SIGN}),
    ("gaps", "lamports NOT NULL", {"lamports": "1"}),
)


@dataclass(frozen=True, slots=True)
class Expectation:
    """The balances of a wallet and its fuses after some slots, according to the books."""

    slots: range  # those since the anchor; empty if the anchor is not behind their end
    balances: Counter[Pubkey]
    signatures: set[Signature]  # of the bookings that are in `balances`
    knows_fuses: bool  # an anchor from format 1 is of the wallet alone
    anchor_lamports: int  # the wallet's balance before these slots


def expect(db: sqlite3.Connection, wallet: Pubkey, slot: int) -> Expectation | None:
    """The expected balances at a slot. None without an anchor, or if its slot is impossible."""
    anchor = db.execute("SELECT * FROM anchors WHERE wallet = ?", (bytes(wallet),)).fetchone()
    if anchor is None or int(anchor["slot"]) > slot + _MOST_LAG_SLOTS:
        return None
    slots = range(int(anchor["slot"]) + 1, slot + 1)
    balances = Counter({wallet: int(anchor["balance"]), **dict(unpack(anchor["fuses"]))})
    signatures = set()
    for booking in landed(db, wallet, slots):
        balances.update(moves(booking))
        signatures.add(booking.signed.signature)
    knows_fuses = anchor["fuses"] is not None
    return Expectation(slots, balances, signatures, knows_fuses, int(anchor["balance"]))


def landed(db: sqlite3.Connection, wallet: Pubkey, slots: range) -> Iterator[Booking]:
    found = db.execute(
        "SELECT * FROM bookings WHERE wallet = ? AND slot >= ? AND slot < ? ORDER BY slot, id",
        (bytes(wallet), fit(slots.start), fit(slots.stop)),
    )
    return map(read_booking, found)


def unseen(db: sqlite3.Connection, wallet: Pubkey, until: float = inf) -> list[Booking]:
    """What has ended since the wallet's last audit without being seen to land. Newest first."""
    found = db.execute(
        """SELECT * FROM bookings INDEXED BY bookings_by_time WHERE slot IS NULL AND wallet = :w
        AND booked_at >= (SELECT checked_at FROM anchors WHERE wallet = :w) - :overlap
        AND booked_at <= :until ORDER BY booked_at DESC""",
        {"w": bytes(wallet), "overlap": BOOKING_OVERLAP_S, "until": until},
    )
    return [read_booking(row) for row in found]


def exposure(db: sqlite3.Connection, wallet: Pubkey, slots: range, now: float) -> Exposure:
    """What our transactions could have taken in these slots, beyond what the books say."""
    found = Exposure(wallet)
    for booking in landed(db, wallet, slots):
        found.add_landed(booking)
    for row in db.execute("SELECT * FROM journal WHERE wallet = ?", (bytes(wallet),)):
        found.add_unseen(read_signed(row).order)
    for booking in unseen(db, wallet, now):
        found.add_unseen(booking.signed.order, -booking.counted_lamports)
    return found


def unsettled(db: sqlite3.Connection) -> tuple[int, int]:
    """How many transactions the journal holds, and the most that they can cost.

    However many a fuse has signed, it can lose only what it holds above its rent, and its refills.
    """
    orders = [read_signed(row).order for row in db.execute("SELECT * FROM journal")]
    costs: Counter[Pubkey] = Counter()
    held: Counter[Pubkey] = Counter()
    for order in orders:
        costs[order.payer] += order.cost_lamports
        held.update({to: lamports for to, lamports in order.transfers if lamports > 0})
    rent = entries.rent_lamports(db)
    for wallet in {order.wallet for order in orders if order.fuse}:
        if expected := expect(db, wallet, _LAST_SLOT):
            for fuse in {order.fuse for order in orders if order.fuse and order.wallet == wallet}:
                costs[fuse] = min(costs[fuse], max(0, expected.balances[fuse] + held[fuse] - rent))
    return len(orders), costs.total()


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


def limits(db: sqlite3.Connection, slot: int, now: float) -> tuple[LossHistory, LossHistory]:
    """Own and sponsored, through this slot or a later one at which another wallet was audited."""
    (last_slot,) = db.execute(
        "SELECT max(slot) FROM anchors WHERE slot <= ?", (fit(slot + _MOST_LAG_SLOTS),)
    ).fetchone()
    return losses.history(db, False, now, last_slot), losses.history(db, True, now, last_slot)


def record(db: sqlite3.Connection, audited: Audited, now: float, *, no_history: bool) -> None:
    """Write a check's corrections and what it left unexplained, and move the anchor to it."""
    for correction in audited.corrections:
        entries.correct(db, correction, now)
    if lamports := audited.unexplained_lamports:
        entries.add_unexplained(
            db, audited.wallet, lamports, audited.slot, now, no_history=no_history
        )
    fuses = pack(audited.fuses.items())
    db.execute(
        "REPLACE INTO anchors VALUES (?, ?, ?, ?, ?)",
        (bytes(audited.wallet), fit(audited.slot), fit(audited.balance_lamports), now, fuses),
    )


def opening_lamports(db: sqlite3.Connection, wallet: Pubkey | None = None) -> int:
    """What one wallet and its fuses, or all, held when the books began."""
    total = 0
    for anchor in db.execute("SELECT * FROM anchors").fetchall():
        if wallet not in (None, Pubkey(anchor["wallet"])):
            continue
        total += int(anchor["balance"]) + sum(n for _, n in unpack(anchor["fuses"]))
        for table, where, columns in _CHANGES:
            for column, sign in columns.items():
                sums = db.execute(
                    f"""SELECT {sign}, exact_sum({column}) FROM {table}
                    WHERE wallet = :wallet AND {where} GROUP BY {sign} > 0""",
                    {"wallet": anchor["wallet"], "slot": anchor["slot"]},
                )
                total -= sum(each * int(lamports) for each, lamports in sums)
    return total
