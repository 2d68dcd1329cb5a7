from hypothesis import given, settings
from hypothesis import strategies as st

from cranker.engine.money.limits import LossLimit
from cranker.engine.money.risk import Risk
from cranker.model.constants import HOUR_S
from cranker.model.events import Audited, Stopping
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import Booking, LossHistory, Outcome, Recovered
from tests.engine.makers import address, order, signed
from tests.engine.player import Cranker
from tests.engine.world import BASE_FEE, Rival, World

HOURLY, TOTAL = 30_000, 50_000
WALLETS = (address("one"), address("two"))


def worst_fall(results, within_s):
    """By brute force: the greatest net loss of any interval of at most this length."""
    return max(
        (
            -sum(lamports for _, lamports in results[start : end + 1])
            for start in range(len(results))
            for end in range(start, len(results))
            if results[end][0] - results[start][0] <= within_s
        ),
        default=0,
    )


class Daemon:
    """The limits, its ledger and a chain, driven one step at a time."""

    def __init__(self):
        self.now, self.nonce = 0.0, 0
        self.flying, self.landed, self.booked, self.chain = [], [], [], []
        self.restart(0)

    def restart(self, _):
        fall = 0
        for booking in self.booked:
            fall = max(0, fall - booking.counted_lamports)
        history = LossHistory(fall, tuple((b.booked_at, b.counted_lamports) for b in self.booked))
        unsettled = (*self.flying, *(entry for entry, *_ in self.landed))
        policy = Policy(max_loss_per_hour_lamports=HOURLY, max_loss_lamports=TOTAL)
        self.risk = Risk(policy, WALLETS, Recovered(unsettled, history))
        for entry in unsettled:
            self.risk.hold(entry.order)

    def send(self, draw):
        fee = 5_000 + draw * 997 % 9_000
        while self.risk.refusal(order(fee_lamports=fee), self.now) is None:
            self.nonce += 1
            sent = order(nonce=self.nonce, fee_lamports=fee, wallet=WALLETS[self.nonce % 2])
            self.risk.hold(sent)
            self.flying.append(signed(sent))

    def land(self, draw):
        if self.flying:
            entry = self.flying.pop(draw % len(self.flying))
            outcome = (Outcome.WON, Outcome.LOST, Outcome.EARLY, Outcome.UNKNOWN)[draw // 7 % 4]
            reward = entry.order.reward_lamports * (outcome is Outcome.WON)
            self.chain.append((self.now, reward - entry.order.fee_lamports))
            self.landed.append((entry, outcome, len(self.chain), reward))

    def expire(self, draw):
        if self.flying:
            self._book(self.flying.pop(draw % len(self.flying)), Outcome.EXPIRED, None, 0, 0)

    def confirm(self, draw):
        for entry, outcome, slot, reward in self.landed[: draw + 1]:
            known = outcome is not Outcome.UNKNOWN
            self._book(entry, outcome, slot if known else None, entry.order.fee_lamports, reward)
        del self.landed[: draw + 1]

    def audit(self, draw):
        slot = self.landed[0][2] - 1 if self.landed else len(self.chain)
        self.risk.audit(Audited(WALLETS[draw % 2], slot, 10**9), {}, self.now)

    def wait(self, draw):
        self.now += draw * 70

    def _book(self, entry, outcome, slot, fee, reward):
        booking = Booking(entry, outcome, slot, fee * (slot is not None), 0, reward, self.now)
        self.booked.append(booking)
        self.risk.book(booking, self.now)


STEPS = ["send", "land", "land", "land", "expire", "confirm", "audit", "audit", "wait", "restart"]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 27)), min_size=40, max_size=120))
def test_no_order_of_outcomes_and_restarts_breaks_a_limit(steps):
    daemon = Daemon()
    for step, draw in steps:
        getattr(daemon, step)(draw)
    daemon.send(0)
    while daemon.flying:
        daemon.land(7)
    assert worst_fall(daemon.chain, HOUR_S) <= HOURLY
    assert worst_fall(daemon.chain, float("inf")) <= TOTAL


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.lists(st.integers(1, 12), min_size=3, max_size=6))
def test_the_whole_engine_keeps_its_limit_across_restarts(seed, lives_slots):
    world = World(seed=seed, drop=0.1, jitter_s=0.1)
    for number in range(8):
        world.open_run(front_run=number > 0, opener=address(f"opener {number}"), length=15)
    ours = Cranker(world, wallets=2, max_loss_per_hour_lamports=60_000)
    for slots in lives_slots:
        world.play(slots)
        ours.restart()
    world.play(20)
    assert 0 < ours.books.worst_fall() <= 60_000


@settings(max_examples=40)
@given(st.randoms(use_true_random=False))
def test_any_mix_of_conditions_keeps_the_limit_and_books_what_the_chain_charged(chance):
    pick = chance.choice
    world = World(pick(["classic", "today"]), drop=pick([0, 0.05, 0.3]), floor=pick([0, 1_500]))
    for _ in range(pick([1, 3, 8])):
        run = world.open_run(pick([9_000, 100_000]), pick([40, 10**6]), pick([200_000, 1_360_000]))
        if depth := pick([0, 1, 18]):
            Rival(world, run, 2_000, depth)
    ours = Cranker(
        world,
        wallets=pick([1, 3]),
        send_rate=pick([None, 5]),
        bundle_interval_s=pick([None, 0.2, 1.0]),
        max_loss_per_hour_lamports=200_000,
    )
    ours.missed_reads = pick([0, 0.3])
    world.play(30)
    ours.tell(Stopping())
    world.play(160)
    assert ours.books.worst_fall() <= 200_000
    assert sum(booking.profit_lamports for booking in ours.bookings) == ours.books.profit


def test_a_binding_limit_is_announced_and_lifts_after_an_hour():
    """A blown fuse holds what is left of its float until all that it signed has expired."""
    world = World()
    for number in range(40):
        world.open_run(front_run=True, opener=address(f"opener {number}"))
    ours = Cranker(world, max_loss_per_hour_lamports=150_000, max_loss_lamports=200_000)
    world.play(60)
    assert ours.halts[-1] is Reason.UNSETTLED
    world.play(500)
    assert ours.halts[-1] is Reason.HOURLY_LOSS_LIMIT
    unused = 4 * BASE_FEE  # a float, and as much for a twin
    assert 150_000 - unused < -ours.books.profit <= 150_000
    world.skip(HOUR_S)
    world.play(500)
    assert ours.halts[-2:] == [None, Reason.TOTAL_LOSS_LIMIT]
    assert 200_000 - unused < -ours.books.profit <= 200_000


def test_earlier_profit_does_not_widen_a_limit():
    limit = LossLimit(HOURLY, TOTAL, LossHistory())
    limit.count(10**6, at=0)
    limit.count(-10_000, at=1)
    assert limit.hourly_room_lamports(2) == HOURLY - 10_000
    assert limit.hourly_room_lamports(HOUR_S + 2) == HOURLY
    assert limit.total_room_lamports() == TOTAL - 10_000
