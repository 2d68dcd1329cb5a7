import asyncio

import pytest
from solders.hash import Hash
from solders.keypair import Keypair
from solders.transaction import Transaction

from cranker.chain.errors import RateLimited, Unavailable
from cranker.chain.replies import Blockhash
from cranker.model.actions import Deliver, Draft, Sign
from cranker.model.events import Journalled, RouteChanged, SendRefused, Withdrawn
from cranker.model.records import Recovered, Route, Shape
from cranker.sending.follower import Follower
from cranker.sending.quotes import Quoter
from cranker.sending.routes.bundle import BundleRoute
from cranker.sending.routes.rpc import RpcRoute
from cranker.sending.sender import Sender
from tests.ledger.samples import address, signed
from tests.support.waiting import until

WALLET, PROGRAM = Keypair(), address(9)


def turn(nonce):
    order = signed(nonce, wallet=WALLET.pubkey()).order
    return Sign((Draft(order, Shape(100_000, 65_536), ((address(7), address(8)),)),))


class Bench:
    """The node, the direct route and the journal, so that it knows which came first."""

    send_interval_s = 0.0
    endpoints = ()

    def __init__(self):
        self.steps, self.events, self.refusals = [], [], []
        self.writable = True

        def emit(event):
            if not isinstance(event, RouteChanged):
                self.events.append(event)

        self.sender = Sender(
            (RpcRoute(self), BundleRoute(None), self),
            PROGRAM,
            [WALLET],
            quoter=Quoter(self, PROGRAM, WALLET.pubkey(), slot_s=lambda: 0.0, emit=emit),
            follower=Follower(self, Recovered(), emit=emit),
            journal=self.journal,
            clock=lambda: 0.0,
            emit=emit,
        )

    async def latest_blockhash(self):
        return Blockhash(Hash.new_unique(), 240, 90)

    async def journal(self, batch):
        await asyncio.sleep(0)
        if self.writable:
            self.steps += [("journalled", entry.signature) for entry in batch]
        return self.writable

    def send_to(self, first_slot, wires):
        raise Unavailable("there is no connection to that leader")

    async def send(self, wire):
        if self.refusals:
            raise self.refusals.pop()
        transaction = Transaction.from_bytes(wire)
        transaction.verify()
        self.steps.append(("sent", transaction.signatures[0]))


@pytest.fixture
async def bench():
    bench = Bench()
    task = asyncio.create_task(bench.sender.run())
    yield bench
    assert not task.done()
    task.cancel()


def delivery(sign, route=Route.PLAIN):
    return Deliver(tuple(draft.order for draft in sign.drafts), route, 100)


async def test_a_turn_is_sent_only_once_it_is_journalled_and_then_unchanged(bench):
    bench.sender.deliver(delivery(sign := turn(1)))
    bench.sender.sign(sign)
    assert await until(lambda: bench.events) == [Journalled(frozenset({1}))]
    for _ in range(2):
        bench.sender.deliver(delivery(sign))
    await until(lambda: len(bench.steps) >= 3)
    assert [step for step, _ in bench.steps] == ["journalled", "sent", "sent"]
    assert len({signature for _, signature in bench.steps}) == 1


async def test_what_cannot_be_journalled_is_withdrawn(bench):
    bench.writable = False
    bench.sender.sign(turn(1))
    assert await until(lambda: bench.events) == [Withdrawn((1,))]
    assert bench.steps == []


async def test_a_signing_that_fails_at_once_does_not_hold_the_event_loop(bench):
    class Engine(list):
        """It signs again whatever is withdrawn."""

        def append(self, event):
            super().append(event)
            if len(self) < 100:
                bench.sender.sign(turn(1))

    bench.events = Engine()
    bench.sender.stop()
    bench.sender.sign(turn(1))
    assert len(await until(lambda: bench.events)) < 100


async def test_nothing_is_signed_after_a_stop(bench):
    bench.sender.sign(turn(1))
    bench.sender.stop()
    assert await until(lambda: bench.events) == [Withdrawn((1,))]
    assert bench.steps == []


@pytest.mark.parametrize(
    ("route", "retry_in_s", "throttled"), [(Route.PLAIN, 2.0, True), (Route.DIRECT, 0.2, False)]
)
async def test_a_send_that_nobody_took_is_reported(bench, route, retry_in_s, throttled):
    bench.refusals.append(RateLimited("too many", 2.0))
    bench.sender.sign(sign := turn(1))
    await until(lambda: bench.events)
    bench.sender.deliver(delivery(sign, route))
    await until(lambda: len(bench.events) == 2)
    assert bench.events[1] == SendRefused((1,), retry_in_s, throttled, route, 100)
