"""Lands transactions, many at once and each at most once.

The same bytes are sent again until they land. A draft is signed anew only when it is proved to have
expired.
"""

import asyncio
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from math import inf

from solders.hash import Hash
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from cranker.clock import monotonic
from cranker.curta.client.drafts import Draft
from cranker.curta.client.errors import Refused, RpcError, refusal
from cranker.curta.client.journal import Entry, Journal
from cranker.curta.client.rpc import CallFailed
from cranker.curta.client.tracing import MAX_SIGNATURES, Tracer, latest_blockhash
from cranker.rpc.fate import (
    Fate,
    Life,
    Search,
    Sighting,
    Tip,
    absent_by,
    by_balances,
    fate,
    outlived,
)
from cranker.rpc.shapes import Status

_WINDOW = MAX_SIGNATURES
_WIDEST_BURST = 16
_ROUND_S = 0.25
_SEND_DEADLINE_S = 5.0
_LONGEST_RESEND_S = 4
_BLOCKHASH_REUSE_S = 2.0
_LIVES = 3
_REVIEW_S = 1.0
_UNDECIDED_REVIEWS = 3  # one failed call must not leave a fate unknown
_DEADLINE_S = 600.0  # for one transaction: many lives of a blockhash

_SEND_OPTIONS = {"encoding": "base64", "skipPreflight": True, "maxRetries": 0}

# Given an entry's note, whether the accounts show what it was to do.
Shows = Callable[[str], Awaitable[bool]]


@dataclass(slots=True, eq=False, repr=False)
class _Flight:
    entry: Entry
    life: Life
    draft: Draft | None = None  # None: signed by an earlier call, and never signed again
    signing: int = 1
    since_s: float = field(default_factory=monotonic)
    sends: int = 0
    due_s: float = 0.0
    undecided_reviews: int = 0
    absent_slot: int = field(init=False)  # it is known not to have landed by this slot

    def __post_init__(self) -> None:
        self.absent_slot = self.life.slot

    @property
    def payer(self) -> Pubkey:
        return VersionedTransaction.from_bytes(b64decode(self.entry.wire)).message.account_keys[0]


