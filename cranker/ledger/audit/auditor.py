"""Reconciling the balances of a wallet and its fuses with the books."""

import asyncio
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import structlog
from msgspec.structs import replace
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.chain.errors import ChainError
from cranker.chain.replies import Status
from cranker.chain.rpc.node import Node
from cranker.ledger.audit import anchors, gifts, withheld
from cranker.ledger.audit.anchors import Expectation
from cranker.ledger.audit.history_search import HistorySearch
from cranker.ledger.audit.shortfalls import blame, gifts_among, shows_another_signer
from cranker.ledger.history import gaps, past
from cranker.ledger.history.catchup import CatchUp
from cranker.ledger.history.findings import Findings
from cranker.ledger.history.reader import Reader, Terms
from cranker.ledger.journal import withdrawals
from cranker.ledger.journal.entries import Transfer
from cranker.ledger.journal.moves import moves
from cranker.ledger.ledger import Ledger
from cranker.model.constants import HOUR_S
from cranker.model.events import Audited
from cranker.model.records import Booking, Correction

log = structlog.get_logger()

LAG_WAITS_S = (0.5, 1.5)
MAX_REFUSED_CHECKS = 5  # providers word a lasting refusal in many ways, but it repeats
# A process with other books may have ended just before this one began, and leaders hold what
# it sent for a few slots.
LEFTOVER_SLOTS = 32
_CATCH_UP_S = 30.0
_FIRST_WAIT_S = 10.0  # for a catch-up, before the loss limits make do with what it has shown


class Journalled(Protocol):
    """The follower of journalled transactions, as far as an audit needs it."""

    async def caught_up(self, slot: int, *, dormant_too: bool = False) -> None: ...

    def found(self, signature: Signature, status: Status) -> None: ...

    def audited(self, wallet: Pubkey, slot: int) -> None: ...


@dataclass(slots=True)
class _Watch:
    """One wallet's audit state in this process."""

    checking: asyncio.Lock = field(default_factory=asyncio.Lock)
    first_slot: int | None = None
    refused_checks: int = 0
    fell_short: bool = False
    audited: bool = False
    fetches_past: bool = True  # until the ledger says otherwise
    catching_up: bool = False
    revision: int | None = 0  # of the catch-up, as of the engine's limits; None if they are stale


@dataclass(slots=True)
class _Result:
    audited: Audited
    entries: Sequence[Booking | Transfer] = ()
    gap: tuple[range, int] | None = None  # its slots, and the change in the balances
    no_history: bool = False
    has_past: bool | None = None  # set by the first check of a wallet
    undated_gifts: Mapping[Pubkey, int] = field(default_factory=dict)
    known: Collection[Signature] = ()  # that the search has accounted for
    fallen: Collection[Pubkey] = ()  # the accounts that hold less than the books explain


