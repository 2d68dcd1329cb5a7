"""Strangers' gifts to fuses. A fee that one pays is booked, but is no loss.

A fuse spends a gift before any money of ours, from the gift's slot on. What it hands on to the
wallet is a deposit like any other. Each function runs inside the writer's transaction.
"""

import sqlite3
from collections import Counter, deque
from collections.abc import Mapping

from msgspec.structs import replace
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.ledger.audit import anchors
from cranker.ledger.journal import entries
from cranker.ledger.journal.moves import moves
from cranker.ledger.storage.rows import fit, unpack
from cranker.model.records import Correction


def add_undated(
    db: sqlite3.Connection,
    wallet: Pubkey,
    amounts: Mapping[Pubkey, int],
    expected: anchors.Expectation,
) -> None:
    """Gifts that only balances show. Each came last, but for what its fuse cannot have lacked."""
    rent_lamports = entries.rent_lamports(db)
    for fuse, lamports in amounts.items():
        needed = min(lamports, max(0, rent_lamports - expected.balances[fuse]))
        entries.add_gifts(db, wallet, expected.slots.start, [(fuse, needed)])
        entries.add_gifts(db, wallet, expected.slots.stop, [(fuse, lamports - needed)])


def spend(
    db: sqlite3.Connection, wallet: Pubkey, now: float, withheld: Mapping[Signature, int] = {}
) -> bool:
    """Set gifts against the losses that followed them. True if that changes the loss limits."""
    key = bytes(wallet)
    anchor = db.execute("SELECT * FROM anchors WHERE wallet = ?", (key,)).fetchone()
    # The books are whole from the end of a past that is being fetched, up to the next gap.
    first, stop = db.execute(
        """SELECT coalesce(max(last_slot + 1) FILTER (WHERE lamports IS NULL), 0),
        coalesce(min(first_slot) FILTER (WHERE lamports NOT NULL), ?) FROM gaps WHERE wallet = ?""",
        (fit(audited_stop := int(anchor["slot"]) + 1), key),
    ).fetchone()
    due, bounds = "FROM gifts WHERE wallet = ? AND slot >= ? AND slot < ?", (key, first, stop)
    if not (gifts := deque(db.execute(f"SELECT slot, fuse, lamports {due} ORDER BY slot", bounds))):
        return False
    db.execute(f"DELETE {due}", bounds)
    left: Counter[Pubkey] = Counter()

    def receive(last_slot: int) -> None:
        while gifts and gifts[0]["slot"] <= last_slot:
            _, fuse, lamports = gifts.popleft()
            left[Pubkey(fuse)] += int(lamports)

    corrections = []
    for booking in anchors.landed(db, wallet, range(gifts[0]["slot"], stop)):
        receive(booking.slot or 0)
        payer, unpaid = booking.signed.order.payer, withheld.get(booking.signed.signature, 0)
        if (paid := min(left[payer], unpaid - booking.counted_lamports)) > 0:
            after = replace(booking, gifted_lamports=booking.gifted_lamports + paid)
            corrections.append(Correction(booking, after))
        left -= Counter({payer: unpaid}) - moves(booking)
    receive(stop)
    for correction in corrections:
        entries.correct(db, correction, now)
    if stop == audited_stop:  # a turn that succeeds unpaid hands on more than its booking shows
        rent_lamports = entries.rent_lamports(db)
        left &= Counter({fuse: n - rent_lamports for fuse, n in unpack(anchor["fuses"])})
    entries.add_gifts(db, wallet, stop, left.items())
    return bool(corrections)


def unspent(db: sqlite3.Connection, wallet: Pubkey, slot: int) -> dict[Pubkey, int]:
    """What the fuses surely hold of gifts at the end of an audited slot."""
    rows = db.execute(
        """SELECT fuse, lamports FROM gifts JOIN anchors USING (wallet)
        WHERE wallet = ? AND anchors.slot = ? AND gifts.slot > anchors.slot""",
        (bytes(wallet), fit(slot)),
    )
    return {Pubkey(fuse): int(lamports) for fuse, lamports in rows}
