"""Signs orders, journals them, and only then sends them, spaced as the engine asked."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from time import monotonic

from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.transaction import Transaction

from cranker.chain.bundles import BundleEngine
from cranker.chain.errors import ChainError, RateLimited
from cranker.chain.node import Node
from cranker.chain.streaks import Streak
from cranker.model.actions import Resend, Send
from cranker.model.events import Emit, SendRate, SendRefused, Withdrawn
from cranker.model.records import Order, Route, RunKey, Signed
from cranker.sending.follower import Follower
from cranker.sending.messages import order_message
from cranker.sending.quotes import Quoter

_MAX_QUEUED = 1_024
_RETRY_S = 0.2
_LANE_IDLE_S = 30.0
# A little under the engine's spacing, so that sends which the journal bunched up catch up again.
_GAP_SHARE = 0.9


@dataclass(slots=True)
class _Lane:
    """One run's sends, which must leave in order."""

    sent_at: float = 0.0
    refusals: int = 0


class Sender:
    def __init__(
        self,
        node: Node,
        bundles: BundleEngine | None,
        program_id: Pubkey,
        wallets: Sequence[Keypair],
        *,
        quoter: Quoter,
        follower: Follower,
        journal: Callable[[Sequence[Signed]], Awaitable[bool]],
        clock: Callable[[], float],
        emit: Emit,
    ) -> None:
        """`journal` returns whether the entries are on disk."""
        self._node, self._bundles, self._program_id = node, bundles, program_id
        self._keys = {key.pubkey(): key for key in wallets}
        self._quoter, self._follower, self._journal = quoter, follower, journal
        self._clock, self._emit = clock, emit
        self._queue: asyncio.Queue[Send | Resend] = asyncio.Queue(_MAX_QUEUED)
        self._lanes: dict[RunKey, _Lane] = {}
        self._plain_sent_at = 0.0
        self._interval_s = 0.0
        self._stopped = False
        self.streak = Streak("sending")
        self._sends = {Route.PLAIN: self.streak, Route.BUNDLE: Streak("sending bundles")}

    def submit(self, action: Send | Resend) -> None:
        try:
            self._queue.put_nowait(action)
        except asyncio.QueueFull:
            self._withdraw([action])

    def stop(self) -> None:
        self._stopped = True

    async def run(self) -> None:
        self._report_rate()
        async with asyncio.TaskGroup() as sends:
            while True:
                batch = [await self._queue.get()]
                while not self._queue.empty():
                    batch.append(self._queue.get_nowait())
                for action in await self._prepare(batch):
                    orders = _orders(action)
                    lane = self._lane(orders[0].run)
                    at = self._schedule(lane, orders[0].route, action.gap_s)
                    sends.create_task(self._send(orders, lane, lane.refusals, at))

    async def _prepare(self, batch: list[Send | Resend]) -> list[Send | Resend]:
        """Sign and journal in one commit; return what may now be sent."""
        ready: list[Send | Resend] = []
        wires: list[tuple[Signed, bytes]] = []
        for action in batch:
            try:
                if isinstance(action, Send) and not self._stopped:
                    wires += await self._sign(action)
            except ChainError as error:
                self._refused(_orders(action), error)
                self._withdraw([action])
            else:
                ready.append(action)
        if self._stopped or (wires and not await self._journal([signed for signed, _ in wires])):
            self._withdraw(ready)
            return []
        for signed, wire in wires:
            self._follower.follow(signed, wire)
        return ready

    async def _sign(self, send: Send) -> list[tuple[Signed, bytes]]:
        recent = await self._quoter.blockhash()
        tip_account = None
        if self._bundles and send.drafts[0].order.route is Route.BUNDLE:
            tip_account = random.choice(await self._bundles.tip_accounts())
        wires = []
        for draft in send.drafts:
            message = order_message(self._program_id, draft, recent.hash, tip_account)
            transaction = Transaction([self._keys[draft.order.wallet]], message, recent.hash)
            signed = Signed(
                draft.order,
                transaction.signatures[0],
                recent.slot,
                recent.last_valid_height,
                self._clock(),
            )
            wires.append((signed, bytes(transaction)))
        return wires

    def _lane(self, run: RunKey) -> _Lane:
        if run not in self._lanes:
            idle_since = monotonic() - _LANE_IDLE_S
            self._lanes = {k: lane for k, lane in self._lanes.items() if lane.sent_at > idle_since}
            self._lanes[run] = _Lane()
        return self._lanes[run]

    def _schedule(self, lane: _Lane, route: Route, gap_s: float) -> float:
        at = max(monotonic(), lane.sent_at + _GAP_SHARE * gap_s)
        if route is Route.PLAIN:
            at = self._plain_sent_at = (
                max(at, self._plain_sent_at + _GAP_SHARE * self._interval_s)
                if self._interval_s
                else at
            )
        lane.sent_at = at
        return at

    async def _send(self, orders: Sequence[Order], lane: _Lane, refusals: int, at: float) -> None:
        if (wait_s := at - monotonic()) > 0:
            await asyncio.sleep(wait_s)
        wires = [wire for order in orders if (wire := self._follower.wire(order.nonce))]
        if self._stopped or len(wires) < len(orders):
            return
        if lane.refusals != refusals:
            # The turn ahead did not go out, so this one could only pay for being early.
            self._emit(SendRefused(_nonces(orders), 0.0, throttled=True))
            return
        try:
            if self._bundles and orders[0].route is Route.BUNDLE:
                await self._bundles.send(wires)
            else:
                await self._node.send(wires[0])
        except ChainError as error:
            lane.refusals += 1
            self._refused(orders, error)
        else:
            self._sends[orders[0].route].worked()
        self._report_rate()

    def _refused(self, orders: Sequence[Order], error: ChainError) -> None:
        if isinstance(error, RateLimited):
            self._emit(SendRefused(_nonces(orders), error.retry_after_s, throttled=True))
        else:
            self._sends[orders[0].route].failed(error)
            self._emit(SendRefused(_nonces(orders), _RETRY_S, throttled=False))

    def _withdraw(self, actions: Sequence[Send | Resend]) -> None:
        for action in actions:
            if isinstance(action, Send):
                self._emit(Withdrawn(_nonces(_orders(action))))

    def _report_rate(self) -> None:
        interval_s = self._node.send_interval_s
        if abs(interval_s - self._interval_s) > self._interval_s / 200:
            self._interval_s = interval_s
            self._emit(SendRate(interval_s))


def _orders(action: Send | Resend) -> tuple[Order, ...]:
    return action.orders if isinstance(action, Resend) else tuple(d.order for d in action.drafts)


def _nonces(orders: Sequence[Order]) -> tuple[int, ...]:
    return tuple(order.nonce for order in orders)
