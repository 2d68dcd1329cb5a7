"""The daemon's withdrawals: automatic payouts, and those requested over the control socket."""

import asyncio
from collections.abc import Callable, Sequence
from math import inf

import structlog
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.errors import ChainError
from cranker.chain.rpc.node import Node
from cranker.chain.wakeup import Wakeup
from cranker.clock import monotonic
from cranker.control.protocol import Refused
from cranker.ledger.audit.anchors import BOOKING_OVERLAP_S
from cranker.ledger.errors import LedgerError
from cranker.model.actions import Book, HaltChanged
from cranker.model.events import Audited
from cranker.model.records import Booking, Outcome
from cranker.settings import Settings, SettingsError
from cranker.treasury import withdrawals
from cranker.treasury.transfer_sender import TransferSender, UnderWay
from cranker.treasury.transfers import TreasuryError
from cranker.treasury.withdrawals import Slip, own_addresses, payee_fault

log = structlog.get_logger()

LEAST_PAYOUT_LAMPORTS = 10_000_000  # so that its fee is about one part in 2,000
_RETRY_S = 30.0
_AFTER_FAILURE_S = 3600.0  # one that lands and fails costs a fee each time


class Payouts:
    def __init__(
        self,
        node: Node,
        transfer_sender: TransferSender,
        wallets: Sequence[Keypair],
        *,
        settings: Callable[[], Settings],
        halted: Callable[[], bool],
        audit_soon: Callable[[], None],
    ) -> None:
        payout = settings().payout
        if payout and (fault := payee_fault(payout, None, own_addresses(wallets))):
            raise SettingsError(f"CRANKER_PAYOUT {fault}")
        self._node, self._transfer_sender, self._settings = node, transfer_sender, settings
        self._halted, self._audit_soon = halted, audit_soon
        self._keys = {key.pubkey(): key for key in wallets}
        self._audits: dict[Pubkey, Audited] = {}
        self._waits_until = dict.fromkeys(self._keys, -inf)
        self._wakeup = Wakeup()

    def saw(self, fact: object) -> None:
        self._transfer_sender.saw(fact)
        match fact:
            case Audited():
                self._audits[fact.wallet] = fact
                for correction in fact.corrections:
                    if correction.after.outcome is not correction.before.outcome:
                        _tell(correction.after)
                self._wakeup.notify()
            case HaltChanged():
                self._wakeup.notify()
            case Book(booking) if booking.signed.order.payout:
                _tell(booking)
                self._audit_soon()
                if booking.outcome is Outcome.UNKNOWN:  # only a later audit ends the doubt
                    asyncio.get_running_loop().call_later(BOOKING_OVERLAP_S, self._audit_soon)

    async def withdraw(self, slip: Slip) -> Outcome:
        """The control socket's `withdraw`."""
        if self._settings().dry_run:
            raise Refused("the daemon is in a dry run, and sends nothing; stop it first")
        if slip.wallet not in map(str, self._audits):
            raise Refused(f"the daemon does not use {slip.wallet}, or has yet to read its balance")
        try:
            return (await self._transfer_sender.withdraw(slip)).outcome
        except (TreasuryError, LedgerError) as error:
            raise Refused(str(error)) from None

    async def run(self) -> None:
        while True:
            await self._wakeup.wait(None)
            for wallet in list(self._audits):
                if self._due(wallet):
                    await self._pay_out(wallet)

    def _due(self, wallet: Pubkey) -> bool:
        settings = self._settings()
        surplus = self._audits[wallet].balance_lamports - settings.working_balance
        return (
            settings.payout is not None
            and surplus >= LEAST_PAYOUT_LAMPORTS
            and monotonic() >= self._waits_until[wallet]
            and not (settings.dry_run or self._halted())
        )

    async def _pay_out(self, wallet: Pubkey) -> None:
        settings, key = self._settings(), self._keys[wallet]
        assert settings.payout is not None
        try:
            terms = await withdrawals.quote(
                self._node, key, settings.payout, self._audits[wallet].slot, guarded=True
            )
            kept = max(settings.working_balance, terms.reserve_lamports)
            if terms.balance_lamports - kept < LEAST_PAYOUT_LAMPORTS or self._halted():
                return
            lamports = terms.spare_lamports(kept)
            # If another daemon with this key pays the same surplus first, this one fails.
            slip = withdrawals.sign(key, terms, lamports, max(1, kept - lamports // 2))
            booking = await self._transfer_sender.withdraw(slip)
            if booking.fee_lamports and not booking.withdrawn_lamports:
                self._waits_until[wallet] = monotonic() + _AFTER_FAILURE_S
        except UnderWay:
            return  # its end brings another audit
        except (ChainError, LedgerError, TreasuryError) as error:
            self._waits_until[wallet] = monotonic() + _RETRY_S
            log.warning("payout_postponed", wallet=wallet, cause=str(error))


def _tell(booking: Booking) -> None:
    if payout := booking.signed.order.payout:
        (log.info if booking.outcome is Outcome.WON else log.warning)(
            "paid_out" if booking.outcome is Outcome.WON else "payout_missed",
            wallet=booking.signed.order.wallet,
            payee=payout.payee,
            lamports=payout.lamports,
            outcome=booking.outcome.value,
            signature=str(booking.signed.signature),
        )
