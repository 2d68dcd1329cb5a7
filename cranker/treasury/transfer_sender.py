"""Sends journalled transfers until they end, and books them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from cranker.chain.errors import ChainError
from cranker.chain.rpc.node import Node
from cranker.ledger.journal import withdrawals
from cranker.ledger.journal.moves import as_quoted
from cranker.ledger.ledger import Ledger
from cranker.model.events import Lapsed, StatusesRead
from cranker.model.records import Booking, Outcome, Payout, Signed
from cranker.sending.follower import Follower
from cranker.treasury.transfers import TreasuryError, transfer_order
from cranker.treasury.withdrawals import Slip

DEADLINE_S = 300.0  # several lives of a blockhash
_POLL_S = 0.5


class UnderWay(TreasuryError):
    """An earlier withdrawal from this wallet is unsettled, so its balance cannot be trusted."""


class TransferSender:
    """Sends and books transfers. Its `saw` must be given every event from the follower."""

    def __init__(
        self, node: Node, ledger: Ledger, follower: Follower, book: Callable[[Booking], None]
    ) -> None:
        self._node, self._ledger, self._follower, self._book = node, ledger, follower, book
        self.unsettled: dict[int, list[Booking]] = {}  # by nonce: where its booking is to go

    def saw(self, fact: object) -> None:
        match fact:
            case StatusesRead(landings=landings) if self.unsettled:
                for landing in landings:
                    if landing.confirmed:
                        self._end(as_quoted(landing, self._ledger.clock()))
            case Lapsed(signed, proved):
                outcome = Outcome.EXPIRED if proved else Outcome.UNKNOWN
                self._end(Booking(signed, outcome, None, 0, 0, 0, self._ledger.clock()))

    async def withdraw(self, slip: Slip) -> Booking:
        """The journal takes one withdrawal from a wallet at a time, so none is sent twice."""
        transaction = slip.transaction()
        order = transfer_order(transaction.message.account_keys[0], slip.fee_lamports)
        signed = Signed(
            replace(order, payout=Payout(slip.payee_address, slip.lamports)),
            transaction.signatures[0],
            slip.blockhash_slot,
            slip.last_valid_height,
            self._ledger.clock(),
        )
        admit = partial(withdrawals.admit, signed=signed, balance_slot=slip.balance_slot)
        if not await self._ledger.transact(admit):
            raise UnderWay(
                f"another withdrawal from {slip.wallet} is under way, so this one was not sent; "
                "look at the balance in a minute"
            )
        [booking] = await self.send([(signed, bytes(transaction))])
        return booking

    async def send(self, journalled: Sequence[tuple[Signed, bytes]]) -> list[Booking]:
        bookings: list[Booking] = []
        for signed, wire in journalled:
            self.unsettled[signed.order.nonce] = bookings
            self._follower.follow(signed, wire)

        async def ended() -> bool:
            for signed, _ in journalled:
                if wire := self._follower.wire(signed.order.nonce):
                    with suppress(ChainError):  # the same bytes go again until they land or expire
                        await self._node.send(wire)
            return len(bookings) == len(journalled)

        await until(ended)
        return bookings

    def _end(self, booking: Booking) -> None:
        if (bookings := self.unsettled.pop(booking.signed.order.nonce, None)) is not None:
            self._book(booking)
            bookings.append(booking)


async def until(done: Callable[[], Awaitable[bool]]) -> None:
    try:
        async with asyncio.timeout(DEADLINE_S):
            while not await done():  # noqa: ASYNC110 (only the node can tell)
                await asyncio.sleep(_POLL_S)
    except TimeoutError:
        raise TreasuryError(
            f"the node has shown no transaction's end in {DEADLINE_S:g} s, and the journal keeps "
            "what is unsettled, which may yet land; check CRANKER_RPC_URL"
        ) from None
