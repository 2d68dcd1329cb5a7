"""Lands transactions, many at once and each at most once.

The same bytes are sent again until they land. A draft is signed anew only when its blockhash has
expired and the node has no trace of it.
"""

import asyncio
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from solders.hash import Hash
from solders.signature import Signature

from cranker.clock import monotonic
from cranker.curta.client import replies
from cranker.curta.client.drafts import Draft
from cranker.curta.client.errors import Refused, RpcError, refusal
from cranker.curta.client.journal import Entry, Journal
from cranker.curta.client.replies import decoded
from cranker.curta.client.rpc import CallFailed, Rpc

_WINDOW = 256  # as many as one getSignatureStatuses takes
_WIDEST_BURST = 16
_ROUND_S = 0.25
_SEND_DEADLINE_S = 5.0
_LONGEST_RESEND_S = 4
_BLOCKHASH_REUSE_S = 2.0
_LIVES = 3
# A node remembers 300 blocks, and a blockhash lives for 150 of them.
_REMEMBERED_BLOCKS = 100
_LONGEST_UNWATCHED_SLOTS = 250

_SEND_OPTIONS = {"encoding": "base64", "skipPreflight": True, "maxRetries": 0}


@dataclass(slots=True, eq=False, repr=False)
class _Flight:
    entry: Entry
    draft: Draft | None  # None: signed by an earlier call, and never signed again
    life: int = 1
    absent_slot: int = 0  # it is known not to have landed by this slot
    sends: int = 0
    due_s: float = 0.0


@dataclass(frozen=True, slots=True)
class Recovery:
    """What became of a journal's entries. The rest failed or expired."""

    landed: list[Entry]
    forgotten: list[Entry]  # too old for the node to say


