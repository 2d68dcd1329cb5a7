"""Fills the gaps in the books from the node's history, in the background."""

import asyncio
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import ceil, inf
from typing import TypeVar

import structlog
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.chain.errors import ChainError, Unavailable
from cranker.chain.replies import SignatureInfo
from cranker.chain.retries import pause_s, with_retries
from cranker.chain.rpc.node import Node
from cranker.chain.streaks import Streak
from cranker.chain.wakeup import Wakeup
from cranker.clock import monotonic
from cranker.ledger.history import closing, gaps, past
from cranker.ledger.history.findings import Findings
from cranker.ledger.history.gaps import Gap
from cranker.ledger.history.reader import PAGE_SIGNATURES, Reader, pages
from cranker.ledger.journal.entries import Transfer
from cranker.ledger.ledger import Ledger, LedgerError
from cranker.model.records import Booking
from cranker.model.status import HistoryStatus

log = structlog.get_logger()

T = TypeVar("T")

USUAL_RATE = 40.0  # calls a second, where the plan's rate is not known
_PLAN_SHARE = 0.5
_LIST_INTERVAL_S = 10.0  # a list takes a call for each fuse, however little is new
_REPORT_INTERVAL_S = 5.0
_MOST_A_BATCH = 100
_ENQUEUED_A_WRITE = 250  # a journal entry may have to wait behind one write
_ATTEMPTS = 4
_SILENT_S, _MOST_HOLD_S = 10.0, 300.0  # neither a node nor dust may keep a new folder from starting


def calls_a_second(node: Node) -> float:
    known = [each.request_rate for each in node.endpoints if each.request_rate]
    return _PLAN_SHARE * min(known) if known else USUAL_RATE


