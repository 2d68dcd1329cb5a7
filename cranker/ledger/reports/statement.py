"""The books line by line, in order of time: every transaction and transfer that moved money."""

import heapq
import sqlite3
from collections.abc import Iterator
from math import inf

from solders.pubkey import Pubkey

from cranker.ledger.audit import anchors
from cranker.ledger.history.classify import UNRECORDED
from cranker.ledger.journal.entries import TransferKind
from cranker.ledger.retention import archive
from cranker.ledger.retention.lines import Line, change_of, of_booking, of_transfer
from cranker.model.records import NO_RUN

# A total stands in for its lines only where the archive does not hold them.
_TOTAL_IN_PERIOD = "last_at >= ? AND first_at < ? AND (archived IS NOT 1 OR last_at < ?)"


def lines(db: sqlite3.Connection, since: float | None, until: float | None) -> Iterator[Line]:
    period = -inf if since is None else since, inf if until is None else until
    sources = (_totals, _transfer_totals, archive.read, _bookings, _transfers, _gaps)
    return heapq.merge(*(source(db, *period) for source in sources), key=lambda line: line.at)


def opening_balance(db: sqlite3.Connection, since: float | None) -> int:
    """What all the wallets and their fuses held before the first of the `lines` from `since`."""
    held = anchors.opening_lamports(db)
    if since is None:
        return held
    sources = (_totals, _transfer_totals, _bookings, _transfers, _gaps)
    earlier = (line for source in sources for line in source(db, -inf, since))
    ended = sum(line.lamports for line in earlier if (line.rolled_until or line.at) < since)
    return held + ended + archive.change_before(db, since)


def _bookings(db: sqlite3.Connection, *period: float) -> Iterator[Line]:
    rows = db.execute(
        """SELECT * FROM bookings WHERE booked_at >= ? AND booked_at < ? AND outcome != 'expired'
        ORDER BY booked_at""",
        period,
    )
    return map(of_booking, rows)


def _transfers(db: sqlite3.Connection, *period: float) -> Iterator[Line]:
    query = "SELECT * FROM transfers WHERE found_at >= ? AND found_at < ? ORDER BY found_at"
    return map(of_transfer, db.execute(query, period))


def _gaps(db: sqlite3.Connection, *period: float) -> Iterator[Line]:
    for row in db.execute(
        "SELECT * FROM gaps WHERE lamports AND opened_at >= ? AND opened_at < ? ORDER BY opened_at",
        period,
    ):
        yield Line(
            at=row["opened_at"],
            kind=TransferKind.UNEXPLAINED,
            wallet=Pubkey(row["wallet"]),
            lamports=int(row["lamports"]),
            slot=row["last_slot"],
            outcome="catching_up",
            transactions=None,
        )


def _totals(db: sqlite3.Connection, *period: float) -> Iterator[Line]:
    sums = """model, wallet, settle, outcome, first_at, last_at, transactions, turns, fee, tip,
        reward, archived"""
    for row in db.execute(
        f"""SELECT * FROM (SELECT run, {sums} FROM hours UNION ALL SELECT NULL, {sums} FROM days)
        WHERE {_TOTAL_IN_PERIOD} AND outcome != 'expired' ORDER BY first_at""",
        (*period, archive.kept_from(db)),
    ):
        reward, fee, tip = int(row["reward"]), int(row["fee"]), int(row["tip"])
        has_run = Pubkey(row["model"]) != NO_RUN.address
        named = has_run and row["run"] not in (None, bytes(UNRECORDED))
        yield Line(
            at=row["first_at"],
            kind=("settle" if row["settle"] else "turn") if has_run else "fuses",
            wallet=Pubkey(row["wallet"]),
            lamports=reward - fee - tip,
            outcome=row["outcome"],
            run=Pubkey(row["run"]) if named else None,
            turns=row["turns"],
            reward_lamports=reward,
            fee_lamports=fee,
            tip_lamports=tip,
            transactions=row["transactions"],
            rolled_until=row["last_at"],
        )


def _transfer_totals(db: sqlite3.Connection, *period: float) -> Iterator[Line]:
    for row in db.execute(
        f"SELECT * FROM transfer_days WHERE {_TOTAL_IN_PERIOD} ORDER BY first_at",
        (*period, archive.kept_from(db)),
    ):
        yield Line(
            at=row["first_at"],
            kind=row["kind"],
            wallet=Pubkey(row["wallet"]),
            lamports=change_of(row),
            transactions=None,
            rolled_until=row["last_at"],
        )
