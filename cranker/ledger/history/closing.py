"""Ends gaps, and books what is left in them. Runs inside the writer's transaction."""

import sqlite3

from cranker.ledger.audit import anchors, gifts
from cranker.ledger.history import gaps, past
from cranker.ledger.history.classify import UNRECORDED
from cranker.ledger.history.gaps import Gap
from cranker.ledger.journal import entries, losses
from cranker.ledger.retention import rollup

MOST_GAPS = 250  # a standby opens one a minute, so this is some hours of backlog


def close_finished(db: sqlite3.Connection, max_loss_lamports: int) -> list[Gap]:
    """Returns those that ended with something that history does not account for."""
    short = []
    for gap in gaps.select(db, "listed AND NOT waiting"):
        # History may lag the balances. A second list is safe while no signature has left the rows.
        whole = int(entries.fact(db, rollup.ROLLED_SLOT) or -1) < gap.first_slot
        if gap.lamports and gap.listings == 1 and whole:
            gaps.list_again(db, gap)
            continue
        gaps.remove(db, gap)
        gifts.spend(db, gap.wallet, gap.opened_at)  # before the gap's losses can be merged
        cut_short = gap.lamports is None and gap.ran_out
        if gap.lamports or (cut_short and anchors.opening_lamports(db, gap.wallet)):
            _book_unexplained(db, gap, max_loss_lamports)
            short.append(gap)
        elif cut_short:  # the books now begin with an empty wallet
            past.mark_whole(db, gap.wallet)
    return short


def close_surplus(db: sqlite3.Connection, max_loss_lamports: int) -> int:
    """The backlog is bounded: the oldest gaps are booked by their balances. Returns how many."""
    live = "lamports NOT NULL"
    beyond = f"SELECT id FROM gaps WHERE {live} ORDER BY id DESC LIMIT 1 OFFSET {MOST_GAPS}"
    surplus = gaps.select(db, f"{live} AND id <= ({beyond})")
    for gap in surplus:
        gaps.remove(db, gap)
        if gap.sifted:
            lamports, at = gap.lamports or 0, gap.opened_at
            rollup.add_total(db, gap.wallet, UNRECORDED, at, gap.waiting, lamports)
            losses.count(db, False, gap.first_slot, at, lamports)
        else:
            _book_unexplained(db, gap, max_loss_lamports)
    return len(surplus)


def _book_unexplained(db: sqlite3.Connection, gap: Gap, max_loss_lamports: int) -> None:
    lamports = gap.lamports or 0
    # The missing part comes before all that was found.
    (found_from,) = db.execute(
        "SELECT min(booked_at) - 1 FROM bookings WHERE wallet = ? AND slot BETWEEN ? AND ?",
        (bytes(gap.wallet), gap.first_slot, gap.last_slot),
    ).fetchone()
    at = gap.since if gap.lamports is None else min(found_from or gap.opened_at, gap.opened_at)
    entries.add_unexplained(db, gap.wallet, lamports, gap.first_slot, at, no_history=gap.ran_out)
    if 0 < -lamports <= max_loss_lamports:  # no daemon with this limit can have lost more
        losses.count(db, False, gap.first_slot, at, lamports)
