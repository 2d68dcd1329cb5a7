"""Opens the ledger and the node for a command that moves money while no daemon runs."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.errors import Unavailable
from cranker.chain.retries import with_retries
from cranker.chain.rpc.node import Node
from cranker.ledger.audit.anchors import BOOKING_OVERLAP_S
from cranker.ledger.audit.auditor import Auditor
from cranker.ledger.audit.reconciler import Reconciler
from cranker.ledger.ledger import Ledger
from cranker.model.events import Audited, Event, ReserveQuoted
from cranker.model.records import Booking, Outcome
from cranker.sending.follower import Follower
from cranker.settings import Settings
from cranker.treasury.transfer_sender import TransferSender, until

_AUDIT_TRIES = 8
_AUDIT_PAUSE_S = 0.5


class OfflineSession:
    def __init__(
        self, node: Node, ledger: Ledger, wallets: Sequence[Keypair], settings: Settings
    ) -> None:
        self.node, self.ledger, self.wallets = node, ledger, wallets
        self.follower = Follower(node, ledger.recovered, emit=self._saw)
        self.transfer_sender = TransferSender(node, ledger, self.follower, self._book)
        self.transfer_sender.unsettled |= {
            signed.order.nonce: [] for signed in ledger.recovered.unsettled
        }
        self.auditor = Auditor(ledger, node, self.follower, lambda: settings)
        self._reconciler = Reconciler(node, self.auditor, wallets, emit=self._saw)
        self.audits: dict[Pubkey, Audited] = {}
        self.bookings: dict[int, Booking] = {}  # by nonce, as corrected
        self.rent_lamports = 0
        self.slot = 0  # no read from before this one will do

    async def audit(self) -> None:
        payouts = (booking for booking in self.bookings.values() if booking.signed.order.payout)
        if any(booking.outcome is Outcome.UNKNOWN for booking in payouts):
            await asyncio.sleep(BOOKING_OVERLAP_S)  # only a later audit ends the doubt

        async def reconcile() -> None:
            if not await self._reconciler.reconcile(self.slot):
                raise Unavailable("the balances cannot be read and compared with the books")

        pause_s = _AUDIT_PAUSE_S
        await with_retries(reconcile, attempts=_AUDIT_TRIES, first_s=pause_s, longest_s=pause_s)

    async def settle_withdrawals(self) -> list[Booking]:
        """Wait for those that an earlier process left unsettled. Returns those that paid."""
        earlier = [s.order.nonce for s in self.ledger.recovered.unsettled if s.order.payout]

        async def ended() -> bool:
            return all(nonce in self.bookings for nonce in earlier)

        if earlier:
            await until(ended)
            await self.audit()
        return [self.bookings[n] for n in earlier if self.bookings[n].withdrawn_lamports]

    def _saw(self, event: Event) -> None:
        self.transfer_sender.saw(event)
        match event:
            case Audited():
                self.audits[event.wallet] = event
                self.slot = max(self.slot, event.slot)
                self.bookings |= {c.after.signed.order.nonce: c.after for c in event.corrections}
            case ReserveQuoted(lamports):
                self.rent_lamports = lamports

    def _book(self, booking: Booking) -> None:
        self.ledger.book(booking)
        self.bookings[booking.signed.order.nonce] = booking
        self.slot = max(self.slot, booking.slot or 0)


@asynccontextmanager
async def offline_session(
    settings: Settings, wallets: Sequence[Keypair]
) -> AsyncIterator[OfflineSession]:
    """It holds the state folder's lock, and starts with an audit."""
    async with (
        Ledger(settings.state_dir, lambda _: None) as ledger,
        Node(
            settings.rpc_access,
            request_rate=settings.rpc_rate,
            send_rate=settings.send_rate,
            genesis=await ledger.genesis_hash(),
        ) as node,
    ):
        await ledger.bind(await node.genesis_hash(), settings.program_id)
        session = OfflineSession(node, ledger, wallets, settings)
        try:
            async with asyncio.TaskGroup() as group:
                following = group.create_task(session.follower.run())
                await session.audit()
                yield session
                following.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
