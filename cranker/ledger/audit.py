"""Reconciling a wallet's balance with the books."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.chain.errors import ChainError, RpcError, Unavailable
from cranker.chain.node import Node
from cranker.chain.replies import LandedTransaction, SignatureInfo
from cranker.curta import ProgramError
from cranker.ledger import anchors
from cranker.ledger.anchors import Expectation, Transfer
from cranker.ledger.ledger import Ledger
from cranker.model.events import Audited
from cranker.model.records import Booking, Correction, Outcome

T = TypeVar("T")

MAX_CALLS = 100  # for one check, corrections apart: anyone can fill a wallet's history with dust
MAX_PAGES = 20  # for one walk through history, so that calls are left for fetching
PAGE_SIGNATURES = 1_000
LOOKUP_SIGNATURES = 250  # a journal entry may have to wait behind one lookup
LAG_WAITS_S = (0.5, 1.5)
NO_HISTORY_CODES = frozenset({-32011, -32601})  # the node keeps none; the method is disabled
MAX_REFUSED_CHECKS = 5  # providers word a lasting refusal in many ways, but it repeats

_PAID_FAILURES = frozenset({Outcome.LOST, Outcome.EARLY, Outcome.DUPLICATE, Outcome.FAILED})


class Auditor:
    def __init__(
        self, ledger: Ledger, node: Node, *, lag_waits_s: Sequence[float] = LAG_WAITS_S
    ) -> None:
        self._ledger = ledger
        self._node = node
        self._lag_waits_s = lag_waits_s
        self._checking: defaultdict[Pubkey, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._refused: Counter[Pubkey] = Counter()

    async def check(self, wallet: Pubkey, slot: int, balance_lamports: int) -> Audited:
        """Compare a balance at a confirmed slot with the books, and explain any difference.

        Every transaction of ours that landed by that slot must have been passed to
        `Ledger.book`. After a ChainError or LedgerError nothing has changed: check again later.
        """
        ledger = self._ledger
        audited = Audited(wallet, slot, balance_lamports)
        transfers: list[Transfer] = []
        async with self._checking[wallet]:
            expected = await ledger.transact(lambda db: anchors.expect(db, wallet, slot))
            if expected and slot <= expected.anchor_slot:
                return audited
            if expected and balance_lamports != expected.balance_lamports:
                patient = self._refused[wallet] < MAX_REFUSED_CHECKS
                inquiry = _Inquiry(ledger, self._node, audited, expected, patient)
                try:
                    audited = await inquiry.explain(self._lag_waits_s)
                except ChainError:
                    self._refused[wallet] += 1
                    raise
                transfers = inquiry.transfers
            await ledger.transact(lambda db: anchors.record(db, audited, transfers, ledger.clock()))
            del self._refused[wallet]
        return audited


def as_landed(booking: Booking, landed: LandedTransaction) -> Booking:
    """A booking as the chain has it. Its profit is exactly the wallet's change in balance."""
    order = booking.signed.order
    change = landed.balance_changes.get(order.wallet, 0)
    tip = 0 if landed.failure else order.tip_lamports
    reward = max(0, change + landed.fee_lamports + tip)
    if landed.failure is None:
        outcome = Outcome.WON if reward or not order.turn_count else Outcome.FAILED
    elif booking.outcome in _PAID_FAILURES:
        outcome = booking.outcome
    elif landed.failure.code == ProgramError.STALE_TURN:
        outcome = Outcome.LOST
    else:
        outcome = Outcome.FAILED
    return replace(
        booking,
        outcome=outcome,
        slot=landed.slot,
        fee_lamports=reward - tip - change,  # with anything else that the transaction took
        tip_lamports=tip,
        reward_lamports=reward,
    )