class CatchUp:
    def __init__(self, ledger: Ledger, node: Node, reader: Reader) -> None:
        self._ledger, self._node, self._reader = ledger, node, reader
        self.status = HistoryStatus()
        self.revision = 0  # rises whenever the loss limits must be worked out anew
        self._findings: defaultdict[Pubkey, list[Findings]] = defaultdict(list)
        self._streak = Streak("catching up from history")
        self._wakeup, self._sifted, self._done = Wakeup(), asyncio.Event(), asyncio.Event()
        self._fuses: Mapping[Pubkey, Sequence[Pubkey]] = {}
        self._listed_at: dict[Pubkey, float] = {}
        self._began_at = self._called_at = self._answered_at = -inf
        self._found_lamports = Counter[Pubkey]()  # the profit in what has been fetched

    def gap_opened(self) -> None:
        self.revision += 1
        self._began_at = self._answered_at = monotonic()
        self._sifted.clear()
        self._done.clear()
        self._wakeup.notify()

    async def fetch_past(self, wallets: Iterable[Pubkey], since: float) -> None:
        for wallet in wallets:
            now = self._ledger.clock()
            await self._ledger.transact(
                partial(past.fetch_since, wallet=wallet, since=since, now=now, asked=True)
            )
        self.status = await self._ledger.transact(
            partial(_status, self.status.fetched_transactions)
        )
        self.gap_opened()

    async def sifted(self, within_s: float) -> None:
        """Wait until what is left in the gaps is profit or loss, and no deposit or withdrawal."""
        if self._fuses:  # else it is not running
            await _is_set(self._sifted, within_s)

    async def done(self, within_s: float) -> bool:
        return await _is_set(self._done, within_s)

    def may_hide_a_loss(self, wallet: Pubkey) -> bool:
        """Of a past that is being fetched, newest first: whether it shows no profit so far."""
        now = monotonic()
        hopeful = now - self._answered_at < _SILENT_S and now - self._began_at < _MOST_HOLD_S
        return hopeful and self._found_lamports[wallet] <= 0

    def take_findings(self, wallet: Pubkey) -> list[Findings]:
        return self._findings.pop(wallet, [])

    async def run(
        self,
        fuses: Mapping[Pubkey, Sequence[Pubkey]],
        audit_soon: Callable[[], None],
        may_call: Callable[[], bool] = lambda: True,
    ) -> None:
        self._fuses = fuses
        self._began_at = self._answered_at = monotonic()
        failures, reported, reported_at = 0, self.revision, -inf
        while True:
            try:
                busy = may_call() and await self._step()
                await self._close()
            except (ChainError, LedgerError) as error:
                if isinstance(error, ChainError):
                    self._streak.failed(error)
                failures += 1
                await asyncio.sleep(pause_s(failures))
                continue
            self._streak.worked()
            failures = 0
            if reported != self.revision and monotonic() - reported_at >= _REPORT_INTERVAL_S:
                reported, reported_at = self.revision, monotonic()
                audit_soon()
            if not busy:
                waiting = self.status.catching_up or reported != self.revision
                await self._wakeup.wait(1.0 if waiting else None)

    async def _step(self) -> bool:
        """False if there is nothing to fetch just now."""
        by_wallet = defaultdict(list)
        for gap in await self._ledger.transact(partial(gaps.select, where="NOT listed")):
            by_wallet[gap.wallet].append(gap)
        for wallet, unlisted in by_wallet.items():
            if monotonic() - self._listed_at.get(wallet, -inf) >= _LIST_INTERVAL_S:
                await self._list(wallet, unlisted)
                self._listed_at[wallet] = monotonic()
        size = min(_MOST_A_BATCH, ceil(calls_a_second(self._node)))
        if batch := await self._ledger.transact(partial(gaps.next_batch, size=size)):
            await self._fetch(batch)
        return bool(batch)

    async def _list(self, wallet: Pubkey, unlisted: Sequence[Gap]) -> None:
        def too_old(info: SignatureInfo) -> bool:
            return all(gap.follows(info) for gap in unlisted)

        self.status = await self._ledger.transact(
            partial(_status, self.status.fetched_transactions)
        )
        oldest = None
        for account in (*self._fuses.get(wallet, ()), wallet):
            oldest = None
            async for page in pages(partial(self._page, account), too_old):
                oldest = page[-1]
                for gap in unlisted:
                    held = [info for info in page if gap.holds(info)]
                    for at in range(0, len(held), _ENQUEUED_A_WRITE):
                        part, fused = held[at : at + _ENQUEUED_A_WRITE], account != wallet
                        work = partial(gaps.enqueue, gap=gap, infos=part, fused=fused)
                        await self._ledger.transact(work)
        for gap in unlisted:
            ran_out = oldest is None or not gap.follows(oldest)
            await self._ledger.transact(partial(gaps.mark_listed, gap=gap, ran_out=ran_out))

    async def _page(self, account: Pubkey, before: Signature | None) -> list[SignatureInfo]:
        call = partial(self._node.signatures_for, account, limit=PAGE_SIGNATURES, before=before)
        return await self._ask(call) or []

    async def _fetch(self, batch: Sequence[tuple[Gap, int, Signature]]) -> None:
        asked = (self._ask(partial(self._node.transaction, key)) for _, _, key in batch)
        answers = await asyncio.gather(*asked, return_exceptions=True)
        entries: list[tuple[Gap, int, Signature, Booking | Transfer | None]] = []
        for (gap, slot, key), landed in zip(batch, answers, strict=True):
            if not isinstance(landed, BaseException):
                fuses = self._fuses.get(gap.wallet, ())
                entry = await self._reader.entry(key, landed, gap.wallet, fuses) if landed else None
                entries.append((gap, slot, key, entry))
        # Each goes before those that are booked, and within a slot a win counts as the earlier.
        entries.sort(
            key=lambda e: (-e[1], e[3].profit_lamports if isinstance(e[3], Booking) else 0)
        )
        payout, now = self._reader.terms().payout, self._ledger.clock()

        def book(db: sqlite3.Connection) -> Mapping[Pubkey, Findings]:
            found: defaultdict[Pubkey, Findings] = defaultdict(Findings)
            for gap, slot, key, entry in entries:
                warn_at = None if gap.lamports is None else now
                change = entry and found[gap.wallet].book(db, gap.wallet, entry, payout, warn_at)
                gaps.take(db, gap, slot, key, change or 0)
            for gap in {gap for gap, *_ in entries}:
                gaps.note_progress(db, gap)
            return found

        for wallet, findings in (await self._ledger.transact(book)).items():
            self._note(wallet, findings)
        fetched = self.status.fetched_transactions + len(entries)
        self.status = replace(self.status, fetched_transactions=fetched)
        if error := next((each for each in answers if isinstance(each, BaseException)), None):
            raise error

    async def _close(self) -> None:
        limit = self._reader.terms().policy().max_loss_lamports
        fetched = self.status.fetched_transactions

        def close(db: sqlite3.Connection) -> tuple[list[Gap], int, bool, HistoryStatus]:
            short, skipped = closing.close_finished(db, limit), closing.close_surplus(db, limit)
            unsifted = db.execute("SELECT 1 FROM gaps WHERE NOT sifted AND lamports NOT NULL")
            return short, skipped, unsifted.fetchone() is None, _status(fetched, db)

        revision, before = self.revision, self.status
        short, skipped, sifted, self.status = await self._ledger.transact(close)
        if sifted and revision == self.revision:
            self._sifted.set()
            if not self.status.catching_up:
                self._done.set()
        self.revision += bool(skipped) or self.status != before
        for gap in short:
            if gap.ran_out:
                meaning = "the node's history does not reach back far enough; one row says so"
                log.warning(
                    "history_ran_out", wallet=gap.wallet, lamports=gap.lamports, meaning=meaning
                )
            else:
                self._note(gap.wallet, Findings(unexplained_lamports=gap.lamports or 0))

    def _note(self, wallet: Pubkey, findings: Findings) -> None:
        self.revision += 1
        self._found_lamports[wallet] += sum(each.profit_lamports for each in findings.adopted)
        if wallet in self._fuses:  # no audit would collect another's
            self._findings[wallet].append(findings)

    async def _ask(self, call: Callable[[], Awaitable[T]]) -> T | None:
        """At our share of the plan's rate. None if the node answers, and keeps refusing."""

        async def paced() -> T:
            self._called_at = max(monotonic(), self._called_at + 1 / calls_a_second(self._node))
            await asyncio.sleep(self._called_at - monotonic())
            answer = await call()
            self._answered_at = monotonic()
            return answer

        try:
            return await with_retries(paced, attempts=_ATTEMPTS)
        except Unavailable:
            raise
        except ChainError:
            return None


async def _is_set(event: asyncio.Event, within_s: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(within_s):
            await event.wait()
    return event.is_set()


def _status(fetched: int, db: sqlite3.Connection) -> HistoryStatus:
    count, waiting = db.execute("SELECT count(*), total(waiting) FROM gaps").fetchone()
    booked_from = past.wallets_with_a_past(db).values()
    since = int(max(booked_from)) if booked_from else None
    return HistoryStatus(count > 0, int(waiting), fetched if count else 0, since)
