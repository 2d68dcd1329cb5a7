"""Signs and journals what the engine orders, and sends it when the engine says."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.transaction import Transaction

from cranker.chain.errors import ChainError, RateLimited, Unavailable
from cranker.chain.streaks import Streak
from cranker.model.actions import Deliver, Draft, Sign
from cranker.model.events import Emit, Journalled, RouteChanged, SendRefused, Withdrawn
from cranker.model.records import Order, Route, Signed
from cranker.sending.follower import Follower
from cranker.sending.messages import order_message
from cranker.sending.quotes import Quoter
from cranker.sending.routes.bundle import BundleRoute
from cranker.sending.routes.direct import DirectRoute
from cranker.sending.routes.rpc import RpcRoute

_MAX_QUEUED = 1_024
_RETRY_S = 0.2
_NOTABLE_CHANGE = 0.005  # of a route's interval


class Sender:
    def __init__(
        self,
        routes: tuple[RpcRoute, BundleRoute, DirectRoute],
        program_id: Pubkey,
        keys: Sequence[Keypair],
        *,
        quoter: Quoter,
        follower: Follower,
        journal: Callable[[Sequence[Signed]], Awaitable[bool]],
        clock: Callable[[], float],
        emit: Emit,
    ) -> None:
        """`keys` are the wallets' and their fuses'. `journal` returns whether it wrote."""
        rpc, self._bundles, self._direct = routes
        self._carriers: Mapping[Route, RpcRoute | BundleRoute] = {
            Route.PLAIN: rpc,
            Route.BUNDLE: self._bundles,
        }
        self._program_id, self._keys = program_id, {key.pubkey(): key for key in keys}
        self._quoter, self._follower, self._journal = quoter, follower, journal
        self._clock, self._emit = clock, emit
        self._unsigned: asyncio.Queue[Sign] = asyncio.Queue(_MAX_QUEUED)
        self._unsent: asyncio.Queue[Deliver] = asyncio.Queue(_MAX_QUEUED)
        self._reported: dict[Route, RouteChanged] = {}
        self._stopped = False
        self.streak = Streak("sending")
        self._streaks = {Route.PLAIN: self.streak, Route.BUNDLE: Streak("sending bundles")}

    def sign(self, action: Sign) -> None:
        try:
            self._unsigned.put_nowait(action)
        except asyncio.QueueFull:
            self._emit(Withdrawn(tuple(draft.order.nonce for draft in action.drafts)))

    def deliver(self, action: Deliver) -> None:
        if self._stopped:
            return
        try:
            if action.route is Route.DIRECT:
                self._direct.send_to(action.first_slot, self._wires(action.orders))
            else:
                self._unsent.put_nowait(action)
        except (Unavailable, asyncio.QueueFull):
            self._refused(action, action.orders, _RETRY_S)

    def stop(self) -> None:
        self._stopped = True

    def report_routes(self) -> None:
        """Tell the engine of any route whose rate, cost or use has changed."""
        for route, carrier in self._carriers.items():
            new = RouteChanged(route, carrier.interval_s, carrier.usable, carrier.calls_per_send)
            old = self._reported.get(route)
            if (
                old is None
                or (old.usable, old.calls_per_send) != (new.usable, new.calls_per_send)
                or abs(new.interval_s - old.interval_s) > old.interval_s * _NOTABLE_CHANGE
            ):
                self._reported[route] = new
                self._emit(new)

    async def run(self) -> None:
        self.report_routes()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_signing())
            while True:
                action = await self._unsent.get()
                singly = [(order,) for order in action.orders]
                for orders in [action.orders] if action.route is Route.BUNDLE else singly:
                    tasks.create_task(self._carry(action, orders))

    async def _keep_signing(self) -> None:
        """All that waits goes into the journal in one commit."""
        while True:
            drafts = list((await self._unsigned.get()).drafts)
            while not self._unsigned.empty():
                drafts += self._unsigned.get_nowait().drafts
            nonces = [draft.order.nonce for draft in drafts]
            try:
                wires = [] if self._stopped else [await self._signed(draft) for draft in drafts]
            except ChainError as error:
                self._streaks[
                    Route.BUNDLE if drafts[-1].order.tip_lamports else Route.PLAIN
                ].failed(error)
                wires = []
            if wires and await self._journal([signed for signed, _ in wires]):
                for signed, wire in wires:
                    self._follower.follow(signed, wire)
                self._emit(Journalled(frozenset(nonces)))
            else:
                self._emit(Withdrawn(tuple(nonces)))
                await asyncio.sleep(_RETRY_S)  # the engine signs again, and that may fail at once

    async def _signed(self, draft: Draft) -> tuple[Signed, bytes]:
        recent, order = await self._quoter.blockhash(), draft.order
        tip_account = await self._bundles.tip_account() if order.tip_lamports else None
        message = order_message(self._program_id, draft, recent.hash, tip_account)
        signers = [self._keys[key] for key in message.signer_keys()]
        transaction = Transaction(signers, message, recent.hash)
        signature = transaction.signatures[0]
        signed = Signed(order, signature, recent.slot, recent.last_valid_height, self._clock())
        return signed, bytes(transaction)

    def _wires(self, orders: Sequence[Order]) -> list[bytes]:
        """Only the follower has the bytes, and it has only those that the journal holds."""
        return [wire for order in orders if (wire := self._follower.wire(order.nonce))]

    async def _carry(self, action: Deliver, orders: Sequence[Order]) -> None:
        if self._stopped or not (wires := self._wires(orders)):
            return
        try:
            await self._carriers[action.route].send(wires)
        except RateLimited as error:
            self._refused(action, orders, error.retry_after_s, throttled=True)
        except ChainError as error:
            self._streaks[action.route].failed(error)
            self._refused(action, orders, _RETRY_S)
        else:
            self._streaks[action.route].worked()

    def _refused(
        self,
        action: Deliver,
        orders: Sequence[Order],
        retry_in_s: float,
        *,
        throttled: bool = False,
    ) -> None:
        self.report_routes()
        nonces = tuple(order.nonce for order in orders)
        self._emit(SendRefused(nonces, retry_in_s, throttled, action.route, action.first_slot))