class Auditor:
    def __init__(
        self,
        ledger: Ledger,
        node: Node,
        journalled: Journalled,
        terms: Callable[[], Terms],
        *,
        lag_waits_s: Sequence[float] = LAG_WAITS_S,
    ) -> None:
        self._journalled = journalled
        self.ledger = ledger
        self._node = node
        self._reader = Reader(ledger, node, terms)
        self.catch_up = CatchUp(ledger, node, self._reader)
        self._lag_waits_s = lag_waits_s
        self._watches: defaultdict[Pubkey, _Watch] = defaultdict(_Watch)

    async def check(
        self,
        wallet: Pubkey,
        slot: int,
        balance_lamports: int,
        fuses: Mapping[Pubkey, int] | None = None,
        *,
        read_again: Callable[[], Awaitable[Audited]] | None = None,
    ) -> Audited:
        """Compare balances at one confirmed slot with the books, and explain any difference.

        One reply may be wrong, so balances that differ are replaced by `read_again`.
        After a ChainError, LedgerError or TimeoutError the anchor has not moved: try again later.
        """
        watch = self._watches[wallet]
        audited = Audited(wallet, slot, balance_lamports, fuses=fuses or {})
        async with watch.checking:
            if watch.first_slot is None:
                watch.first_slot = slot
            expected = await self._expect(audited, dormant_too=False)
            if expected and differences(audited, expected):
                audited = await read_again() if read_again else audited
                expected = await self._expect(audited, dormant_too=True)
            if expected and not expected.slots:
                unspent = partial(gifts.unspent, wallet=wallet, slot=audited.slot)
                # It brings no new limits, so it cannot end a wait for them.
                waits = watch.catching_up or await self._is_catching_up(wallet, watch)
                return replace(
                    audited, gifts=await self.ledger.transact(unspent), catching_up=waits
                )
            try:
                if expected is None:
                    result = await self._look_back(audited)
                elif watch.fell_short or differences(audited, expected) or self._paid_out(expected):
                    result = await self._explain(audited, expected, watch)
                else:
                    result = _Result(audited)
            except ChainError:
                watch.refused_checks += 1
                raise
            self._journalled.audited(wallet, audited.slot)
            audited, spent = await self.ledger.transact(partial(self._record, result, expected))
            watch.refused_checks = 0
            if spent or audited.adopted:
                watch.revision = None
            if result.gap or result.has_past:
                self.catch_up.gap_opened()
            if result.has_past:
                await self.catch_up.done(_FIRST_WAIT_S)
            elif result.gap and not watch.audited:
                await self.catch_up.sifted(_FIRST_WAIT_S)
            watch.audited = True
            return await self._with_history(audited, watch)

    def _record(
        self, result: _Result, expected: Expectation | None, db: sqlite3.Connection
    ) -> tuple[Audited, bool]:
        """Also returns whether gifts have paid any fees."""
        audited, now, findings = result.audited, self.ledger.clock(), Findings()
        if expected and audited.unexplained_lamports:  # a hidden status may have shown meanwhile
            accounted = expected.signatures.union(result.known)
            booked = anchors.landed(db, audited.wallet, expected.slots)
            late = sum(moves(b).total() for b in booked if b.signed.signature not in accounted)
            audited = replace(audited, unexplained_lamports=audited.unexplained_lamports - late)
        for entry in result.entries:
            findings.book(db, audited.wallet, entry, self._reader.terms().payout, now)
        anchors.record(db, audited, now, no_history=result.no_history)
        if result.gap:
            gaps.add(db, audited.wallet, *result.gap, now)
        if result.has_past is not None:
            past.begin(db, audited.wallet, audited.slot, has_past=result.has_past)
        if result.has_past:  # a daemon that a limit has stopped did its last work long ago
            worked_at = audited.past_work.booked_at if audited.past_work else now
            past.fetch_since(db, audited.wallet, worked_at - HOUR_S, now, asked=False)
        unpaid = Counter[Signature]()
        if expected:
            unpaid = withheld.count(db, audited, expected.slots, result.fallen, now)
            gifts.add_undated(db, audited.wallet, result.undated_gifts, expected)
        spent = gifts.spend(db, audited.wallet, now, unpaid)
        audited = replace(audited, gifts=gifts.unspent(db, audited.wallet, audited.slot))
        return findings.added_to(audited), spent

    async def _with_history(self, audited: Audited, watch: _Watch) -> Audited:
        """Add what the catch-up has found, and the loss limits if history has changed them."""
        watch.catching_up = await self._is_catching_up(audited.wallet, watch)
        audited = replace(audited, catching_up=watch.catching_up)
        revision, now = self.catch_up.revision, self.ledger.clock()
        if revision != watch.revision:
            limits = await self.ledger.transact(partial(anchors.limits, slot=audited.slot, now=now))
            audited, watch.revision = replace(audited, limits=limits), revision
        for findings in self.catch_up.take_findings(audited.wallet):
            audited = findings.added_to(audited)
        return audited

    async def _is_catching_up(self, wallet: Pubkey, watch: _Watch) -> bool:
        if watch.fetches_past:
            fetches = partial(past.is_being_fetched, wallet=wallet)
            watch.fetches_past = await self.ledger.transact(fetches)
        return watch.fetches_past and self.catch_up.may_hide_a_loss(wallet)

    async def _look_back(self, seen: Audited) -> _Result:
        """At a wallet's first check: may a cranker have worked with these keys before?"""
        has_past, work = await past.look_back(self._node, self._reader, seen.wallet, seen.fuses)
        if has_past:
            meaning = "its latest work is being booked; `cranker rebuild --since DATE` books more"
            log.info("wallet_has_past", wallet=seen.wallet, meaning=meaning)
        return _Result(replace(seen, past_work=work), has_past=has_past)

    async def _expect(self, seen: Audited, *, dormant_too: bool) -> Expectation | None:
        async with asyncio.timeout(_CATCH_UP_S):
            await self._journalled.caught_up(seen.slot, dormant_too=dormant_too)
        return await self.ledger.transact(lambda db: anchors.expect(db, seen.wallet, seen.slot))

    def _paid_out(self, expected: Expectation) -> bool:
        """From this balance, a deposit and another daemon's payout of it cancel out exactly."""
        terms = self._reader.terms()
        return terms.payout is not None and expected.anchor_lamports == terms.working_balance

    async def _explain(self, seen: Audited, expected: Expectation, watch: _Watch) -> _Result:
        patient = watch.refused_checks < MAX_REFUSED_CHECKS
        off = differences(seen, expected)
        found = self._journalled.found
        search = HistorySearch(
            self.ledger, self._node, self._reader, seen, expected, off, patient=patient, found=found
        )
        await search.run(self._lag_waits_s, may_cancel_out=self._paid_out(expected))
        left = search.differences
        shown: list[tuple[Booking | None, Booking]] = []
        if not search.others_work:  # else a fall may be the other daemon's payout
            shown = await self.ledger.transact(
                lambda db: withdrawals.shown_by_balances(
                    db, seen.wallet, seen.slot, left, self.ledger.clock()
                )
            )
        for before, landed in shown:
            if any(known.before == before for known in search.corrections):
                continue
            left.subtract(moves(landed))
            if before:
                search.corrections.append(Correction(before, landed))
            else:
                found(landed.signed.signature, Status(seen.slot, None, confirmed=True))

        ours_from = (watch.first_slot or 0) + LEFTOVER_SLOTS
        audited = replace(
            seen,
            corrections=tuple(search.corrections),
            fuses_shared=search.other_fuse_slot > ours_from,
            other_payer=search.other_payer,
        )
        # A stranger's dust must neither cost calls without end nor hide a shortfall of ours.
        if any(left.values()) and (search.others_work or (search.unfinished and not watch.audited)):
            return _Result(audited, search.entries, gap=(expected.slots, left.total()))

        exposure = await self.ledger.transact(
            lambda db: anchors.exposure(db, seen.wallet, expected.slots, self.ledger.clock())
        )
        given = gifts_among(left, exposure)
        # Strangers' transactions can only give, so a rise among those unread is their dust.
        if search.flooded and search.unfinished and (dust := +left):
            search.entries.append(
                Transfer(None, seen.slot, dust.total(), None, self.ledger.clock())
            )
            left.subtract(dust)

        blamed = blame(left, exposure, fell_before=watch.fell_short)
        if exposure.wallet_paid:
            watch.fell_short = left.total() < 0

        idle_fuse_fell = shows_another_signer(left, exposure)
        # Work that a restored ledger lacks. As in a gap, no more than the limit can be its loss.
        unjournalled = search.ran_out and idle_fuse_fell and not watch.audited
        most_lamports = self._reader.terms().policy().max_loss_lamports if unjournalled else 0
        lost_lamports = blamed.withdrawn_lamports if -left.total() <= most_lamports else 0
        audited = replace(
            audited,
            unexplained_lamports=left.total(),
            unpaid_lamports=blamed.unpaid_lamports,
            short_lamports=blamed.short_lamports + lost_lamports,
            withdrawn_lamports=blamed.withdrawn_lamports,
            fuses_shared=audited.fuses_shared
            or (expected.slots.start > ours_from and idle_fuse_fell),
            other_payer=audited.other_payer or idle_fuse_fell,
        )
        return _Result(
            audited,
            search.entries,
            no_history=search.ran_out,
            undated_gifts=given,
            known=search.fetched.union(landed.signed.signature for _, landed in shown),
            fallen=-left,
        )


def differences(seen: Audited, expected: Expectation) -> Counter[Pubkey]:
    """What each account holds beyond the books. Those that agree are left out."""
    held = {seen.wallet: seen.balance_lamports, **seen.fuses}
    beyond = {account: held[account] - expected.balances[account] for account in held}
    return Counter({account: lamports for account, lamports in beyond.items() if lamports})
