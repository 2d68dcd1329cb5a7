"""The time before a wallet's books began: whether it holds any work, and booking it."""

import asyncio
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import inf

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.chain.errors import ChainError, Unavailable
from cranker.chain.replies import SignatureInfo
from cranker.chain.retries import with_retries
from cranker.chain.rpc.node import Node
from cranker.ledger.history import gaps
from cranker.ledger.history.reader import PAGE_SIGNATURES, Reader, pages
from cranker.model.records import Booking

_LOOKED_AT = 5  # of each account's transactions
_COUNTED_PAGES = 50  # of one account; the rest of the period is taken to be as busy
_LOOK_S = 3.0  # the first turn waits for it
_BOOKING_S = 120.0  # the longest that a running daemon takes to book what has landed


async def look_back(
    node: Node, reader: Reader, wallet: Pubkey, fuses: Mapping[Pubkey, int]
) -> tuple[bool, Booking | None]:
    """Whether a cranker may have worked with these keys, and its latest work if a short look shows.

    A look that cannot rule it out leaves it to the catch-up, since dust can bury the work.
    """
    try:
        async with asyncio.timeout(_LOOK_S):
            lists = await _newest(node, [wallet, *(fuse for fuse in fuses if fuses[fuse])])
            for info in sorted(dict.fromkeys(chain(*lists)), key=lambda info: -info.slot):
                if landed := await node.transaction(info.signature):
                    entry = await reader.entry(info.signature, landed, wallet, fuses)
                    if isinstance(entry, Booking):
                        return True, entry
    except (Unavailable, TimeoutError):
        return True, None
    except ChainError:  # the node keeps no history
        return False, None
    return any(len(infos) == _LOOKED_AT for infos in lists), None


async def _newest(node: Node, accounts: Sequence[Pubkey]) -> list[list[SignatureInfo]]:
    asked = (node.signatures_for(each, limit=_LOOKED_AT) for each in accounts)
    lists = []
    for listed in await asyncio.gather(*asked, return_exceptions=True):
        if isinstance(listed, BaseException):
            raise listed
        lists.append(listed)
    return lists


def begin(db: sqlite3.Connection, wallet: Pubkey, slot: int, *, has_past: bool) -> None:
    db.execute(
        "INSERT OR IGNORE INTO beginnings VALUES (?, ?, ?, ?)", (bytes(wallet), slot, inf, has_past)
    )


def unbooked(db: sqlite3.Connection, wallet: Pubkey) -> tuple[int, float] | None:
    """The last slot and the time before which the books hold nothing. None before any audit."""
    key = {"wallet": bytes(wallet)}
    row = db.execute("SELECT slot, at FROM beginnings WHERE wallet = :wallet", key).fetchone()
    if row is None:  # formats 1 and 2 kept no record of it
        row = db.execute(
            f"""SELECT slot, (SELECT coalesce(min(at) - {_BOOKING_S}, 1e999) FROM (
            SELECT min(signed_at) AS at FROM bookings WHERE wallet = :wallet UNION ALL
            SELECT min(first_at) FROM hours WHERE wallet = :wallet UNION ALL
            SELECT min(first_at) FROM days WHERE wallet = :wallet UNION ALL
            SELECT min(first_at) FROM transfer_days WHERE wallet = :wallet UNION ALL
            SELECT min(found_at) FROM transfers WHERE wallet = :wallet))
            FROM anchors WHERE wallet = :wallet""",
            key,
        ).fetchone()
    return (int(row[0]), row[1]) if row else None


def fetch_since(
    db: sqlite3.Connection, wallet: Pubkey, since: float, now: float, *, asked: bool
) -> None:
    """Open a gap from `since` to where the books begin. If it was `asked` for, the notice ends."""
    if (edge := unbooked(db, wallet)) is None:
        return
    slot, until = edge
    if since < until:
        gaps.add(db, wallet, range(slot + 1), None, now, (since, until))
    db.execute(
        "REPLACE INTO beginnings VALUES (?, ?, ?, ?)",
        (bytes(wallet), slot, min(since, until), not asked),
    )


def mark_whole(db: sqlite3.Connection, wallet: Pubkey) -> None:
    db.execute("UPDATE beginnings SET has_past = 0 WHERE wallet = ?", (bytes(wallet),))


def is_being_fetched(db: sqlite3.Connection, wallet: Pubkey) -> bool:
    """Its last hour of work, which a new folder fetches unasked."""
    query = """SELECT 1 FROM gaps JOIN beginnings USING (wallet)
        WHERE wallet = ? AND has_past AND lamports IS NULL"""
    return db.execute(query, (bytes(wallet),)).fetchone() is not None


def wallets_with_a_past(db: sqlite3.Connection) -> dict[Pubkey, float]:
    """Those that worked before their books began, each with the time from which it is booked."""
    rows = db.execute("SELECT wallet, at FROM beginnings WHERE has_past")
    return {Pubkey(wallet): at for wallet, at in rows}


@dataclass(slots=True)
class Count:
    """What fetching a past would take."""

    transactions: int = 0
    calls: int = 0  # for listing them
    estimated: bool = False

    async def add(
        self,
        node: Node,
        accounts: Sequence[Pubkey],
        since: float,
        edge: tuple[int, float] | None,
        now: float,
    ) -> None:
        """One wallet with its fuses, up to the `edge` that `unbooked` gives."""
        last_slot, until = edge or (inf, inf)
        times: dict[Signature, float] = {}
        counted_from = since

        async def page(account: Pubkey, before: Signature | None) -> list[SignatureInfo]:
            self.calls += 1
            call = partial(node.signatures_for, account, limit=PAGE_SIGNATURES, before=before)
            return await with_retries(call)

        for account in accounts if since < until else ():
            counted = 0
            async for infos in pages(
                partial(page, account), lambda e: (e.block_time or now) < since
            ):
                dated = {e.signature: e.block_time or now for e in infos if e.slot <= last_slot}
                times |= (held := {key: at for key, at in dated.items() if since <= at < until})
                if (counted := counted + bool(held)) == _COUNTED_PAGES:
                    counted_from = max(counted_from, min(held.values()))
                    break
        found = sum(at >= counted_from for at in times.values())
        if counted_from > since:
            end, self.estimated = max(times.values()), True
            found = round(found * (end - since) / max(1, end - counted_from))
        self.transactions += found
