"""Signs orders, journals them, and only then sends them, spaced as the engine asked."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.transaction import Transaction

from cranker.chain.errors import ChainError, RateLimited
from cranker.chain.streaks import Streak
from cranker.clock import monotonic
from cranker.model.actions import Resend, Send
from cranker.model.events import Emit, RouteChanged, SendRefused, Withdrawn
from cranker.model.records import Order, Route, RunKey, Signed
from cranker.sending.follower import Follower
from cranker.sending.messages import order_message
from cranker.sending.quotes import Quoter
from cranker.sending.routes.bundle import BundleRoute
from cranker.sending.routes.carrier import Carrier

_MAX_QUEUED = 1_024
_RETRY_S = 0.2
_LANE_IDLE_S = 30.0
# A little under the engine's spacing, so that sends which the journal bunched up catch up again.
_GAP_SHARE = 0.8
_RATE_SHARE = 0.9  # the same for a route's rate
_NOTABLE_CHANGE = 0.005  # of a route's interval


@dataclass(slots=True)
class _Lane:
    """One run's sends, which must leave in order."""

    sent_at: float = 0.0
    refusals: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Sender:
    def __init__(
        self,
        carriers: Mapping[Route, Carrier],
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
        self._carriers, self._program_id = carriers, program_id
        self._keys = {key.pubkey(): key for key in keys}
        self._quoter, self._follower, self._journal = quoter, follower, journal
        self._clock, self._emit = clock, emit
        self._queue: asyncio.Queue[Send | Resend] = asyncio.Queue(_MAX_QUEUED)
        self._lanes: dict[RunKey, _Lane] = {}
        self._free_at = dict.fromkeys(carriers, 0.0)
        self._reported: dict[Route, RouteChanged] = {}
        self._stopped = False
        self.streak = Streak("sending")
        # The direct route says for itself why it cannot be used.
        self._streaks = {Route.PLAIN: self.streak, Route.BUNDLE: Streak("sending bundles")}

    def submit(self, action: Send | Resend) -> None:
        try:
            self._queue.put_nowait(action)
        except asyncio.QueueFull:
            self._withdraw([action])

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
        async with asyncio.TaskGroup() as sends:
            while True:
                batch = [await self._queue.get()]
                while not self._queue.empty():
                    batch.append(self._queue.get_nowait())
                for action in await self._prepare(batch):
                    spare = isinstance(action, Resend) and action.spare
                    lane = _Lane() if spare else self._lane(_orders(action)[0].run)
                    sends.create_task(self._send(action, lane, lane.refusals))

    async def _prepare(self, batch: list[Send | Resend]) -> list[Send | Resend]:
        """Sign and journal in one commit; return what may now be sent."""
        ready: list[Send | Resend] = []
        wires: list[tuple[Signed, bytes]] = []
        for action in batch:
            try:
                if isinstance(action, Send) and not self._stopped:
                    wires += await self._sign(action)
            except ChainError as error:
                self._refused(action, error)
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
        carrier = self._carriers[_route(send)]
        tip_account = await carrier.tip_account() if isinstance(carrier, BundleRoute) else None
        wires = []
        for draft in send.drafts:
            message = order_message(self._program_id, draft, recent.hash, tip_account)
            transaction = Transaction([self._keys[draft.order.payer]], message, recent.hash)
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

    async def _await_turn(self, action: Send | Resend, lane: _Lane, refusals: int) -> None:
        """Spaced from when the last send really left, so that a late timer bunches none."""
        route = _route(action)
        async with lane.turn:
            if lane.refusals != refusals:
                return  # it will be held back, so it must not delay the sends that follow
            at = max(monotonic(), lane.sent_at + _GAP_SHARE * action.gap_s, self._free_at[route])
            if interval_s := self._carriers[route].interval_s:
                self._free_at[route] = at + _RATE_SHARE * interval_s * action.copies
            if (wait_s := at - monotonic()) > 0:
                await asyncio.sleep(wait_s)
            lane.sent_at = monotonic()

    async def _send(self, action: Send | Resend, lane: _Lane, refusals: int) -> None:
        await self._await_turn(action, lane, refusals)
        orders, route = _orders(action), _route(action)
        wires = [wire for order in orders if (wire := self._follower.wire(order.nonce))]
        if self._stopped or len(wires) < len(orders):
            return
        if lane.refusals != refusals:
            # The turn ahead did not go out, so this one could only pay for being early.
            self._emit(SendRefused(_nonces(action), 0.0, throttled=True, route=route))
            return
        errors = await asyncio.gather(*(self._carry(action, wires) for _ in range(action.copies)))
        self.report_routes()
        if all(errors) and errors[0]:
            lane.refusals += 1
            self._refused(action, errors[0])
        elif streak := self._streaks.get(route):
            streak.worked()

    async def _carry(self, action: Send | Resend, wires: Sequence[bytes]) -> ChainError | None:
        carrier = self._carriers[_route(action)]
        try:
            await carrier.send(wires, next_leader_only=action.next_leader_only)
        except ChainError as error:
            return error
        return None

    def _refused(self, action: Send | Resend, error: ChainError) -> None:
        route = _route(action)
        nonces = () if isinstance(action, Resend) and action.spare else _nonces(action)
        if isinstance(error, RateLimited):
            self._emit(SendRefused(nonces, error.retry_after_s, throttled=True, route=route))
            return
        if streak := self._streaks.get(route):
            streak.failed(error)
        self._emit(SendRefused(nonces, _RETRY_S, throttled=False, route=route))

    def _withdraw(self, actions: Sequence[Send | Resend]) -> None:
        for action in actions:
            if isinstance(action, Send):
                self._emit(Withdrawn(_nonces(action)))


def _orders(action: Send | Resend) -> tuple[Order, ...]:
    return action.orders if isinstance(action, Resend) else tuple(d.order for d in action.drafts)


def _route(action: Send | Resend) -> Route:
    return action.route if isinstance(action, Resend) else action.drafts[0].order.route


def _nonces(action: Send | Resend) -> tuple[int, ...]:
    return tuple(order.nonce for order in _orders(action))