def looks_unpaid(shortfall_lamports: int, wins: Sequence[tuple[int, int]]) -> bool:
    """With no history to ask, a shortfall of whole rewards is taken for missing rewards."""
    total = sum(reward for reward, _ in wins)
    return 0 < shortfall_lamports <= total and (
        shortfall_lamports == total
        or any(shortfall_lamports % max(1, reward // turns) == 0 for reward, turns in wins)
    )


class _Inquiry:
    """One search of a wallet's history for the cause of a difference. It writes nothing."""

    def __init__(
        self, ledger: Ledger, node: Node, seen: Audited, expected: Expectation, patient: bool
    ) -> None:
        self.transfers: list[Transfer] = []
        self._ledger = ledger
        self._node = node
        self._seen = seen
        self._patient = patient  # whether a refusal may pass by the next check
        self._slots = range(expected.anchor_slot + 1, seen.slot + 1)
        self._difference = seen.balance_lamports - expected.balance_lamports
        self._calls_left = MAX_CALLS
        self._listed: set[Signature] = set()
        self._unfetched: dict[Signature, SignatureInfo] = {}
        self._ours: dict[Signature, Booking | None] = {}
        self._corrections: list[Correction] = []

    async def explain(self, lag_waits_s: Sequence[float]) -> Audited:
        # History may lag the balance, and looking again is cheaper than fetching all of ours.
        for wait_s in (0.0, *lag_waits_s):
            if not self._difference or not self._calls_left:
                break
            await asyncio.sleep(wait_s)
            await self._list_history()
            for info in self._surprises():
                await self._fetch(info)
        for info in list(self._unfetched.values()):
            if not self._difference:
                break
            await self._fetch(info)
        return replace(
            self._seen,
            corrections=tuple(self._corrections),
            transferred_lamports=sum(transfer.lamports for transfer in self.transfers),
            unexplained_lamports=self._difference,
            unpaid_lamports=await self._unpaid_lamports(),
        )

    async def _unpaid_lamports(self) -> int:
        if self._difference >= 0:
            return 0
        wins = await self._ledger.transact(
            partial(anchors.wins, wallet=self._seen.wallet, slots=self._slots)
        )
        return -self._difference if looks_unpaid(-self._difference, wins) else 0

    async def _list_history(self) -> None:
        """Page back to the anchor, or to what an earlier walk has listed."""
        before = None
        for _ in range(MAX_PAGES):
            page = await self._ask(
                partial(
                    self._node.signatures_for,
                    self._seen.wallet,
                    limit=PAGE_SIGNATURES,
                    before=before,
                )
            )
            if not page:
                return
            fresh = [info for info in page if info.signature not in self._listed]
            self._listed.update(info.signature for info in fresh)
            await self._note([info for info in fresh if info.slot in self._slots])
            if len(fresh) < PAGE_SIGNATURES or page[-1].slot < self._slots.start:
                return
            before = page[-1].signature

    async def _note(self, infos: Sequence[SignatureInfo]) -> None:
        self._unfetched.update((info.signature, info) for info in infos)
        for start in range(0, len(infos), LOOKUP_SIGNATURES):
            signatures = [info.signature for info in infos[start : start + LOOKUP_SIGNATURES]]
            self._ours |= await self._ledger.transact(
                partial(anchors.look_up, signatures=signatures)
            )

    def _surprises(self) -> Iterable[SignatureInfo]:
        """What the books lack or contradict: ours first, then others' that may have paid us."""
        found = []
        for info in self._unfetched.values():
            booking = self._ours.get(info.signature)
            if (
                booking is None
                or booking.slot != info.slot
                or (info.failed and booking.outcome is Outcome.WON)
            ):
                found.append(info)
        return sorted(found, key=lambda info: (info.signature not in self._ours, info.failed))

    async def _fetch(self, info: SignatureInfo) -> None:
        landed = await self._ask(partial(self._node.transaction, info.signature))
        if landed is None:
            return
        del self._unfetched[info.signature]
        change = landed.balance_changes.get(self._seen.wallet, 0)
        booking = self._ours.get(info.signature)
        if booking is not None and booking.signed.order.wallet == self._seen.wallet:
            after = as_landed(booking, landed)
            if after != booking:
                self._corrections.append(Correction(booking, after))
                # The loss limits need every one, and no stranger can add to their number.
                self._calls_left += 1
            if booking.slot is not None and booking.slot in self._slots:
                change -= booking.profit_lamports
        elif change and info.signature not in self._ours:
            self.transfers.append(Transfer(info.signature, landed.slot, change))
        # One that is only journalled explains its share now, and is booked in its own time.
        self._difference -= change

    async def _ask(self, call: Callable[[], Awaitable[T]]) -> T | None:
        """The node's answer, or None if the calls are spent or it will never give one."""
        if not self._calls_left:
            return None
        self._calls_left -= 1
        try:
            return await call()
        except ChainError as error:
            if isinstance(error, RpcError) and error.code in NO_HISTORY_CODES:
                self._calls_left = 0
            elif self._patient:
                raise
            elif isinstance(error, Unavailable):
                self._calls_left = 0  # each further call could take its whole deadline
            return None
