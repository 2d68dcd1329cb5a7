"""Reconciling the balances of a wallet and its fuses with the books."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.structs import replace
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.chain.errors import ChainError
from cranker.chain.node import Node
from cranker.chain.replies import Status
from cranker.ledger import anchors, withdrawals
from cranker.ledger.anchors import Expectation, Transfer
from cranker.ledger.inquiry import Inquiry
from cranker.ledger.ledger import Ledger
from cranker.ledger.moves import moves
from cranker.ledger.shortfalls import blame, shows_another_signer
from cranker.model.events import Audited

LAG_WAITS_S = (0.5, 1.5)
MAX_REFUSED_CHECKS = 5  # providers word a lasting refusal in many ways, but it repeats
# A process with other books may have ended just before this one began, and leaders hold what
# it sent for a few slots.
LEFTOVER_SLOTS = 32
_CATCH_UP_S = 30.0


class Journalled(Protocol):
    """The follower of journalled transactions, as far as an audit needs it."""

    async def caught_up(self, slot: int, *, dormant_too: bool = False) -> None: ...

    def found(self, signature: Signature, status: Status) -> None: ...


@dataclass(slots=True)
class _Watch:
    """One wallet's audit state in this process."""

    checking: asyncio.Lock = field(default_factory=asyncio.Lock)
    first_slot: int | None = None
    refused_checks: int = 0
    fell_short: bool = False


class Auditor:
    def __init__(
        self,
        ledger: Ledger,
        node: Node,
        journalled: Journalled,
        *,
        lag_waits_s: Sequence[float] = LAG_WAITS_S,
    ) -> None:
        self._journalled = journalled
        self.ledger = ledger
        self._node = node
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
        ledger, watch = self.ledger, self._watches[wallet]
        audited = Audited(wallet, slot, balance_lamports, fuses=fuses or {})
        transfers: list[Transfer] = []
        async with watch.checking:
            if watch.first_slot is None:
                watch.first_slot = slot
            expected = await self._expect(audited, dormant_too=False)
            if expected and differences(audited, expected):
                audited = await read_again() if read_again else audited
                expected = await self._expect(audited, dormant_too=True)
            if expected and not expected.slots:
                return audited
            if expected and (watch.fell_short or differences(audited, expected)):
                try:
                    audited, transfers = await self._explain(audited, expected, watch)
                except ChainError:
                    watch.refused_checks += 1
                    raise
            await ledger.transact(lambda db: anchors.record(db, audited, transfers, ledger.clock()))
            watch.refused_checks = 0
        return audited

    async def _expect(self, seen: Audited, *, dormant_too: bool) -> Expectation | None:
        async with asyncio.timeout(_CATCH_UP_S):
            await self._journalled.caught_up(seen.slot, dormant_too=dormant_too)
        return await self.ledger.transact(lambda db: anchors.expect(db, seen.wallet, seen.slot))

    async def _explain(
        self, seen: Audited, expected: Expectation, watch: _Watch
    ) -> tuple[Audited, list[Transfer]]:
        patient = watch.refused_checks < MAX_REFUSED_CHECKS
        off = differences(seen, expected)
        found = self._journalled.found
        inquiry = Inquiry(
            self.ledger, self._node, seen, expected, off, patient=patient, found=found
        )
        await inquiry.run(self._lag_waits_s)
        left, transfers = inquiry.differences, inquiry.transfers
        landed = await self.ledger.transact(
            lambda db: withdrawals.shown_by_balance(db, seen.wallet, seen.slot, -left[seen.wallet])
        )
        if landed and all(known.before != landed.before for known in inquiry.corrections):
            inquiry.corrections.append(landed)
            left.subtract(moves(landed.after))

        exposure = await self.ledger.transact(
            lambda db: anchors.exposure(db, seen.wallet, expected.slots, self.ledger.clock())
        )
        blamed = blame(left, exposure, fell_before=watch.fell_short)
        if exposure.wallet_paid:
            watch.fell_short = left.total() < 0

        ours_from = (watch.first_slot or 0) + LEFTOVER_SLOTS
        idle_fuse_fell = shows_another_signer(left, exposure)
        shared = inquiry.other_signer_slot > ours_from or (
            expected.slots.start > ours_from and idle_fuse_fell
        )
        withdrawn = sum(-transfer.lamports for transfer in transfers if transfer.lamports < 0)
        audited = replace(
            seen,
            corrections=tuple(inquiry.corrections),
            transferred_lamports=sum(transfer.lamports for transfer in transfers),
            unexplained_lamports=left.total(),
            unpaid_lamports=blamed.unpaid_lamports,
            short_lamports=blamed.short_lamports,
            withdrawn_lamports=withdrawn + blamed.withdrawn_lamports,
            fuses_shared=shared,
            other_payer=inquiry.other_payer or idle_fuse_fell,
        )
        return audited, transfers


def differences(seen: Audited, expected: Expectation) -> Counter[Pubkey]:
    """What each account holds beyond the books. Those that agree are left out."""
    held = {seen.wallet: seen.balance_lamports, **seen.fuses}
    beyond = {account: held[account] - expected.balances[account] for account in held}
    return Counter({account: lamports for account, lamports in beyond.items() if lamports})
