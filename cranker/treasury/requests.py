"""A withdrawal that the operator asks for, made through the daemon if one is running."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.errors import ChainError
from cranker.chain.fuses import fuse_keys
from cranker.chain.node import Node
from cranker.chain.retries import patiently
from cranker.control.client import ask
from cranker.control.protocol import ControlError, NoDaemon, Refused
from cranker.ledger.database import refuse_if_in_use
from cranker.model.records import Outcome
from cranker.settings import Settings
from cranker.treasury import withdrawals
from cranker.treasury.desk import Desk, open_desk
from cranker.treasury.sweep import sweep
from cranker.treasury.teller import DEADLINE_S, until
from cranker.treasury.transfers import FUSES_PER_SWEEP, TreasuryError, transfer_message
from cranker.treasury.withdrawals import Quote, Slip

_FAILURES = {
    Outcome.EXPIRED: "never landed, and nothing was sent; try again",
    Outcome.UNKNOWN: "may have landed, but the node cannot say; look at the balances",
}


@dataclass(frozen=True, slots=True)
class Request:
    wallets: Sequence[Keypair]
    payee: Pubkey
    lamports: int | None = None  # from each wallet; None for all that it can spare
    empty: bool = False  # sweep first, and keep nothing

    def amount(self, terms: Quote) -> int:
        """Raises if the wallet cannot send it. Zero if it was to send its spare, and has none."""
        kept = 0 if self.empty else terms.reserve_lamports
        if lamports := self.lamports or terms.spare_lamports(kept):
            terms.check(lamports, kept)
        return lamports


async def preview(settings: Settings, request: Request) -> list[tuple[Quote, int]]:
    if request.empty:  # it will need the folder, so a refusal comes before the question
        refuse_if_in_use(settings.state_dir)
    async with _node(settings) as node:
        quotes = [await _quote(node, key, request) for key in request.wallets]
        if request.empty:
            pairs = zip(request.wallets, quotes, strict=True)
            quotes = [await patiently(partial(_with_fuses, node, *pair)) for pair in pairs]
    return [(terms, request.amount(terms)) for terms in quotes]


async def _with_fuses(node: Node, key: Keypair, terms: Quote) -> Quote:
    """The balance with what the fuses hold, and the fee with that of sweeping them."""
    fuses = [fuse.pubkey() for fuse in fuse_keys(key)]
    read = await node.accounts(fuses, length=0, commitment="confirmed", min_slot=terms.slot)
    moves = [
        (fuse, terms.wallet, account.lamports)
        for fuse, account in zip(fuses, read.value, strict=True)
        if account
    ]
    fee_lamports = terms.fee_lamports
    for at in range(0, len(moves), FUSES_PER_SWEEP):
        batch = moves[at : at + FUSES_PER_SWEEP]
        message = transfer_message(terms.wallet, batch, terms.blockhash.hash)
        fee_lamports += await node.fee_for(message)
    balance_lamports = terms.balance_lamports + sum(lamports for *_, lamports in moves)
    return replace(terms, balance_lamports=balance_lamports, fee_lamports=fee_lamports)


async def withdraw(
    settings: Settings,
    request: Request,
    *,
    sent: Callable[[Slip], object],
    waiting: Callable[[], object],
) -> None:
    """`sent` is told of each transfer once it is confirmed."""
    if not request.empty:
        with suppress(NoDaemon):
            async with _node(settings) as node:
                await _each(node, request, partial(_through_daemon, settings), sent)
            return
    async with open_desk(settings, request.wallets) as desk:
        await _settle_earlier_withdrawals(desk, repeatable=request.lamports is None)
        if request.empty:
            await sweep(desk, waiting)

        async def send(slip: Slip) -> Outcome:
            nonce = (await desk.teller.withdraw(slip)).signed.order.nonce
            with suppress(ChainError):  # a failure here would hide that the money has gone
                await desk.audit()
            return desk.bookings[nonce].outcome

        await _each(desk.node, request, send, sent, desk.slot)


async def _each(
    node: Node,
    request: Request,
    send: Callable[[Slip], Awaitable[Outcome]],
    sent: Callable[[Slip], object],
    min_slot: int | None = None,
) -> None:
    for key in request.wallets:
        terms = await _quote(node, key, request, min_slot)
        if lamports := request.amount(terms):
            slip = withdrawals.sign(key, terms, lamports)
            if (outcome := await send(slip)) is not Outcome.WON:
                failure = _FAILURES.get(outcome, "failed, and cost only its fee; try again")
                raise TreasuryError(f"the withdrawal {slip.signature} {failure}")
            sent(slip)


async def _through_daemon(settings: Settings, slip: Slip) -> Outcome:
    try:
        return await asyncio.to_thread(
            ask, settings.state_dir, "withdraw", Outcome, slip, timeout_s=DEADLINE_S + 30
        )
    except (NoDaemon, Refused):
        raise
    except ControlError as error:
        raise TreasuryError(
            f"{error}; if it took the withdrawal {slip.signature}, that may still land, "
            "so look at the balances in two minutes before you try again"
        ) from None


async def _settle_earlier_withdrawals(desk: Desk, *, repeatable: bool) -> None:
    """A command that was interrupted is likely to be typed again."""
    earlier = [signed for signed in desk.ledger.recovered.unsettled if signed.order.payout]
    if not earlier:
        return

    async def ended() -> bool:
        return all(signed.order.nonce in desk.bookings for signed in earlier)

    await until(ended)
    await desk.audit()
    for signed in earlier:
        booking = desk.bookings[signed.order.nonce]
        if booking.withdrawn_lamports and not repeatable:
            raise TreasuryError(
                f"an interrupted withdrawal of {booking.withdrawn_lamports:,} lamports did land "
                f"({signed.signature}), so nothing more was sent; run this again if you want both"
            )


async def _quote(node: Node, key: Keypair, request: Request, min_slot: int | None = None) -> Quote:
    return await patiently(lambda: withdrawals.quote(node, key, request.payee, min_slot))


def _node(settings: Settings) -> Node:
    return Node(settings.rpc_access, request_rate=settings.rpc_rate)
