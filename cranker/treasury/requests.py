"""A withdrawal that the operator asks for, made through the daemon if one is running."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from threading import Thread

from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.accounts import payer_fault
from cranker.chain.errors import ChainError
from cranker.chain.keys.fuses import fuse_keys
from cranker.chain.retries import with_retries
from cranker.chain.rpc.node import Node
from cranker.control.client import ask
from cranker.control.protocol import ControlError, NoDaemon, NoSocket, Refused
from cranker.ledger.journal.withdrawals import Unbooked, booked_as
from cranker.ledger.storage.database import refuse_if_in_use
from cranker.model.records import Outcome
from cranker.settings import Settings
from cranker.treasury import pending, withdrawals
from cranker.treasury.offline import offline_session
from cranker.treasury.pending import NOT_FOUND, Pending, did_land
from cranker.treasury.sweep import sweep
from cranker.treasury.transfer_sender import DEADLINE_S, UnderWay
from cranker.treasury.transfers import FUSES_PER_SWEEP, TreasuryError, transfer_message
from cranker.treasury.withdrawals import Quote, Slip

Sent = Callable[[Slip], object]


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
            quotes = [await with_retries(partial(_with_fuses, node, *pair)) for pair in pairs]
    return [(terms, request.amount(terms)) for terms in quotes]


async def _with_fuses(node: Node, key: Keypair, terms: Quote) -> Quote:
    """The balance with what the fuses hold, and the fee with that of sweeping them."""
    fuses = [fuse.pubkey() for fuse in fuse_keys(key)]
    read = await node.accounts(fuses, length=0, commitment="confirmed", min_slot=terms.slot)
    moves = [
        (fuse, terms.wallet, account.lamports)
        for fuse, account in zip(fuses, read.value, strict=True)
        if account and not payer_fault(account)
    ]
    fee_lamports = terms.fee_lamports
    for at in range(0, len(moves), FUSES_PER_SWEEP):
        batch = moves[at : at + FUSES_PER_SWEEP]
        message = transfer_message(terms.wallet, batch, terms.blockhash.hash)
        fee_lamports += await node.fee_for(message)
    balance_lamports = terms.balance_lamports + sum(lamports for *_, lamports in moves)
    return replace(terms, balance_lamports=balance_lamports, fee_lamports=fee_lamports)


async def withdraw(
    settings: Settings, request: Request, *, sent: Sent, waiting: Callable[[], object]
) -> None:
    """`sent` is told of each transfer once it is confirmed. Hold each wallet's pending file."""
    if not request.empty:
        with suppress(NoDaemon):
            async with _node(settings) as node:
                await _each(settings, node, request, partial(_through_daemon, settings), sent)
            return
    async with offline_session(settings, request.wallets) as session:
        for landed in await session.settle_withdrawals():
            if request.lamports:
                raise did_land(landed.withdrawn_lamports, landed.signed.signature)
        if request.empty:
            await sweep(session, waiting)

        async def send(slip: Slip) -> Outcome:
            booking = await session.transfer_sender.withdraw(slip)
            with suppress(ChainError):  # a failure here would hide that the money has gone
                await session.audit()
            return session.bookings[booking.signed.order.nonce].outcome

        await _each(settings, session.node, request, send, sent, session.slot)


async def _each(
    settings: Settings,
    node: Node,
    request: Request,
    send: Callable[[Slip], Awaitable[Outcome]],
    sent: Sent,
    min_slot: int | None = None,
) -> None:
    for key in request.wallets:
        terms = await _quote(node, key, request, min_slot)
        if not (lamports := request.amount(terms)):
            continue
        slip = withdrawals.sign(key, terms, lamports)
        path = pending.path_of(settings.state_dir, terms.wallet)
        record = Pending(slip, terms.balance_lamports, terms.payee_lamports)
        pending.save(path, record)
        try:
            outcome = await send(slip)
        except (NoDaemon, NoSocket, Refused, UnderWay):
            if booked_as(settings.state_dir, slip.transaction().signatures[0]) is Unbooked.ABSENT:
                pending.save(path, None)
            raise
        if await record.landed(node, outcome, path):
            sent(slip)
            pending.save(path, None)
        else:
            pending.save(path, None)
            cost = "nothing" if outcome in NOT_FOUND else "only its fee"
            raise TreasuryError(
                f"the withdrawal {slip.signature} did not go through, and cost {cost}; try again"
            )


async def _through_daemon(settings: Settings, slip: Slip) -> Outcome:
    answer: Future[Outcome] = Future()

    def wait() -> None:
        try:
            answer.set_result(
                ask(settings.state_dir, "withdraw", Outcome, slip, timeout_s=DEADLINE_S + 30)
            )
        except ControlError as error:
            answer.set_exception(error)

    answer.set_running_or_notify_cancel()
    Thread(target=wait, daemon=True).start()  # Ctrl-C would wait for one of the loop's own threads
    try:
        return await asyncio.wrap_future(answer)
    except (NoDaemon, NoSocket, Refused):
        raise
    except ControlError as error:
        raise TreasuryError(
            f"{error}; the withdrawal {slip.signature} may still land, and the same command "
            "will find out without paying twice"
        ) from None


async def _quote(node: Node, key: Keypair, request: Request, min_slot: int | None = None) -> Quote:
    return await with_retries(lambda: withdrawals.quote(node, key, request.payee, min_slot))


def _node(settings: Settings) -> Node:
    return Node(settings.rpc_access, request_rate=settings.rpc_rate)
