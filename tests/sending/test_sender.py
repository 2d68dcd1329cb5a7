import asyncio

import pytest
from solders.hash import Hash
from solders.keypair import Keypair
from solders.transaction import Transaction

from cranker.chain.errors import RateLimited
from cranker.chain.replies import Blockhash
from cranker.model.actions import Draft, Resend, Send
from cranker.model.events import RouteChanged, SendRefused, Withdrawn
from cranker.model.records import Route, Shape
from cranker.sending.follower import Follower
from cranker.sending.quotes import Quoter
from cranker.sending.routes.rpc import RpcRoute
from cranker.sending.sender import Sender
from tests.ledger.samples import address, signed
from tests.support.waiting import until

WALLET, PROGRAM = Keypair(), address(9)


def turn(nonce, gap_s=0.0):
    order = signed(nonce, wallet=WALLET.pubkey()).order
    return Send((Draft(order, Shape(100_000, 65_536), ((address(7), address(8)),)),), gap_s)


class Bench:
    """Both the node and the journal, so that it knows which came first."""

    send_interval_s = 0.0
    endpoints = ()

    def __init__(self):
        self.steps, self.events, self.refusals = [], [], []
        self.writable = True

        def emit(event):
            if not isinstance(event, RouteChanged):
                self.events.append(event)

        self.sender = Sender(
            {Route.PLAIN: RpcRoute(self)},
            PROGRAM,
            [WALLET],
            quoter=Quoter(self, PROGRAM, WALLET.pubkey(), slot_s=lambda: 0.0, emit=emit),
            follower=Follower(self, (), emit=emit),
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


async def test_a_turn_is_journalled_once_before_it_is_sent_and_resent_unchanged(bench):
    send = turn(1)
    bench.sender.submit(send)
    await until(lambda: len(bench.steps) == 2)
    bench.sender.submit(Resend((send.drafts[0].order,), 0.0, Route.PLAIN))
    await until(lambda: len(bench.steps) == 3)
    assert [step for step, _ in bench.steps] == ["journalled", "sent", "sent"]
    assert len({signature for _, signature in bench.steps}) == 1


async def test_what_cannot_be_journalled_is_withdrawn(bench):
    bench.writable = False
    bench.sender.submit(turn(1))
    assert await until(lambda: bench.events) == [Withdrawn((1,))]
    assert bench.steps == []


async def test_nothing_is_signed_after_a_stop(bench):
    bench.sender.submit(turn(1))
    bench.sender.stop()
    assert await until(lambda: bench.events) == [Withdrawn((1,))]
    assert bench.steps == []


async def test_turns_behind_a_refused_one_are_held_back(bench):
    bench.refusals.append(RateLimited("too many", 2.0))
    bench.sender.submit(turn(1))
    bench.sender.submit(turn(2, gap_s=0.01))
    await until(lambda: len(bench.events) == 2)
    assert bench.events == [SendRefused((1,), 2.0, True), SendRefused((2,), 0.0, True)]
    assert [step for step, _ in bench.steps] == ["journalled"] * 2


async def test_turns_that_are_held_back_use_none_of_the_rate(bench):
    bench.send_interval_s = 0.2  # so that waiting out each would take minutes
    bench.refusals.append(RateLimited("too many", 0.0))
    for nonce in range(1_000):
        bench.sender.submit(turn(nonce))
    await until(lambda: len(bench.events) == 1_000)
    bench.sender.submit(turn(1_000))
    await until(lambda: bench.steps[-1][0] == "sent")
    assert [step for step, _ in bench.steps].count("sent") == 1
