"""Follows each journalled transaction until it is confirmed or can no longer land."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from time import monotonic

from solders.signature import Signature

from cranker.chain.budget import BUDGET_INSTRUCTIONS
from cranker.chain.errors import ChainError
from cranker.chain.node import MAX_SIGNATURES, Node
from cranker.chain.replies import Failure, Status
from cranker.chain.streaks import Streak
from cranker.chain.waking import Alarm
from cranker.model.events import Emit, Landing, Lapsed, StatusesRead
from cranker.model.records import NO_RUN, Order, Signed
from cranker.sending.lookups import Lookup, Lookups

_POLL_S = 0.6
_DORMANT_POLL_S = 3.0
_DORMANT_AFTER_S = 4.0
_REMEMBERED_SIGNATURES = 4_096


@dataclass(slots=True)
class _Pending:
    signed: Signed
    wire: bytes | None  # None if an earlier process sent it
    since: float
    absent_slot: int  # it is known not to have landed by this slot
    landed_slot: int | None = None
    searched: bool = False  # in vain: no node's history reaches back to `absent_slot`


class Follower:
    def __init__(self, node: Node, unsettled: Sequence[Signed], *, emit: Emit) -> None:
        self._node, self._emit = node, emit
        self._lookups = Lookups(node)
        self.streak = Streak("reading transaction statuses")
        self._expiries = Streak("finding which transactions have expired")
        self._pending = {
            s.order.nonce: _Pending(s, None, -inf, s.blockhash_slot) for s in unsettled
        }
        self._recent_signatures: dict[Signature, None] = {}
        self._alarm = Alarm()
        self._round_ended = asyncio.Condition()
        self._rounds_begun = 0
        self._clear = (0, 0)  # a whole round, and the slot up to which it left nothing unbooked
        self._whole_round_at = -inf
        self._awaited = 0
        self._alarm.ring()

    def follow(self, signed: Signed, wire: bytes) -> None:
        if not self._pending:
            self._alarm.ring()
        self._pending[signed.order.nonce] = _Pending(
            signed, wire, monotonic(), signed.blockhash_slot
        )
        self._recent_signatures[signed.signature] = None
        if len(self._recent_signatures) > _REMEMBERED_SIGNATURES:
            del self._recent_signatures[next(iter(self._recent_signatures))]

    def wire(self, nonce: int) -> bytes | None:
        pending = self._pending.get(nonce)
        return pending.wire if pending else None

    def is_ours(self, signature: Signature) -> bool:
        return signature in self._recent_signatures

    def nudge(self) -> None:
        """The heads have been read. Statuses read after them can be judged against them."""
        if self._pending:
            self._alarm.ring()

    @property
    def _resolving(self) -> bool:
        """Whether waiting a few slots would get something booked."""
        dormant_since = monotonic() - _DORMANT_AFTER_S
        return any(p.landed_slot or p.since > dormant_since for p in self._pending.values())

    async def drained(self) -> None:
        """Return once only those are left that show no sign of landing."""
        async with self._round_ended:
            await self._round_ended.wait_for(lambda: not self._resolving)

    async def caught_up(self, slot: int) -> None:
        """Return once all that landed by this confirmed slot has been emitted as confirmed."""
        begun = self._rounds_begun
        self._awaited += 1
        if not self._resolving:
            self._alarm.ring()
        try:
            async with self._round_ended:
                await self._round_ended.wait_for(
                    lambda: not self._pending or (self._clear[0] > begun and self._clear[1] >= slot)
                )
        finally:
            self._awaited -= 1

    async def run(self) -> None:
        while True:
            poll_s = _POLL_S if self._resolving or self._awaited else _DORMANT_POLL_S
            await self._alarm.wait(poll_s if self._pending else None)
            try:
                await self._round()
            except ChainError as error:
                # A call that failed says nothing about any transaction.
                self.streak.failed(error)
            else:
                self.streak.worked()
            async with self._round_ended:
                self._round_ended.notify_all()

    async def _round(self) -> None:
        self._rounds_begun += 1
        now = monotonic()
        pendings = list(self._pending.values())
        overdue = now - self._whole_round_at >= _DORMANT_POLL_S
        if len(pendings) > MAX_SIGNATURES and not (overdue or self._awaited):
            await self._look(pendings[-MAX_SIGNATURES:])
            return
        slots = [await self._look(chunk) for chunk in _chunks(pendings)]
        if slots:
            landed = [p.landed_slot - 1 for p in self._pending.values() if p.landed_slot]
            self._clear = (self._rounds_begun, min(slots + landed))
        if overdue:
            self._whole_round_at = now
            await self._expire(now)

    async def _look(self, pendings: Sequence[_Pending]) -> int:
        """Returns the slot up to which all of these that landed have been reported."""
        recent = await self._lookups.recent(_signatures(pendings))
        self._report(pendings, recent)
        unaccounted = [
            pending
            for pending, status in zip(pendings, recent.statuses, strict=True)
            if status is None and pending.absent_slot + 1 < recent.first_slot
        ]
        if unsearched := [pending for pending in unaccounted if not pending.searched]:
            await self._search(unsearched, recent.slot)
        return recent.slot

    async def _search(self, pendings: Sequence[_Pending], min_slot: int) -> Lookup:
        since_slot = min(pending.absent_slot for pending in pendings) + 1
        deep = await self._lookups.deep(_signatures(pendings), since_slot, min_slot)
        self._report(pendings, deep)
        for pending, status in zip(pendings, deep.statuses, strict=True):
            pending.searched = status is None and pending.absent_slot < deep.slot
        return deep

    def _report(self, pendings: Sequence[_Pending], lookup: Lookup) -> None:
        landings, missing = [], []
        for pending, status in zip(pendings, lookup.statuses, strict=True):
            nonce = pending.signed.order.nonce
            if status is None:
                missing.append(nonce)
                if lookup.slot >= (pending.landed_slot or 0):
                    pending.landed_slot = None
                    if lookup.first_slot <= pending.absent_slot + 1:
                        pending.absent_slot = max(lookup.slot, pending.absent_slot)
                continue
            landings.append(_landing(pending.signed, status))
            pending.landed_slot, pending.searched = status.slot, False
            if status.confirmed:
                del self._pending[nonce]
        self._emit(StatusesRead(lookup.slot, tuple(landings), tuple(missing)))

    async def _expire(self, now: float) -> None:
        dormant = [
            p
            for p in self._pending.values()
            if not p.landed_slot and now - p.since > _DORMANT_AFTER_S
        ]
        if not dormant:
            return
        try:
            position = await self._node.position()
        except ChainError as error:
            self._expiries.failed(error)
            return
        self._expiries.worked()
        past = [p for p in dormant if p.signed.last_valid_height < position.block_height]
        for chunk in _chunks(past):
            # Behind a balancer, only an answer from that same slot or later proves anything.
            deep = await self._search(chunk, position.slot)
            for pending, status in zip(chunk, deep.statuses, strict=True):
                if status is None:
                    del self._pending[pending.signed.order.nonce]
                    self._emit(Lapsed(pending.signed, proved=pending.absent_slot >= position.slot))


def _landing(signed: Signed, status: Status) -> Landing:
    failure = status.failure
    if failure is None:
        return Landing(signed, status.slot, True, None, status.confirmed)
    if _failed_at_transfer(signed.order, failure):
        return Landing(signed, status.slot, False, None, status.confirmed, failed_transfer=True)
    return Landing(signed, status.slot, False, failure.code, status.confirmed)


def _failed_at_transfer(order: Order, failure: Failure) -> bool:
    if not order.transfers:
        return False
    if failure.instruction is None:
        # Rent is checked after the last instruction, so this is how a small shortfall shows.
        return failure.name == "InsufficientFundsForRent"
    own_instructions = 0 if order.run == NO_RUN else max(1, order.turn_count)
    return failure.instruction >= BUDGET_INSTRUCTIONS + own_instructions


def _signatures(pendings: Sequence[_Pending]) -> list[Signature]:
    return [pending.signed.signature for pending in pendings]


def _chunks(pendings: Sequence[_Pending]) -> Iterator[Sequence[_Pending]]:
    for start in range(0, len(pendings), MAX_SIGNATURES):
        yield pendings[start : start + MAX_SIGNATURES]
