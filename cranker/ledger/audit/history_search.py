"""Searches transaction history for the cause of a balance's difference from the books."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.chain.errors import Behind, ChainError, RpcError, Unavailable
from cranker.chain.replies import SignatureInfo, Status
from cranker.chain.rpc.node import Node
from cranker.ledger.audit import anchors
from cranker.ledger.audit.anchors import Expectation
from cranker.ledger.history.reader import PAGE_SIGNATURES, Reader
from cranker.ledger.journal.entries import Transfer
from cranker.ledger.journal.moves import as_expired, as_landed, moves
from cranker.ledger.ledger import Ledger
from cranker.model.events import Audited
from cranker.model.records import Booking, Correction, Outcome
from cranker.rpc.refusals import METHOD_NOT_FOUND, NO_HISTORY

T = TypeVar("T")

MAX_CALLS = 100  # for one check, our own apart: anyone can fill a wallet's history with dust
MAX_FALL_CALLS = 1_000  # more, for a fall in a balance, which no stranger's transaction can cause
SAMPLED = 8  # of our own transactions, checked under a flood of dust
MAX_PAGES = 20  # for one walk through history, so that calls are left for fetching
LOOKUP_SIGNATURES = 250  # a journal entry may have to wait behind one lookup
NO_HISTORY_CODES = frozenset({NO_HISTORY, METHOD_NOT_FOUND})


class HistorySearch:
    def __init__(
        self,
        ledger: Ledger,
        node: Node,
        reader: Reader,
        seen: Audited,
        expected: Expectation,
        differences: Counter[Pubkey],
        *,
        patient: bool,
        found: Callable[[Signature, Status], None],
    ) -> None:
        """`found` is called to book a journalled transaction that history shows."""
        self.differences = differences  # as far as they are still unexplained
        self.entries: list[Booking | Transfer] = []  # that the ledger lacks, the newest first
        self.corrections: list[Correction] = []
        self.other_payer = False  # whether the wallet or a fuse paid for one of the entries
        self.other_fuse_slot = 0  # where one last used a fuse
        self.others_work = False  # whether one is another daemon's; a catch-up finds the rest
        self.ran_out = False  # the node's history does not reach back to the anchor
        self.flooded = False  # it was answered until it had no calls left
        self.fetched: set[Signature] = set()  # and so taken out of `differences`
        self._cut_short = False
        self._reader = reader
        self._ledger = ledger
        self._node = node
        self._seen = seen
        self._accounts = (seen.wallet, *seen.fuses)
        self._searched = self._accounts if expected.knows_fuses else (seen.wallet,)
        self._patient = patient  # whether a refusal may pass by the next check
        self._found = found
        self._slots, self._expected = expected.slots, expected.signatures
        self._calls_left = MAX_CALLS
        self._listed: defaultdict[Pubkey, set[Signature]] = defaultdict(set)
        self._noted: set[Signature] = set()
        self._unfetched: dict[Signature, SignatureInfo] = {}
        self._unserved: set[Signature] = set()
        self._ours: dict[Signature, Booking | None] = {}

    async def run(self, lag_waits_s: Sequence[float], *, may_cancel_out: bool = False) -> None:
        """With `may_cancel_out`, the wallet's history is searched even if its balance agrees."""
        if may_cancel_out and await self._wallet_was_used():
            await self._search(self._seen.wallet)
        # History may lag the balance, and looking again is cheaper than fetching all of ours.
        for wait_s in (0.0, *lag_waits_s):
            if self._explained or self.others_work or not self._calls_left:
                break
            await asyncio.sleep(wait_s)
            for account in self._searched:
                if self.differences[account] and not self.others_work:
                    await self._search(account)
        # Failures first: they are few, and a status cannot show whether one paid its fee.
        for info in sorted(self._unfetched.values(), key=lambda info: not info.failed):
            if self._explained or self.others_work:
                break
            await self._fetch(info.signature)
        if self.flooded:
            await self._find_fall()
        elif self._patient and self._unserved - self.fetched and not self._explained:
            raise Behind("the node lists a transaction that it does not serve yet")
        if self.others_work:  # a catch-up fetches only what the books lack
            await self._fetch_ours()
        else:
            await self._strike_out_unlisted()
            self._admit_fuses()

    @property
    def unfinished(self) -> bool:
        """Whether history holds more that the ledger lacks than one check can fetch."""
        return self._cut_short or any(key not in self._ours for key in self._unfetched)

    @property
    def _explained(self) -> bool:
        return not any(self.differences[account] for account in self._searched)

    async def _strike_out_unlisted(self) -> None:
        """A node can confirm a block that then dies, and history does not list what that held.

        Since history can also have holes, the balances must agree to the lamport without them.
        """
        if self._explained or self.ran_out or self._cut_short:
            return
        bookings = await self._ledger.transact(
            lambda db: list(anchors.landed(db, self._seen.wallet, self._slots))
        )
        unlisted, left = self._expected - self._noted - self.fetched, self.differences.copy()
        searched = {account for account, listed in self._listed.items() if listed}
        absent = [
            b for b in bookings if b.signed.signature in unlisted and searched & moves(b).keys()
        ]
        for booking in absent:
            left.update(moves(booking))
        if not any(left[account] for account in self._searched):
            self.differences = left
            self.corrections += (Correction(booking, as_expired(booking)) for booking in absent)

    def _admit_fuses(self) -> None:
        """What fuses held before the books covered them comes into the books as a deposit."""
        fuses = [account for account in self._accounts if account not in self._searched]
        if (held := sum(self.differences.pop(fuse, 0) for fuse in fuses)) != 0:
            self.entries.append(Transfer(None, self._seen.slot, held, None, self._ledger.clock()))

    async def _wallet_was_used(self) -> bool:
        """Asks for one signature, since a whole page is a large download."""
        newest = await self._ask(partial(self._node.signatures_for, self._seen.wallet, limit=1))
        return any(info.slot >= self._slots.start for info in newest or ())

    async def _search(self, account: Pubkey) -> None:
        await self._list_history(account)
        for info in self._surprises():
            if info.signature in self._ours or not self.others_work:
                await self._fetch(info.signature)

    async def _find_fall(self) -> None:
        """Ours first, so that a stranger who leaves a turn unpaid cannot have all dust fetched."""
        self._calls_left = MAX_FALL_CALLS
        for signature in sorted(self._unfetched, key=lambda key: key not in self._ours):
            if self.others_work or all(self.differences[each] >= 0 for each in self._searched):
                break
            await self._fetch(signature)
        await self._fetch_ours(SAMPLED)  # a fee that was quoted too high must not pass for dust
        if self.corrections:
            await self._fetch_ours()
        self._calls_left, self.flooded = 0, True

    async def _fetch_ours(self, most: int | None = None) -> None:
        for signature in sorted(self._expected - self.fetched, key=bytes)[:most]:
            if self._calls_left and not self._explained:
                await self._look_up([signature])
                await self._fetch(signature)

    async def _list_history(self, account: Pubkey) -> None:
        """Page back to the anchor, or to what an earlier walk has listed."""
        before, listed = None, self._listed[account]
        for _ in range(MAX_PAGES):
            page = await self._ask(
                partial(self._node.signatures_for, account, limit=PAGE_SIGNATURES, before=before)
            )
            if not page:
                self._cut_short |= page is None and self.flooded
                self.ran_out |= account == self._seen.wallet
                return
            fresh = [info for info in page if info.signature not in listed]
            listed.update(info.signature for info in fresh)
            await self._note(fresh)
            if page[-1].slot < self._slots.start:
                return
            if len(fresh) < PAGE_SIGNATURES:
                self.ran_out |= account == self._seen.wallet and len(page) < PAGE_SIGNATURES
                return
            before = page[-1].signature
        self._cut_short = True

    async def _note(self, listed: Sequence[SignatureInfo]) -> None:
        infos = {
            info.signature: info
            for info in listed
            if info.slot in self._slots and info.signature not in self._noted
        }
        self._noted.update(infos)
        self._unfetched |= infos
        signatures = list(infos)
        for start in range(0, len(signatures), LOOKUP_SIGNATURES):
            await self._look_up(signatures[start : start + LOOKUP_SIGNATURES])

    async def _look_up(self, signatures: Sequence[Signature]) -> None:
        self._ours |= await self._ledger.transact(partial(anchors.look_up, signatures=signatures))

    def _surprises(self) -> Iterable[SignatureInfo]:
        """What the books lack or contradict: ours first, then others' that may have paid us."""
        found = []
        for info in self._unfetched.values():
            booking = self._ours.get(info.signature)
            if (
                booking is None
                or info.signature not in self._expected
                or booking.slot != info.slot
                or info.failed == (booking.outcome is Outcome.WON)
            ):
                found.append(info)
        return sorted(found, key=lambda info: (info.signature not in self._ours, info.failed))

    async def _fetch(self, signature: Signature) -> None:
        landed = await self._ask(partial(self._node.transaction, signature))
        if landed is None:
            if self._calls_left:
                self._unserved.add(signature)
            return
        self._unfetched.pop(signature, None)
        self.fetched.add(signature)
        changes = {account: landed.balance_changes.get(account, 0) for account in self._accounts}
        self.differences.subtract(changes)
        if signature in self._ours and self._ours[signature] is None:
            self._found(signature, Status(landed.slot, landed.failure, confirmed=True))
            await self._look_up([signature])
        booking = self._ours.get(signature)
        if booking is not None and booking.signed.order.wallet == self._seen.wallet:
            after = as_landed(booking, landed, self._accounts)
            if after != booking:
                self.corrections.append(Correction(booking, after))
            if after != booking or signature not in self._expected:
                # The loss limits need every one, and no stranger can add to their number.
                self._calls_left += 1
            if signature in self._expected:
                self.differences.update(moves(booking))
        elif signature not in self._ours:
            entry = await self._reader.entry(signature, landed, self._seen.wallet, self._seen.fuses)
            self.entries.append(entry)
            self.other_payer |= landed.signer in self._accounts
            funds = isinstance(entry, Booking) and entry.signed.order.transfers
            if funds or landed.signer in self._seen.fuses:
                self.other_fuse_slot = max(self.other_fuse_slot, landed.slot)
            self.others_work |= isinstance(entry, Booking) and not entry.signed.order.payout

    async def _ask(self, call: Callable[[], Awaitable[T]]) -> T | None:
        """The node's answer, or None if the calls are spent or it will never give one."""
        if not self._calls_left:
            return None
        self._calls_left -= 1
        try:
            answer = await call()
        except ChainError as error:
            if isinstance(error, RpcError) and error.code in NO_HISTORY_CODES:
                self._calls_left, self.ran_out = 0, True
            elif self._patient:
                raise
            elif isinstance(error, Unavailable):
                self._calls_left = 0  # each further call could take its whole deadline
            return None
        self.flooded = not self._calls_left
        return answer
