"""Follows each journalled transaction until it is confirmed or can no longer land."""

import asyncio
from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

import structlog
from msgspec.structs import replace
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.chain.errors import ChainError
from cranker.chain.replies import Status
from cranker.chain.rpc.node import MAX_SIGNATURES, Node
from cranker.chain.streaks import Streak
from cranker.chain.wakeup import Wakeup
from cranker.clock import monotonic
from cranker.model.events import Emit, Lapsed, StatusesRead
from cranker.model.records import Recovered, Signed
from cranker.rpc.fate import Fate, Life, Search, Sighting, Tip, absent_by, fate, outlived
from cranker.sending.landings import is_no_op, landing_of, may_be_no_op
from cranker.sending.lookups import Lookup, Lookups

log = structlog.get_logger()

_POLL_S = 0.6
_POSITION_POLL_S = 3.0
_DORMANT_AFTER_S = 4.0  # a send reaches two leaders, who have both had their turn by then
_DORMANT_LOOK_SLOTS = 64  # well within a node's status cache, so that no slot goes unseen
_REMEMBERED_SIGNATURES = 4_096


@dataclass(slots=True, eq=False)
class _Pending:
    signed: Signed
    wire: bytes | None  # None if an earlier process sent it
    signed_at: float
    sent_at: float
    absent_slot: int  # it is known not to have landed by this slot
    looked_slot: int = 0
    landed_slot: int | None = None
    blown_slot: int | None = None  # where another transaction of its fuse failed
    audited_slot: int = 0  # the balances there matched books that lacked it
    dormant: bool = False  # still missing long after its last send
    searched: bool = False  # in vain: no node's history reaches back to `absent_slot`
    probed: bool = False  # history was asked, to test the node's recent statuses

    @property
    def life(self) -> Life:
        signed = self.signed
        return Life(signed.blockhash_slot, signed.last_valid_height, bool(signed.order.payout))

    def is_no_op(self, status: Status) -> bool:
        return is_no_op(status, self.blown_slot, self.audited_slot)


