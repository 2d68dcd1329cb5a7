"""Follows each journalled transaction until it is confirmed or can no longer land."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

import structlog
from msgspec.structs import replace
from solders.signature import Signature

from cranker.chain.budget import BUDGET_INSTRUCTIONS
from cranker.chain.errors import ChainError
from cranker.chain.node import MAX_SIGNATURES, Node
from cranker.chain.replies import Failure, Status
from cranker.chain.streaks import Streak
from cranker.chain.waking import Alarm
from cranker.clock import monotonic
from cranker.curta import error_name
from cranker.model.events import Emit, Landing, Lapsed, StatusesRead
from cranker.model.records import NO_RUN, Order, Signed
from cranker.sending.lookups import Lookup, Lookups

log = structlog.get_logger()

_POLL_S = 0.6
_POSITION_POLL_S = 3.0
_DORMANT_AFTER_S = 4.0  # a send reaches two leaders, who have both had their turn by then
_DORMANT_LOOK_SLOTS = 64  # well within a node's status cache, so that no slot goes unseen
_BURIED_SLOTS = 8  # under this many confirmed slots, a block is confirmed whatever its status says
_REMEMBERED_SIGNATURES = 4_096


@dataclass(slots=True)
class _Pending:
    signed: Signed
    wire: bytes | None  # None if an earlier process sent it
    signed_at: float
    sent_at: float
    absent_slot: int  # it is known not to have landed by this slot
    looked_slot: int = 0
    landed_slot: int | None = None
    dormant: bool = False  # still missing long after its last send
    searched: bool = False  # in vain: no node's history reaches back to `absent_slot`


class Follower:
    """Polls the statuses of unsettled transactions.

    A blown fuse leaves dozens of transactions that never run, so dormant ones are asked
    about only now and then, at expiry, and when a balance differs from the books.
    """

    def __init__(self, node: Node, unsettled: Sequence[Signed], *, emit: Emit) -> None:
        self._node, self._emit = node, emit
        self._lookups = Lookups(node)
        self.streak = Streak("reading transaction statuses")
        self._positions = Streak("finding which transactions have expired")
        self._pending = {
            s.order.nonce: _Pending(s, None, -inf, -inf, s.blockhash_slot) for s in unsettled
        }
        self._recent_signatures: dict[Signature, None] = {}
        self._alarm = Alarm()
        self._round_ended = asyncio.Condition()
        self._confirmed_slot = 0
        self._position_read_at = -inf
        self._warned_unconfirmed = False
        self._alarm.ring()

    def follow(self, signed: Signed, wire: bytes) -> None:
        if not self._resolving:
            self._alarm.ring()
        now = monotonic()
        self._pending[signed.order.nonce] = _Pending(signed, wire, now, now, signed.blockhash_slot)
        self._recent_signatures[signed.signature] = None
        if len(self._recent_signatures) > _REMEMBERED_SIGNATURES:
            del self._recent_signatures[next(iter(self._recent_signatures))]

    def wire(self, nonce: int) -> bytes | None:
        """The bytes to send now. A dormant transaction is followed closely again."""
        pending = self._pending.get(nonce)
        if pending is None:
            return None
        pending.sent_at, pending.dormant = monotonic(), False
        return pending.wire

    def is_ours(self, signature: Signature) -> bool:
        return signature in self._recent_signatures

    def nudge(self) -> None:
        """The heads have been read. Statuses read after them can be judged against them."""
        if self._resolving:
            self._alarm.ring()

    def found(self, signature: Signature, status: Status) -> None:
        """History holds this transaction, whatever the node says of its status."""
        for pending in self._pending.values():
            if pending.signed.signature == signature:
                del self._pending[pending.signed.order.nonce]
                self._emit(StatusesRead(status.slot, (_landing(pending.signed, status),), ()))
                return

    @property
    def _resolving(self) -> bool:
        """Whether waiting a few slots would get something booked."""
        return not all(pending.dormant for pending in self._pending.values())

    async def drained(self) -> None:
        """Return once only those are left that show no sign of landing."""
        async with self._round_ended:
            await self._round_ended.wait_for(lambda: not self._resolving)

    async def caught_up(self, slot: int, *, dormant_too: bool = False) -> None:
        """Return once all that landed by this confirmed slot has been emitted as confirmed.

        Dormant transactions are taken not to have landed, unless `dormant_too`.
        """
        awaited = [p for p in self._pending.values() if dormant_too or not p.dormant]

        def in_doubt(pending: _Pending) -> bool:
            if pending.signed.order.nonce not in self._pending:
                return False
            if pending.landed_slot is not None:
                return pending.landed_slot <= slot
            return pending.looked_slot < slot

        async with self._round_ended:
            if not self._resolving and any(map(in_doubt, awaited)):
                self._alarm.ring()
            while awaited := list(filter(in_doubt, awaited)):
                for pending in awaited:
                    pending.dormant = False
                await self._round_ended.wait()

    async def run(self) -> None:
        while True:
            poll_s = _POLL_S if self._resolving else _POSITION_POLL_S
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
            await asyncio.sleep(0)  # a waiter may wake dormant ones, which shortens the wait

    async def _round(self) -> None:
        for chunk in _chunks([p for p in self._pending.values() if not p.dormant]):
            await self._look(chunk)
        now = monotonic()
        old = any(now - p.signed_at > _DORMANT_AFTER_S for p in self._pending.values())
        if old and now - self._position_read_at >= _POSITION_POLL_S:
            self._position_read_at = now
            await self._review([p for p in self._pending.values() if not p.landed_slot])

    async def _review(self, unseen: Sequence[_Pending]) -> None:
        """End those that have expired, and look again at dormant ones that are due."""
        try:
            position = await self._lookups.position()
        except ChainError as error:
            self._positions.failed(error)
            return
        self._positions.worked()
        self._confirmed_slot = position.slot

        def expired(pending: _Pending) -> bool:
            return pending.signed.last_valid_height < position.block_height

        def due(pending: _Pending) -> bool:
            return pending.dormant and position.slot - pending.looked_slot >= _DORMANT_LOOK_SLOTS

        for pending in filter(expired, unseen):
            pending.searched = False  # a last chance for history
        for chunk in _chunks([pending for pending in unseen if expired(pending) or due(pending)]):
            # Behind a balancer, only an answer from that same slot or later proves anything.
            await self._look(chunk, position.slot)
            for pending in filter(expired, chunk):
                if not pending.landed_slot and pending.signed.order.nonce in self._pending:
                    del self._pending[pending.signed.order.nonce]
                    self._emit(Lapsed(pending.signed, proved=pending.absent_slot >= position.slot))

    async def _look(self, pendings: Sequence[_Pending], min_slot: int | None = None) -> None:
        recent = await self._lookups.recent(_signatures(pendings), min_slot)
        if unaccounted := self._report(pendings, recent):
            since_slot = min(pending.absent_slot for pending in unaccounted) + 1
            deep = await self._lookups.deep(_signatures(unaccounted), since_slot, recent.slot)
            for pending in unaccounted:
                pending.searched = pending.absent_slot + 1 < deep.first_slot
            self._report(unaccounted, deep)

    def _report(self, pendings: Sequence[_Pending], lookup: Lookup) -> list[_Pending]:
        """Returns those that may have landed before the lookup's reach: history is to be asked."""
        landings, missing, unaccounted = [], [], []
        now = monotonic()
        for pending, status in zip(pendings, lookup.statuses, strict=True):
            nonce = pending.signed.order.nonce
            if nonce not in self._pending:
                continue
            if status is not None:
                status = self._judged(status, lookup.slot)
                landings.append(_landing(pending.signed, status))
                pending.landed_slot, pending.dormant, pending.searched = status.slot, False, False
                if status.confirmed:
                    del self._pending[nonce]
                continue
            missing.append(nonce)
            if lookup.slot < (pending.landed_slot or 0):
                continue
            pending.landed_slot = None
            if lookup.first_slot <= pending.absent_slot + 1:
                pending.absent_slot = max(lookup.slot, pending.absent_slot)
            elif not pending.searched:
                unaccounted.append(pending)
                continue
            pending.looked_slot = lookup.slot
            pending.dormant = now - pending.sent_at > _DORMANT_AFTER_S
        self._emit(StatusesRead(lookup.slot, tuple(landings), tuple(missing)))
        return unaccounted

    def _judged(self, status: Status, seen_slot: int) -> Status:
        """Some nodes call a transaction `processed` for ever. One on a dead fork would be gone."""
        if status.confirmed or not status.slot + _BURIED_SLOTS <= self._confirmed_slot <= seen_slot:
            return status
        if not self._warned_unconfirmed:
            self._warned_unconfirmed = True
            log.warning(
                "statuses_unconfirmed",
                meaning="the node never calls a transaction confirmed, so each is booked some "
                "seconds late, once later blocks are confirmed; another endpoint would be faster",
            )
        return replace(status, confirmed=True)


def _landing(signed: Signed, status: Status) -> Landing:
    failure = status.failure
    if failure is None:
        return Landing(signed, status.slot, True, None, status.confirmed)
    at_transfer = _failed_at_transfer(signed.order, failure)
    code = None if at_transfer else failure.code
    error = failure.name if failure.code is None else error_name(failure.code)
    if failure.instruction is not None:
        error += f" in instruction {failure.instruction}"
    return Landing(signed, status.slot, False, code, status.confirmed, at_transfer, error)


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
