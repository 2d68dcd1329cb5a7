"""Keeps a change of the wall clock between two starts from ageing losses and back-offs."""

import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cranker.clock import monotonic
from cranker.ledger.journal.entries import fact, set_fact

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True, slots=True)
class Boot:
    """One boot of the machine, during which its monotonic clock is continuous."""

    name: str | None  # None where the system gives none
    began_at: float  # Unix seconds, by the clock of this process


def this_boot(now: float) -> Boot:
    name = None
    with suppress(OSError):
        name = _BOOT_ID.read_text().strip()
    return Boot(name, now - monotonic())


def redate(db: sqlite3.Connection, boot: Boot, now: float) -> None:
    """Move stored times onto this process's clock.

    Within one boot the monotonic clock tells how long the daemon was stopped. Across boots
    nothing can, so that time counts as none.
    """
    if boot.name is not None and fact(db, "boot") == boot.name:
        earlier = fact(db, "boot_began_at")
        shift_s = round(boot.began_at - earlier)
        began_at = earlier + shift_s  # so that roundings never add up
    else:
        (last_alive,) = db.execute(
            """SELECT max(at) FROM (SELECT last_at AS at FROM results
            UNION ALL SELECT checked_at FROM anchors UNION ALL SELECT struck_at FROM backoffs)"""
        ).fetchone()
        shift_s, began_at = round(now - (last_alive or now)), boot.began_at
    set_fact(db, "boot", boot.name)
    set_fact(db, "boot_began_at", began_at)
    if not shift_s:
        return
    shift = {"s": shift_s}
    db.execute("UPDATE results SET last_at = last_at + :s", shift)
    db.execute(
        "UPDATE backoffs SET struck_at = struck_at + :s, until = until + :s WHERE until", shift
    )
    db.execute("UPDATE anchors SET checked_at = min(checked_at, ?)", (now,))
