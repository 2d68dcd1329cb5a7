"""Reads the wallets' balances every minute, or when asked, and has each one audited."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

import structlog
from solders.pubkey import Pubkey

from cranker.chain.errors import ChainError
from cranker.chain.node import Node
from cranker.chain.streaks import Streak
from cranker.chain.waking import Alarm
from cranker.ledger.audit import Auditor
from cranker.ledger.errors import LedgerError
from cranker.model.events import Emit, ReserveQuoted

log = structlog.get_logger()

_INTERVAL_S = 60.0
_FIRST_RETRY_S = 0.5
_MAX_RETRY_S = 10.0
_CATCH_UP_S = 30.0


class Reconciler:
    def __init__(
        self,
        node: Node,
        auditor: Auditor,
        wallets: Sequence[Pubkey],
        *,
        booked_up_to: Callable[[int], Awaitable[None]],
        emit: Emit,
    ) -> None:
        """`booked_up_to(slot)` returns once all that landed by then has been booked."""
        self._node, self._auditor, self._wallets = node, auditor, wallets
        self._booked_up_to, self._emit = booked_up_to, emit
        self.streak = Streak("reading balances")
        self._alarm = Alarm()
        self._slot = 0
        self._reserve_known = False

    def hurry(self) -> None:
        self._alarm.ring()

    async def run(self) -> None:
        retry_s = _FIRST_RETRY_S
        while True:
            if await self.reconcile():
                retry_s = _FIRST_RETRY_S
                await self._alarm.wait(_INTERVAL_S)
            else:
                await asyncio.sleep(retry_s)
                retry_s = min(_MAX_RETRY_S, retry_s * 2)

    async def reconcile(self) -> bool:
        try:
            if not self._reserve_known:
                self._emit(ReserveQuoted(await self._node.rent_exempt_lamports(0)))
                self._reserve_known = True
            read = await self._node.accounts(
                self._wallets, length=0, commitment="confirmed", min_slot=self._slot
            )
            self._slot = read.slot
            self.streak.worked()
            async with asyncio.timeout(_CATCH_UP_S):
                await self._booked_up_to(read.slot)
        except ChainError as error:
            self.streak.failed(error)
            log.info("audit_postponed", cause=str(error))
            return False
        except TimeoutError:
            log.info("audit_postponed", cause="statuses cannot be read")
            return False
        checked = [
            await self._check(wallet, read.slot, account.lamports if account else 0)
            for wallet, account in zip(self._wallets, read.value, strict=True)
        ]
        return all(checked)

    async def _check(self, wallet: Pubkey, slot: int, balance_lamports: int) -> bool:
        try:
            self._emit(await self._auditor.check(wallet, slot, balance_lamports))
        except (ChainError, LedgerError) as error:
            log.info("audit_postponed", wallet=wallet, cause=str(error))
            return False
        return True
