"""A ledger as a very busy daemon keeps it: two weeks of short runs, and its newest bookings."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from cranker.ledger.retention.rollup import SUMS, Retention
from cranker.ledger.storage import database
from cranker.model.constants import HOUR_S
from cranker.model.records import Outcome, Route

_FEE_LAMPORTS, _REWARD_LAMPORTS = 5_000, 20_000
_FIRST_HOUR = 490_896  # of 2026
_HOURS = 24 * Retention().run_days
_MODELS, _WALLETS, _OPENERS = 20, 4, 1_000
# What each run leaves: outcome, route and transactions.
_TOTALS = (
    (Outcome.EXPIRED, Route.DIRECT, 3),
    (Outcome.LOST, Route.DIRECT, 1),
    (Outcome.WON, Route.DIRECT, 30),
    (Outcome.WON, Route.PLAIN, 6),
)
ROWS_A_RUN = len(_TOTALS)


def write(state_dir: Path, rows: int, seed: int) -> int:
    """Returns the profit in it. One row in twenty is a booking, and the rest are hourly totals."""
    noise = random.Random(seed)
    models, wallets, openers = (
        [noise.randbytes(32) for _ in range(count)] for count in (_MODELS, _WALLETS, _OPENERS)
    )
    profit_lamports = 0

    def entries(
        count: int, first_hour: int, hours: int, *, whole: bool
    ) -> Iterator[Sequence[object]]:
        nonlocal profit_lamports
        runs = count // ROWS_A_RUN
        for number in range(runs):
            at = (first_hour + number * hours / runs) * HOUR_S
            run = noise.randbytes(32), int(at), *map(noise.choice, (openers, models, wallets))
            for outcome, route, turns in _TOTALS:
                turns = 1 if whole else turns
                fee = turns * _FEE_LAMPORTS * (outcome is not Outcome.EXPIRED)
                reward = turns * _REWARD_LAMPORTS * (outcome is Outcome.WON)
                profit_lamports += reward - fee
                key = noise.randbytes(64) if whole else int(at // HOUR_S)
                yield key, *run, outcome.value, at, turns, fee, reward, route.value

    bookings = rows // 20
    with database.locked(state_dir), database.opened(database.ledger_path(state_dir)) as db, db:
        db.execute("PRAGMA cache_size = -65536")
        db.execute("BEGIN")
        db.executemany(
            f"""INSERT INTO hours (hour, run, opened_slot, opener, {SUMS})
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, 0, 0, ?7, ?8, ?8, ?9, ?9, ?10, 0, ?11, 0, ?12)""",
            entries(rows - bookings, _FIRST_HOUR, _HOURS, whole=False),
        )
        db.executemany(
            """INSERT INTO bookings (signature, run, opened_slot, opener, model, wallet, outcome,
                booked_at, turn_count, fee, reward, route, sponsored, tip, quoted_fee, offered_tip)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?10, ?, ?, 0, 0, ?10, 0)""",
            entries(bookings, _FIRST_HOUR + _HOURS, 1, whole=True),
        )
    return profit_lamports
