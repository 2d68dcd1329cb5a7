"""Whether two ledgers hold the same transactions, as a copy or a standby daemon's books do."""

import sqlite3
from collections.abc import Sequence
from functools import partial
from itertools import permutations
from math import inf
from pathlib import Path

from cranker.ledger.storage import database
from cranker.ledger.storage.rows import marks

_SAMPLE_ROWS = 200


def overlapping(
    paths: Sequence[Path], since: float | None, until: float | None
) -> tuple[Path, Path] | None:
    """Where two stretches of the same history meet, one of them begins or ends."""
    for one, other in permutations([path for path in paths if path.exists()], 2):
        ends = database.read(one, partial(_ends, since=since or 0, until=until or inf))
        if database.read(other, partial(_holds_any, signatures=ends)):
            return one, other
    return None


def _ends(db: sqlite3.Connection, since: float, until: float) -> list[bytes]:
    query = """SELECT signature FROM bookings WHERE booked_at >= ? AND booked_at < ?
        AND slot NOT NULL ORDER BY booked_at {} LIMIT ?"""
    return [
        row[0]
        for order in ("ASC", "DESC")
        for row in db.execute(query.format(order), (since, until, _SAMPLE_ROWS))
    ]


def _holds_any(db: sqlite3.Connection, signatures: Sequence[bytes]) -> bool:
    query = f"SELECT 1 FROM bookings WHERE signature IN ({marks(signatures)})"
    return db.execute(query, signatures).fetchone() is not None
