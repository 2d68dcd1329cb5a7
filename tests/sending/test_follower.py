import asyncio

import pytest

from cranker.chain.errors import Behind, RpcError, Unavailable
from cranker.chain.replies import AtSlot, Blockhash, Failure, Position, Status
from cranker.curta import error_name
from cranker.model.events import Lapsed, StatusesRead
from cranker.model.records import NO_RUN, Payout, Recovered
from cranker.sending.follower import Follower
from tests.ledger.samples import OTHER_WALLET, WALLET, signed
from tests.support.waiting import until

SENT = signed(1)  # its blockhash is of slot 90, and valid to height 240
NO_HISTORY = RpcError("no history", -32011)


class Chain:
    """A node with a status cache of 300 slots, and history from `first_slot`."""

    def __init__(self, slot, *, landed_slot=None, first_slot=0, history_error=None):
        self.slot, self.landed_slot, self.first_slot = slot, landed_slot, first_slot
        self.history_error = history_error
        self.error = self.failure = None
        self.confirmed, self.cache_slots = True, 300
        self.serves_it = False
        self.lag_slots = self.looks = self.positions = 0

    async def statuses(self, signatures, *, history=False, min_slot=None):
        self.looks += 1
        if error := self.error or (history and self.history_error):
            raise error
        slot = self.slot - self.lag_slots
        if slot < (min_slot or 0):
            raise Behind("not there yet")
        oldest = min(self.first_slot, slot - 300) if history else slot - self.cache_slots
        seen = self.landed_slot is not None and oldest <= self.landed_slot <= slot
        status = Status(self.landed_slot, self.failure, self.confirmed) if seen else None
        return AtSlot(slot, [status] * len(signatures))

    async def position(self):
        self.positions += 1
        return Position(self.slot, self.slot)

    async def latest_blockhash(self, binding=True):
        return Blockhash(None, self.slot + 150, self.slot)

    async def transaction(self, signature):
        return Status(self.landed_slot, self.failure, True) if self.serves_it else None

    async def first_available_block(self):
        return self.first_slot


class Following:
    def __init__(self, chain, sent, audited_slots):
        self.chain, self.events = chain, []
        recovered = Recovered((sent,), audited_slots=audited_slots)
        self.follower = Follower(chain, recovered, emit=self.events.append)

    def ending(self):
        self.follower.nudge()
        for event in self.events:
            if isinstance(event, Lapsed):
                return "expired" if event.proved else "unknown"
            if isinstance(event, StatusesRead) and any(each.confirmed for each in event.landings):
                return "landed"
        return None

    async def looks(self, count):
        enough = self.chain.looks + count
        await until(lambda: self.ending() or self.chain.looks >= enough)


@pytest.fixture
async def follow(monkeypatch):
    monkeypatch.setattr("cranker.sending.follower._POSITION_POLL_S", 0.01)
    tasks = []

    def start(chain, sent=SENT, audited_slots=()):
        following = Following(chain, sent, audited_slots)
        tasks.append(asyncio.create_task(following.follower.run()))
        return following

    yield start
    for task in tasks:
        assert not task.done()
        task.cancel()


@pytest.mark.parametrize(
    ("chain", "ending"),
    [
        (Chain(241), "expired"),
        (Chain(241, history_error=NO_HISTORY), "expired"),
        (Chain(241, history_error=Unavailable("HTTP 403")), "expired"),
        (Chain(241, landed_slot=240), "landed"),
        (Chain(9_000), "expired"),
        (Chain(9_000, landed_slot=100), "landed"),
        (Chain(9_000, landed_slot=100, first_slot=5_000), "unknown"),
        (Chain(9_000, landed_slot=100, history_error=NO_HISTORY), "unknown"),
        (Chain(9_000, history_error=RpcError("not on your plan", -32000)), "unknown"),
    ],
)
async def test_it_is_expired_only_if_a_node_can_see_every_slot_since_signing(follow, chain, ending):
    assert await until(follow(chain).ending) == ending


@pytest.mark.parametrize(("history_error", "ending"), [(None, "expired"), (NO_HISTORY, "unknown")])
async def test_only_history_proves_that_a_payout_expired(follow, history_error, ending):
    payout = signed(1, payout=Payout(WALLET, 1))
    assert await until(follow(Chain(241, history_error=history_error), payout).ending) == ending


async def test_a_node_that_finds_nothing_without_history_is_soon_always_asked_with_it(follow):
    chain = Chain(101, landed_slot=100)
    chain.cache_slots, chain.serves_it = 0, True
    following = follow(chain)
    await until(lambda: following.ending() == "landed")
    following.events.clear()
    following.follower.follow(signed(2), b"")
    await until(following.ending)
    assert not any(event.missing for event in following.events)


@pytest.mark.parametrize(("payout", "ending"), [(None, "expired"), (Payout(WALLET, 1), "landed")])
async def test_a_status_that_no_block_bears_out_is_believed_only_of_a_payment(
    follow, payout, ending
):
    chain = Chain(101, landed_slot=100)
    chain.cache_slots = 0
    following = follow(chain, signed(1, payout=payout))
    await following.looks(2)
    chain.slot = 241
    assert await until(following.ending) == ending