class Delivery:
    """For one use: `deliver` or `recover`."""

    def __init__(
        self,
        tracer: Tracer,
        journal: Journal | None = None,
        note: str = "",
        shows: Shows | None = None,
    ) -> None:
        self._rpc, self._tracer = tracer.rpc, tracer
        self._journal, self._note, self._shows = journal, note, shows
        self._flights: list[_Flight] = []
        self._expired: deque[tuple[Draft, int]] = deque()
        self._landed: list[Entry] = []
        self._on_landing: Callable[[Draft], None] = lambda _: None
        self._burst = _WIDEST_BURST
        self._blockhash: tuple[Hash, Life, float] | None = None
        self._balance: int | None = None
        self._send_trouble = ""
        self._reviewed_s = -inf

    async def deliver(
        self, drafts: Iterable[Draft], on_landing: Callable[[Draft], None] | None = None
    ) -> list[Signature]:
        """Returns once all are confirmed, in any order. Raises at the first that fails."""
        self._on_landing = on_landing or self._on_landing
        await self._fly(drafts)
        return [Signature.from_string(entry.signature) for entry in self._landed]

    async def recover(self) -> list[Entry]:
        """Finish what an earlier call left in the journal. Returns those that landed.

        Without `shows`, one that is not found is left out unproved: read the accounts next.
        """
        entries = self._journal.entries() if self._journal else []
        for start in range(0, len(entries), _WINDOW):
            tip = await self._tracer.tip()
            self._flights = [_Flight(e, _life_of(e, tip)) for e in entries[start : start + _WINDOW]]
            await self._review(tip)
            await self._fly([])
        return self._landed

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
        if self._balance is None:
            self._balance = await self._rpc.balance(drafts[0][0].payer)
        if not self._blockhash or monotonic() > self._blockhash[2]:
            self._blockhash = *await latest_blockhash(self._rpc), monotonic() + _BLOCKHASH_REUSE_S
        blockhash, life, _ = self._blockhash
        flights = []
        for draft, signing in drafts:
            signed = draft.signed(blockhash)
            wire, signature = b64encode(bytes(signed)).decode(), str(signed.signatures[0])
            entry = Entry(
                wire, signature, life.last_valid_height, self._note, life.slot, self._balance
            )
            flights.append(_Flight(entry, life, draft, signing))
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
        flights = list(self._flights)
        search, statuses = await self._tracer.recent([each.entry.signature for each in flights])
        for flight, status in zip(flights, statuses, strict=True):
            self._act(flight, self._fate(flight, None, search, status), status)
        overdue = any(monotonic() - each.since_s > _REVIEW_S for each in self._flights)
        if overdue and monotonic() - self._reviewed_s > _REVIEW_S:
            await self._review(await self._tracer.tip())

    async def _review(self, tip: Tip) -> None:
        """Ask history, and of those whose life is over, all else that can tell."""
        flights = list(self._flights)
        since_slot = min(each.absent_slot for each in flights) + 1
        signatures = [each.entry.signature for each in flights]
        search, statuses = await self._tracer.deep(signatures, since_slot)
        for flight, status in zip(flights, statuses, strict=True):
            over = outlived(flight.life, tip)
            if over and not (status or flight.draft or self._shows):
                self._flights.remove(flight)  # the accounts will tell the caller
                continue
            if status is None and (over or len(flights) == 1):
                status = await self._tracer.recorded(flight.entry.signature)
            ending = self._fate(flight, tip, search, status)
            # Balances may show another payment, so they yield to a node that is known to find ours.
            if ending is Fate.UNKNOWN or (ending is Fate.EXPIRED and not self._tracer.finds_ours):
                self._rpc.reached(tip.slot)
                ending = by_balances(ending, await self._moved(flight))
            self._act(flight, ending, status)
        self._reviewed_s = monotonic()

    def _fate(
        self, flight: _Flight, tip: Tip | None, search: Search, status: Status | None
    ) -> Fate:
        settled = self._rpc.is_settled
        seen = Sighting(status.slot, settled(status.confirmation_status)) if status else None
        if not seen:
            flight.absent_slot = absent_by(flight.life, search, flight.absent_slot)
        return fate(flight.life, tip, search, seen, flight.absent_slot)

    async def _moved(self, flight: _Flight) -> bool | None:
        if await self._rpc.balance(flight.payer) == flight.entry.balance:
            return False  # not even its fee was paid
        return await self._shows(flight.entry.note) if self._shows else None

    def _act(self, flight: _Flight, ending: Fate, status: Status | None) -> None:
        signature, draft = flight.entry.signature, flight.draft
        flight.undecided_reviews += ending is Fate.UNKNOWN
        if ending is Fate.UNKNOWN and flight.undecided_reviews < _UNDECIDED_REVIEWS:
            return
        if ending is Fate.PENDING and monotonic() - flight.since_s < _DEADLINE_S:
            if status:
                flight.due_s = monotonic() + _LONGEST_RESEND_S  # in case its fork dies
            return
        if ending is Fate.PENDING or (ending is Fate.UNKNOWN and draft):
            raise RpcError(f"it is not known yet whether {signature} landed")
        self._flights.remove(flight)
        if status:
            self._rpc.reached(status.slot)
        if status and status.err is not None:
            if draft:
                raise refusal(f"transaction {signature} failed", status.err)
        elif ending is Fate.LANDED:
            self._landed.append(flight.entry)
            if draft:
                self._on_landing(draft)
        elif draft:
            if flight.signing == _LIVES:
                why = self._send_trouble or "; the cluster may want a higher price"
                raise Refused(f"a transaction expired {_LIVES} times without landing{why}")
            self._blockhash = None  # it may be the one that expired
            self._expired.append((draft, flight.signing + 1))


def _life_of(entry: Entry, tip: Tip) -> Life:
    """Where the journal lacks its slot, it is at least as many slots old as blocks."""
    blocks = max(0, tip.last_valid_height - entry.last_height)
    return Life(entry.slot or tip.slot - blocks, entry.last_height)
