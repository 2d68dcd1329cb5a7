"""Gaps: slots whose transactions are not yet booked one by one, and the backlog of those.

An audit opens a gap with the change in the balances that it holds, so that the daemon can go on
at once. Each function runs inside the writer's transaction.
"""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.chain.replies import SignatureInfo
from cranker.ledger.storage.rows import fit, marks


@dataclass(frozen=True, slots=True)
class Gap:
    id: int
    wallet: Pubkey
    first_slot: int
    last_slot: int
    next_slot: int  # the newest that is not yet booked
    lamports: int | None  # still to be accounted for; None for the time before the books began
    since: float  # these two bound such a time, in Unix seconds
    until: float
    opened_at: float
    listings: int  # how often its signatures have been listed
    listed: bool
    ran_out: bool  # the node's history ended before the gap's start
    sifted: bool  # all that is left names a fuse, and so is no deposit or withdrawal
    waiting: int

    def holds(self, info: SignatureInfo) -> bool:
        in_time = info.block_time is None or self.since <= info.block_time < self.until
        return in_time and self.first_slot <= info.slot <= self.last_slot

    def follows(self, info: SignatureInfo) -> bool:
        return info.slot < self.first_slot or (info.block_time or inf) < self.since


def add(
    db: sqlite3.Connection,
    wallet: Pubkey,
    slots: range,
    lamports: int | None,
    now: float,
    period: tuple[float, float] = (-inf, inf),
) -> None:
    last, amount = slots.stop - 1, None if lamports is None else fit(lamports)
    db.execute(
        """INSERT INTO gaps (wallet, first_slot, last_slot, next_slot, lamports, since, until,
        opened_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
        (bytes(wallet), slots.start, last, last, amount, *period, now),
    )


def select(db: sqlite3.Connection, where: str = "1") -> list[Gap]:
    def read(row: dict[str, Any]) -> Gap:
        row.update(wallet=Pubkey(row["wallet"]), lamports=row["lamports"] and int(row["lamports"]))
        return Gap(**row)

    return [read(dict(row)) for row in db.execute(f"SELECT * FROM gaps WHERE {where} ORDER BY id")]


def enqueue(db: sqlite3.Connection, gap: Gap, infos: Sequence[SignatureInfo], fused: bool) -> None:
    """Those that the ledger lacks. List the fuses first: the wallet's list repeats theirs."""
    keys = [bytes(info.signature) for info in infos]
    among = f"signature IN ({marks(keys)})"
    known = {
        row[0]
        for table, where in (("journal", "1"), ("bookings", "1"), ("transfers", "wallet = ?"))
        for row in db.execute(
            f"SELECT signature FROM {table} WHERE {among} AND {where}",
            keys + [bytes(gap.wallet)] * where.count("?"),
        )
    }
    added = db.executemany(
        """INSERT OR IGNORE INTO backlog SELECT :fused, :slot, :gap, :key WHERE NOT EXISTS (
        SELECT 1 FROM backlog WHERE (fused, slot, gap, signature) = (1, :slot, :gap, :key))""",
        [
            {"fused": fused, "slot": info.slot, "gap": gap.id, "key": key}
            for info, key in zip(infos, keys, strict=True)
            if key not in known
        ],
    ).rowcount
    db.execute("UPDATE gaps SET waiting = waiting + ? WHERE id = ?", (max(0, added), gap.id))


def mark_listed(db: sqlite3.Connection, gap: Gap, ran_out: bool) -> None:
    db.execute(
        "UPDATE gaps SET listed = 1, listings = listings + 1, ran_out = ? WHERE id = ?",
        (ran_out, gap.id),
    )
    note_progress(db, gap)


def list_again(db: sqlite3.Connection, gap: Gap) -> None:
    db.execute("UPDATE gaps SET listed = 0, next_slot = last_slot WHERE id = ?", (gap.id,))


def next_batch(db: sqlite3.Connection, size: int) -> list[tuple[Gap, int, Signature]]:
    """Possible transfers first, then the newest, which matter most to the loss limits."""
    rows: list[sqlite3.Row] = []
    for fused in (0, 1):
        rows += db.execute(
            "SELECT * FROM backlog WHERE fused = ? ORDER BY slot DESC LIMIT ?",
            (fused, size - len(rows)),
        )
    ids = ", ".join({str(row["gap"]) for row in rows})
    gaps = {gap.id: gap for gap in select(db, f"id IN ({ids})")}
    return [(gaps[row["gap"]], row["slot"], Signature.from_bytes(row["signature"])) for row in rows]


def take(db: sqlite3.Connection, gap: Gap, slot: int, signature: Signature, lamports: int) -> None:
    """Remove one from the backlog, with the change that it accounts for."""
    taken = db.execute(
        "DELETE FROM backlog WHERE fused IN (0, 1) AND (slot, gap, signature) = (?, ?, ?)",
        (slot, gap.id, bytes(signature)),
    ).rowcount
    db.execute(
        """UPDATE gaps SET waiting = waiting - ?,
        lamports = CASE WHEN lamports NOT NULL THEN exact_add(lamports, ?) END WHERE id = ?""",
        (taken, fit(-lamports), gap.id),
    )


def note_progress(db: sqlite3.Connection, gap: Gap) -> None:
    newest = [
        db.execute(
            """SELECT slot FROM backlog WHERE fused = ? AND slot BETWEEN ? AND ? AND gap = ?
            ORDER BY slot DESC LIMIT 1""",
            (fused, gap.first_slot, gap.last_slot, gap.id),
        ).fetchone()
        for fused in (0, 1)
    ]
    next_slot = max((row[0] for row in newest if row), default=gap.first_slot)
    db.execute(
        "UPDATE gaps SET next_slot = ?, sifted = ? WHERE id = ? AND listed",
        (next_slot, newest[0] is None, gap.id),
    )


def remove(db: sqlite3.Connection, gap: Gap) -> None:
    db.execute(
        "DELETE FROM backlog WHERE fused IN (0, 1) AND slot BETWEEN ? AND ? AND gap = ?",
        (gap.first_slot, gap.last_slot, gap.id),
    )
    db.execute("DELETE FROM gaps WHERE id = ?", (gap.id,))