async def test_a_failed_call_is_not_an_answer(follow):
    chain = Chain(9_000, landed_slot=100)
    chain.error = Unavailable("down")
    following = follow(chain)
    await following.looks(10)
    assert following.events == []
    chain.error = None
    assert await until(following.ending) == "landed"


async def test_a_lagging_nodes_silence_proves_nothing(follow):
    chain = Chain(241, landed_slot=239)
    chain.lag_slots = 5
    following = follow(chain)
    await following.looks(30)
    assert following.ending() is None
    chain.lag_slots = 0
    assert await until(following.ending) == "landed"


async def test_history_that_comes_back_in_time_fills_the_gap(follow):
    chain = Chain(9_000, history_error=NO_HISTORY)
    chain.position = lambda: asyncio.sleep(0, Position(9_000, 200))
    chain.latest_blockhash = lambda binding: asyncio.sleep(0, Blockhash(None, 350, 9_000))
    following = follow(chain)
    await following.looks(3)
    chain.history_error = None
    del chain.position, chain.latest_blockhash
    assert await until(following.ending) == "expired"


async def test_an_audit_waits_for_what_has_landed_but_may_yet_die_with_its_fork(follow):
    chain = Chain(101, landed_slot=100)
    chain.confirmed = False
    following = follow(chain)
    await following.follower.caught_up(99)
    waiting = asyncio.create_task(following.follower.caught_up(100))
    await following.looks(5)
    assert not waiting.done()

    chain.landed_slot = None
    await waiting
    chain.slot = 241
    assert await until(following.ending) == "expired"


async def test_a_dormant_transaction_is_asked_about_a_few_times_in_its_life(follow):
    chain = Chain(95)
    following = follow(chain)
    await until(lambda: following.events)
    for slot in range(100, 250, 10):
        await following.follower.caught_up(chain.slot)
        chain.slot, reviews = slot, chain.positions
        await until(lambda reviews=reviews: following.ending() or chain.positions > reviews + 1)
    chain.slot = 241
    assert await until(following.ending) == "expired"
    assert chain.looks <= 5


async def test_transactions_expire_on_a_node_that_does_not_tell_its_height(follow):
    async def refused():
        chain.positions += 1
        raise RpcError("Method not found", -32601)

    chain = Chain(240)
    chain.position = refused
    following = follow(chain)
    await until(lambda: chain.positions > 2)
    assert following.ending() is None
    chain.slot = 391
    assert await until(following.ending) == "expired"


async def test_an_audit_can_have_dormant_transactions_asked_about_at_once(follow):
    chain = Chain(95)
    following = follow(chain)
    await until(lambda: following.events)
    chain.slot, chain.landed_slot = 100, 99
    await following.follower.caught_up(100)
    assert following.ending() is None
    await following.follower.caught_up(100, dormant_too=True)
    assert following.ending() == "landed"


async def test_a_status_that_stays_processed_under_confirmed_blocks_is_booked(follow):
    chain = Chain(107, landed_slot=100)
    chain.confirmed = False
    following = follow(chain)
    await following.looks(5)
    assert following.ending() is None
    chain.slot = 108
    assert await until(following.ending) == "landed"


@pytest.mark.parametrize(
    ("audited", "ending"),
    [((WALLET, 100), "expired"), ((WALLET, 99), "landed"), ((OTHER_WALLET, 100), "landed")],
)
async def test_a_payer_short_of_rent_paid_nothing_if_its_slots_audit_missed_no_fee(
    follow, audited, ending
):
    chain = Chain(101, landed_slot=100)
    chain.failure = Failure("InsufficientFundsForRent")
    assert await until(follow(chain, audited_slots=(audited,)).ending) == ending


@pytest.mark.parametrize(
    ("order", "failure", "failed_transfer", "code"),
    [
        ({}, Failure("InsufficientFundsForRent"), True, None),
        ({}, Failure("Custom", 4, 1), True, None),
        ({}, Failure("Custom", 3, 6015), False, 6015),
        ({}, Failure("MaxLoadedAccountsDataSizeExceeded"), False, None),
        ({"turn_count": 3}, Failure("Custom", 5, 6015), False, 6015),
        ({"turn_count": 3}, Failure("Custom", 6, 1), True, None),
        ({"turn_count": 0}, Failure("Custom", 3, 6001), False, 6001),
        ({"turn_count": 0, "run": NO_RUN}, Failure("Custom", 3, 1), True, None),
        ({"transfers": ()}, Failure("InsufficientFundsForRent"), False, None),
    ],
)
async def test_a_failed_transfer_is_told_from_a_failed_turn(
    follow, order, failure, failed_transfer, code
):
    chain = Chain(101, landed_slot=100)
    chain.failure = failure
    following = follow(chain, signed(1, **{"transfers": ((WALLET, 15_000),)} | order))
    await until(following.ending)
    [landing] = following.events[0].landings
    assert not landing.succeeded
    assert (landing.failed_transfer, landing.error_code) == (failed_transfer, code)
    assert landing.error.startswith(error_name(failure.code) if failure.code else failure.name)