class Delivery:
    """For one use: `deliver` or `recover`."""

    def __init__(self, rpc: Rpc, journal: Journal | None = None, note: str = "") -> None:
        self._rpc = rpc
        self._journal = journal
        self._note = note
        self._flights: list[_Flight] = []
        self._expired: deque[tuple[Draft, int]] = deque()
        self._fates = Recovery([], [])
        self._on_landing: Callable[[Draft], None] = lambda _: None
        self._burst = _WIDEST_BURST
        self._blockhash: tuple[Hash, int, float] | None = None
        self._send_trouble = ""

    async def deliver(
        self, drafts: Iterable[Draft], on_landing: Callable[[Draft], None] | None = None
    ) -> list[Signature]:
        """Returns once all are confirmed, in any order. Raises at the first that fails."""
        self._on_landing = on_landing or self._on_landing
        await self._fly(drafts)
        return [Signature.from_string(entry.signature) for entry in self._fates.landed]

    async def recover(self) -> Recovery:
        """Finish what an earlier call left in the journal."""
        entries = self._journal.entries() if self._journal else []
        if entries:
            _, height = await self._tip()
            self._fates.forgotten.extend(each for each in entries if _is_forgotten(each, height))
            recent = [_Flight(each, None) for each in entries if not _is_forgotten(each, height)]
            for start in range(0, len(recent), _WINDOW):
                self._flights = recent[start : start + _WINDOW]
                await self._look()
                await self._fly([])
        return self._fates

    async def _fly(self, drafts: Iterable[Draft]) -> None:
        waiting = iter(drafts)
        more = True
        while more or self._flights or self._expired:
            round_ends_s = monotonic() + _ROUND_S
            while True:
                now_s = monotonic()
                burst = [each for each in self._flights if each.due_s <= now_s][: self._burst]
                room = min(self._burst - len(burst), _WINDOW - len(self._flights))
                unsigned = [self._expired.popleft() for _ in range(min(room, len(self._expired)))]
                unsigned += ((draft, 1) for draft in islice(waiting, room - len(unsigned)))
                more = more and len(unsigned) == room
                burst += await self._sign(unsigned)
                if not burst or not await self._send(burst) or monotonic() > round_ends_s:
                    break
            if self._flights:
                await asyncio.sleep(max(0.0, round_ends_s - monotonic()))
                await self._look()

    async def _sign(self, drafts: list[tuple[Draft, int]]) -> list[_Flight]:
        if not drafts:
            return []
        if not self._blockhash or monotonic() > self._blockhash[2]:
            self._blockhash = (
                *await latest_blockhash(self._rpc),
                monotonic() + _BLOCKHASH_REUSE_S,
            )
        blockhash, last_height, _ = self._blockhash
        flights = []
        for draft, life in drafts:
            signed = draft.signed(blockhash)
            wire = b64encode(bytes(signed)).decode()
            entry = Entry(wire, str(signed.signatures[0]), last_height, self._note)
            flights.append(_Flight(entry, draft, life, self._rpc.read_slot))
        if self._journal:
            self._journal.add(each.entry for each in flights)
        self._flights += flights
        return flights

    async def _send(self, burst: list[_Flight]) -> bool:
        """False if the endpoint wants us to slow down."""
        failures = [each for each in await asyncio.gather(*map(self._send_one, burst)) if each]
        for failure in failures:
            if failure.lasting:
                raise failure
        self._send_trouble = f"; {failures[0]}" if failures else ""
        throttled = sum(failure.throttled for failure in failures)
        wider = min(self._burst + 1, _WIDEST_BURST)
        self._burst = max(1, len(burst) - throttled) if throttled else wider
        return not throttled

    async def _send_one(self, flight: _Flight) -> CallFailed | None:
        failure = None
        try:
            params = [flight.entry.wire, _SEND_OPTIONS]
            await self._rpc.attempt("sendTransaction", params, str, _SEND_DEADLINE_S)
        except CallFailed as error:
            failure = error
        flight.sends += 1
        if not failure:
            flight.due_s = monotonic() + min(flight.sends, _LONGEST_RESEND_S)
        elif not failure.throttled:
            flight.due_s = monotonic() + min(flight.sends * _ROUND_S, _LONGEST_RESEND_S)
        return failure

    async def _look(self) -> None:
        # The height comes first: only a later "not found" proves that an expired one never landed.
        overdue = any(each.sends != 1 for each in self._flights)
        slot, height = await self._tip() if overdue else (0, 0)
        flights, self._flights = self._flights, []

        def parse(result: object) -> tuple[int, list[tuple[_Flight, replies.Status | None]]]:
            reply = decoded(result, replies.InContext[list[replies.Status | None]])
            if reply.context.slot < slot:
                raise ValueError("a node that is behind")
            return reply.context.slot, list(zip(flights, reply.value, strict=True))

        signatures = [each.entry.signature for each in flights]
        # Backing off would let the node forget what it has not yet told us.
        seen_slot, statuses = await self._rpc.call(
            "getSignatureStatuses", [signatures], parse, _ROUND_S
        )
        for flight, status in statuses:
            watched = seen_slot - flight.absent_slot <= _LONGEST_UNWATCHED_SLOTS
            if watched and not status:
                flight.absent_slot = seen_slot
            if status and self._rpc.is_settled(status.confirmation_status):
                self._rpc.landed_in(status.slot)
                self._landed(flight, status.err)
            elif status:
                flight.due_s = monotonic() + _LONGEST_RESEND_S  # in case its fork dies
                self._flights.append(flight)
            elif height > flight.entry.last_height:
                self._lapsed(flight, height, watched=watched)
            else:
                self._flights.append(flight)

    def _landed(self, flight: _Flight, error: object) -> None:
        if error is None:
            self._fates.landed.append(flight.entry)
            if flight.draft:
                self._on_landing(flight.draft)
        elif flight.draft:
            raise refusal(f"transaction {flight.entry.signature} failed", error)

    def _lapsed(self, flight: _Flight, height: int, *, watched: bool) -> None:
        if flight.draft is None:
            if _is_forgotten(flight.entry, height):
                self._fates.forgotten.append(flight.entry)
        elif not watched and _is_forgotten(flight.entry, height):
            raise RpcError(f"the endpoint no longer knows if {flight.entry.signature} landed")
        elif flight.life == _LIVES:
            why = self._send_trouble or "; the cluster may want a higher price"
            raise Refused(f"a transaction expired {_LIVES} times without landing{why}")
        else:
            self._blockhash = None  # it may be the one that expired
            self._expired.append((flight.draft, flight.life + 1))

    async def _tip(self) -> tuple[int, int]:
        def parse(value: object) -> tuple[int, int]:
            epoch = decoded(value, replies.Epoch)
            return epoch.absolute_slot, epoch.block_height

        return await self._rpc.read("getEpochInfo", [], parse, _ROUND_S)


async def latest_blockhash(rpc: Rpc) -> tuple[Hash, int]:
    def parse(value: object) -> tuple[Hash, int]:
        latest = decoded(value, replies.Blockhash)
        return Hash(bytes(latest.blockhash)), latest.last_valid_block_height

    return await rpc.read("getLatestBlockhash", [], parse)


def _is_forgotten(entry: Entry, height: int) -> bool:
    return height > entry.last_height + _REMEMBERED_BLOCKS
