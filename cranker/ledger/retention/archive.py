"""The archive: the lines of rolled-up rows, compressed, in the ledger's own file.

So one commit both archives a row and rolls it up, and every copy of the ledger holds it. A chunk
is zlib of a MessagePack list of columns, in the order of `_encode`. The format never changes.
"""

import heapq
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, count, pairwise
from typing import Any

from msgspec import msgpack
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.ledger.errors import LedgerError
from cranker.ledger.journal import entries
from cranker.ledger.retention.lines import Line
from cranker.ledger.storage.rows import fit

KEPT_FROM = "archive_from"  # a midnight in UTC, so that no total has lines on both sides of it

_CHUNK_LINES = 500
_CHUNKS_A_STEP = 20


def add(db: sqlite3.Connection, lines: Sequence[Line]) -> None:
    if not lines:
        return
    last = db.execute("SELECT * FROM archive ORDER BY id DESC LIMIT 1").fetchone()
    if last and last["lines"] < _CHUNK_LINES and (earlier := _decode_if_sound(last["chunk"])):
        db.execute("DELETE FROM archive WHERE id = ?", (last["id"],))
        lines = [*earlier, *lines]
    lines = sorted(lines, key=lambda line: line.at)
    first_at, last_at = _milliseconds(lines[0]) / 1000, _milliseconds(lines[-1]) / 1000
    db.execute(
        "INSERT INTO archive VALUES (NULL, ?, ?, ?, ?, ?)",
        (first_at, last_at, len(lines), fit(sum(line.lamports for line in lines)), _encode(lines)),
    )


def kept_from(db: sqlite3.Connection) -> float:
    return float(entries.fact(db, KEPT_FROM) or 0)


def forget_before(db: sqlite3.Connection, midnight: float) -> bool:
    """A little at a time: True if there may be more."""
    if midnight > kept_from(db):
        entries.set_fact(db, KEPT_FROM, midnight)
    old = f"SELECT id FROM archive WHERE last_at < ? LIMIT {_CHUNKS_A_STEP}"
    return bool(db.execute(f"DELETE FROM archive WHERE id IN ({old})", (kept_from(db),)).rowcount)


def read(db: sqlite3.Connection, since: float, until: float) -> Iterator[Line]:
    """In order of time. Chunks overlap where a catch-up has booked old transactions late."""
    since, ties = max(since, kept_from(db)), count()
    waiting: list[tuple[float, int, Line]] = []
    for key, first_at in db.execute(
        "SELECT id, first_at FROM archive WHERE last_at >= ? AND first_at < ? ORDER BY 2, 1",
        (since, until),
    ):
        while waiting and waiting[0][0] <= first_at:
            yield heapq.heappop(waiting)[2]
        for line in _chunk(db, key):
            if since <= line.at < until:
                heapq.heappush(waiting, (line.at, next(ties), line))
    yield from (line for _, _, line in sorted(waiting))


def change_before(db: sqlite3.Connection, until: float) -> int:
    """The sum of the lines before this time. Few chunks have to be opened."""
    since, total = kept_from(db), 0
    for key, first_at, last_at, lamports in db.execute(
        "SELECT id, first_at, last_at, lamports FROM archive WHERE last_at >= ? AND first_at < ?",
        (since, until),
    ):
        if since <= first_at and last_at < until:
            total += int(lamports)
        else:
            total += sum(line.lamports for line in _chunk(db, key) if since <= line.at < until)
    return total


def _chunk(db: sqlite3.Connection, key: int) -> list[Line]:
    (chunk,) = db.execute("SELECT chunk FROM archive WHERE id = ?", (key,)).fetchone()
    if lines := _decode_if_sound(chunk):
        return lines
    raise LedgerError(f"part {key} of the ledger's archive is corrupt; read a backup instead")


def _milliseconds(line: Line) -> int:
    return int(line.at * 1000 + 0.001)  # never later, and the same when it is encoded again


def _encode(lines: Sequence[Line]) -> bytes:
    def steps(numbers: list[int]) -> list[int | str]:
        return [fit(later - earlier) for earlier, later in pairwise([0, *numbers])]

    def raw(name: str) -> list[bytes | None]:
        return [None if (key := getattr(line, name)) is None else bytes(key) for line in lines]

    columns = [
        steps([_milliseconds(line) for line in lines]),
        steps([-1 if line.slot is None else line.slot for line in lines]),
        *([getattr(line, name) for line in lines] for name in ("kind", "outcome", "turns")),
        *map(raw, ("wallet", "run", "payee", "signature")),
        [fit(line.reward_lamports) for line in lines],
        [fit(line.fee_lamports) for line in lines],
        [fit(line.tip_lamports) for line in lines],
        [fit(e.lamports - e.reward_lamports + e.fee_lamports + e.tip_lamports) for e in lines],
    ]
    return zlib.compress(msgpack.encode(columns))


def _decode_if_sound(chunk: bytes) -> list[Line]:
    try:
        times, slots, *others = msgpack.decode(zlib.decompress(chunk))
    except zlib.error:
        return []
    totals = (accumulate(map(int, steps)) for steps in (times, slots))
    return [_line(*values) for values in zip(*totals, *others, strict=True)]


def _line(milliseconds: int, slot: int, kind: str, outcome: str, turns: int, *rest: Any) -> Line:
    wallet, run, payee, signature = rest[:4]
    reward, fee, tip, moved = map(int, rest[4:])
    return Line(
        milliseconds / 1000,
        kind,
        Pubkey(wallet),
        reward - fee - tip + moved,
        signature and Signature.from_bytes(signature),
        None if slot < 0 else slot,
        outcome,
        run and Pubkey(run),
        payee and Pubkey(payee),
        turns,
        reward,
        fee,
        tip,
    )