class Follower:
    """Polls the statuses of unsettled transactions.

    A blown fuse leaves dozens of transactions that never run, so dormant ones are asked
    about only now and then, at expiry, and when a balance differs from the books.
    """

    def __init__(self, node: Node, recovered: Recovered, *, emit: Emit) -> None:
        self._node, self._emit = node, emit
        self._lookups = Lookups(node)
        self.streak = Streak("reading transaction statuses")
        self._positions = Streak("finding which transactions have expired")
        self._pending = {
            s.order.nonce: _Pending(s, None, -inf, -inf, s.blockhash_slot)
            for s in recovered.unsettled
        }
        for wallet, slot in recovered.audited_slots:
            self.audited(wallet, slot)
        self._recent_signatures: dict[Signature, None] = {}
        self._wakeup = Wakeup()
        self._round_ended = asyncio.Condition()
        self._tip: Tip | None = None
        self._warned_unconfirmed = False
        self._wakeup.notify()

    def follow(self, signed: Signed, wire: bytes) -> None:
        if not self._resolving:
            self._wakeup.notify()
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
            self._wakeup.notify()

    def audited(self, wallet: Pubkey, slot: int) -> None:
        """No later audit will check a fee that is booked at this slot or before."""
        for pending in self._pending.values():
            if pending.signed.order.wallet == wallet:
                pending.audited_slot = slot

    def found(self, signature: Signature, status: Status) -> None:
        """History holds this transaction, whatever the node says of its status."""
        for pending in self._pending.values():
            if pending.signed.signature == signature:
                del self._pending[pending.signed.order.nonce]
                if pending.is_no_op(status):
                    self._emit(Lapsed(pending.signed, proved=True))
                else:
                    self._emit(StatusesRead(status.slot, (landing_of(pending.signed, status),), ()))
                return

    @property
    def _resolving(self) -> bool:
        """Whether waiting a few slots would get something booked."""
        newest_first = reversed(self._pending.values())  # thousands of old ones may be dormant
        return not all(pending.dormant for pending in newest_first)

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
                self._wakeup.notify()
            while awaited := list(filter(in_doubt, awaited)):
                for pending in awaited:
                    pending.dormant = False
                await self._round_ended.wait()

    async def run(self) -> None:
        # Apart, because a search of history can take seconds.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_polling())
            tasks.create_task(self._keep_reviewing())

    async def _keep_polling(self) -> None:
        while True:
            poll_s = _POLL_S if self._resolving else _POSITION_POLL_S
            await self._wakeup.wait(poll_s if self._pending else None)
            await self._round(self._poll(), self.streak)

    async def _keep_reviewing(self) -> None:
        while True:
            now = monotonic()
            if old := [p for p in self._pending.values() if now - p.signed_at > _DORMANT_AFTER_S]:
                await self._round(self._review(old), self._positions)
            await asyncio.sleep(_POSITION_POLL_S)

    async def _round(self, work: Awaitable[None], streak: Streak) -> None:
        try:
            await work
        except ChainError as error:
            streak.failed(error)  # a call that failed says nothing about any transaction
        else:
            streak.worked()
        async with self._round_ended:
            self._round_ended.notify_all()
        await asyncio.sleep(0)  # a waiter may wake dormant ones, which shortens the wait

    async def _poll(self) -> None:
        for chunk in _chunks([p for p in self._pending.values() if not p.dormant]):
            await self._look(chunk)

    async def _review(self, old: Sequence[_Pending]) -> None:
        """Look again at dormant ones that are due, and end those whose life is over."""
        self._tip = tip = await self._lookups.tip()
        due, doubtful = [], []
        for pending in filter(self._unseen, old):
            if pending.life.payment or outlived(pending.life, tip):
                doubtful.append(pending)
            elif pending.dormant and tip.slot - pending.looked_slot >= _DORMANT_LOOK_SLOTS:
                due.append(pending)
        for chunk in _chunks(due):
            await self._look(chunk, tip.slot)
        if not doubtful and (probe := next(filter(self._unseen, old), None)) and not probe.probed:
            probe.probed, doubtful = True, [probe]
        for chunk in _chunks(doubtful):
            await self._conclude(chunk, tip)

    def _unseen(self, pending: _Pending) -> bool:
        return not pending.landed_slot and pending.signed.order.nonce in self._pending

    async def _conclude(self, pendings: Sequence[_Pending], tip: Tip) -> None:
        since_slot = min(pending.absent_slot for pending in pendings) + 1
        lookup = await self._lookups.deep(_signatures(pendings), since_slot, tip.slot)
        self._report(pendings, await self._vetted(pendings, lookup))
        for pending in filter(self._unseen, pendings):
            signed = pending.signed
            if pending.life.payment and (status := await self._lookups.recorded(signed.signature)):
                self.found(signed.signature, status)
            ending = fate(pending.life, tip, lookup.search, None, pending.absent_slot)
            if ending is not Fate.PENDING and self._unseen(pending):
                del self._pending[signed.order.nonce]
                self._emit(Lapsed(signed, proved=ending is Fate.EXPIRED))
                await asyncio.sleep(0)  # a broken line expires by the hundred, and sends must go on

    async def _vetted(self, pendings: Sequence[_Pending], lookup: Lookup) -> Lookup:
        """Where history shows what recent statuses denied, one of the two is wrong.

        Agave's history keeps the statuses of a block that its leader abandoned and made anew.
        A payment's status is believed all the same, since doubting it could pay twice.
        """
        statuses = list(lookup.statuses)
        for place, (pending, status) in enumerate(zip(pendings, lookup.statuses, strict=True)):
            if status and status.slot <= pending.absent_slot:
                signature = pending.signed.signature
                if not (pending.life.payment or await self._lookups.recorded(signature, status)):
                    statuses[place] = None
                    continue
                if self._lookups.distrust_recent():
                    for other in self._pending.values():
                        other.dormant = False
                    self._wakeup.notify()
                break
        return Lookup(lookup.search, statuses)

    async def _look(self, pendings: Sequence[_Pending], min_slot: int | None = None) -> None:
        recent = await self._lookups.recent(_signatures(pendings), min_slot)
        if unaccounted := self._report(pendings, recent):
            since_slot = min(pending.absent_slot for pending in unaccounted) + 1
            signatures = _signatures(unaccounted)
            deep = await self._lookups.deep(signatures, since_slot, recent.search.slot)
            for pending in unaccounted:
                pending.searched = pending.absent_slot + 1 < deep.search.first_slot
            self._report(unaccounted, deep)

    def _report(self, pendings: Sequence[_Pending], lookup: Lookup) -> list[_Pending]:
        """Returns those that may have landed before the lookup's reach: history is to be asked."""
        landings, missing, no_ops, unaccounted = [], [], [], []
        now, search = monotonic(), lookup.search
        self._note_blown_fuses(pendings, lookup)
        for pending, status in zip(pendings, lookup.statuses, strict=True):
            nonce = pending.signed.order.nonce
            if nonce not in self._pending:
                continue
            if status is not None:
                status = self._judged(pending, status, search)
                if not pending.is_no_op(status):
                    landings.append(landing_of(pending.signed, status))
                else:
                    missing.append(nonce)
                    no_ops += [pending.signed] if status.confirmed else []
                pending.landed_slot, pending.dormant, pending.searched = status.slot, False, False
                if status.confirmed:
                    del self._pending[nonce]
                continue
            missing.append(nonce)
            if search.slot < (pending.landed_slot or 0):
                continue
            pending.landed_slot = None
            pending.absent_slot = absent_by(pending.life, search, pending.absent_slot)
            if pending.absent_slot + 1 < search.first_slot and not pending.searched:
                unaccounted.append(pending)
                continue
            pending.looked_slot = search.slot
            pending.dormant = now - pending.sent_at > _DORMANT_AFTER_S
        self._emit(StatusesRead(search.slot, tuple(landings), tuple(missing)))
        for signed in no_ops:
            self._emit(Lapsed(signed, proved=True))
        return unaccounted

    def _note_blown_fuses(self, pendings: Sequence[_Pending], lookup: Lookup) -> None:
        """In the order of the slots. Within one, a failure that surely paid comes first."""
        failures = [
            (status, pending)
            for pending, status in zip(pendings, lookup.statuses, strict=True)
            if status and status.failure and pending.signed.order.fuse and not pending.landed_slot
        ]
        paid: list[_Pending] = []
        for status, failed in sorted(failures, key=lambda f: (f[0].slot, may_be_no_op(f[0]))):
            if not failed.is_no_op(status):
                paid.append(failed)
                for other in filter(self._unseen, self._pending.values()):
                    if other.signed.order.fuse == failed.signed.order.fuse and other not in paid:
                        other.blown_slot = other.blown_slot or status.slot

    def _judged(self, pending: _Pending, status: Status, search: Search) -> Status:
        if status.confirmed:
            return status
        seen = Sighting(status.slot, confirmed=False)
        if fate(pending.life, self._tip, search, seen, pending.absent_slot) is Fate.PENDING:
            return status
        if not self._warned_unconfirmed:
            self._warned_unconfirmed = True
            log.warning(
                "statuses_unconfirmed",
                meaning="the node never calls a transaction confirmed, so each is booked some "
                "seconds late, once later blocks are confirmed; another endpoint would be faster",
            )
        return replace(status, confirmed=True)


def _signatures(pendings: Sequence[_Pending]) -> list[Signature]:
    return [pending.signed.signature for pending in pendings]


def _chunks(pendings: Sequence[_Pending]) -> Iterator[Sequence[_Pending]]:
    for start in range(0, len(pendings), MAX_SIGNATURES):
        yield pendings[start : start + MAX_SIGNATURES]
