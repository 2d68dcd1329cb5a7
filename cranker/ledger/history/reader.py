"""Reads a wallet's history from the node, as entries for the books."""

import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Protocol

from msgspec.structs import replace
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.chain.replies import LandedTransaction, SignatureInfo
from cranker.chain.rpc.node import Node
from cranker.curta import RUN_HEAD_BYTES, DecodeError, decode_run_head
from cranker.ledger.history.classify import UNRECORDED, classify
from cranker.ledger.journal.entries import Transfer
from cranker.ledger.ledger import Ledger
from cranker.ledger.storage.rows import fit
from cranker.model.policy import Policy
from cranker.model.records import NO_RUN, Booking, RunKey

PAGE_SIGNATURES = 1_000
_RUNS_REMEMBERED = 256
_ROWS_SEARCHED = 2_000  # for a closed run; a journal entry may have to wait behind the search


class Terms(Protocol):
    """The settings, as far as they say how history is to be read."""

    @property
    def program_id(self) -> Pubkey: ...

    @property
    def payout(self) -> Pubkey | None: ...

    @property
    def working_balance(self) -> int: ...

    def policy(self) -> Policy: ...


class Reader:
    def __init__(self, ledger: Ledger, node: Node, terms: Callable[[], Terms]) -> None:
        self._ledger, self._node, self.terms = ledger, node, terms
        self._heads: dict[Pubkey, tuple[int, Pubkey] | None] = {}  # opening slot and opener

    async def entry(
        self,
        signature: Signature,
        landed: LandedTransaction,
        wallet: Pubkey,
        fuses: Collection[Pubkey],
    ) -> Booking | Transfer:
        terms, now = self.terms(), self._ledger.clock()
        found = classify(signature, landed, wallet, fuses, terms.program_id, terms.payout, now)
        if isinstance(found, Transfer) or found.signed.order.run == NO_RUN:
            return found
        order, sponsor = found.signed.order, terms.policy().sponsor
        opened_slot, opener = await self._opening(order.run.address, wallet, landed.slot)
        sponsored = order.model in sponsor.models or opener in sponsor.openers
        order = replace(
            order,
            run=RunKey(order.run.address, opened_slot),
            opener=opener,
            sponsored=sponsored and order.turn_count > 0,
        )
        return replace(found, signed=replace(found.signed, order=order))

    async def _opening(self, run: Pubkey, wallet: Pubkey, slot: int) -> tuple[int, Pubkey]:
        """From the run's account; from the books if that is closed, or holds a later run."""
        if run not in self._heads:
            if len(self._heads) >= _RUNS_REMEMBERED:
                del self._heads[next(iter(self._heads))]
            self._heads[run] = await self._read_head(run) or await self._as_booked(
                run, wallet, slot
            )
        known = self._heads[run]
        if known and known[0] > slot:
            known = await self._as_booked(run, wallet, slot)
        return known or (0, UNRECORDED)

    async def _read_head(self, run: Pubkey) -> tuple[int, Pubkey] | None:
        [account] = (await self._node.accounts([run], length=RUN_HEAD_BYTES)).value
        if account is None or account.owner != self.terms().program_id:
            return None
        try:
            head = decode_run_head(account.data)
        except DecodeError:
            return None
        return head.opened_slot, head.opener

    async def _as_booked(self, run: Pubkey, wallet: Pubkey, slot: int) -> tuple[int, Pubkey] | None:
        return await self._ledger.transact(partial(_last_booked, run, wallet, slot))


def _last_booked(
    run: Pubkey, wallet: Pubkey, slot: int, db: sqlite3.Connection
) -> tuple[int, Pubkey] | None:
    row = db.execute(
        f"""SELECT opened_slot, opener FROM (SELECT * FROM bookings WHERE wallet = ? AND slot <= ?
        ORDER BY slot DESC LIMIT {_ROWS_SEARCHED}) WHERE run = ? LIMIT 1""",
        (bytes(wallet), fit(slot), bytes(run)),
    ).fetchone()
    return (int(row[0]), Pubkey(row[1])) if row else None


async def pages(
    list_before: Callable[[Signature | None], Awaitable[Sequence[SignatureInfo]]],
    too_old: Callable[[SignatureInfo], bool],
) -> AsyncIterator[Sequence[SignatureInfo]]:
    """An account's history, newest first, up to the page that holds one that is `too_old`."""
    before = None
    while page := await list_before(before):
        yield page
        if too_old(page[-1]) or page[-1].signature == before:
            return
        before = page[-1].signature
