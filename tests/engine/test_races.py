"""Rivals, full blocks and bait, in a seeded simulation."""

import pytest

from cranker.engine.tuning import RIVAL_MEMORY_SLOTS
from cranker.model.policy import Selection
from cranker.model.reasons import Reason
from tests.engine.makers import address
from tests.engine.player import Cranker
from tests.engine.seeds import median_seed
from tests.engine.world import BASE_FEE, Rival, World


def race(rivals, slots=100, seed=0, **policy):
    world = World(seed=seed)
    run = world.open_run()
    others = [Rival(world, run, price, depth) for price, depth in rivals]
    world.play(5)
    ours = Cranker(world, **policy)
    world.play(slots)
    return world, run, ours, others


def prices(ours, last=20):
    return [transaction.price for transaction in ours.turns[-last:]]


def test_alone_the_bid_is_next_to_nothing():
    _, _, ours, _ = race([], slots=60)
    assert max(prices(ours, last=1_000)) <= 450


@median_seed
def test_eager_rivals_are_beaten_by_being_ahead_not_by_price(seed):
    world, run, ours, _ = race([(700, 1), (2_000, 1), (4_000, 1)], seed=seed)
    assert ours.books.turns >= 0.85 * world.runs[run].turns
    assert ours.books.profit >= 80_000 * 100
    assert max(prices(ours)) < 700


@pytest.mark.parametrize(
    ("runs", "wallets", "depth", "least_rate"), [(4, 1, 1, 7), (12, 3, 1, 18), (3, 1, 18, 5)]
)
@median_seed
def test_with_rivals_on_more_runs_than_it_can_win_it_wins_some(
    runs, wallets, depth, least_rate, seed
):
    world = World(seed=seed)
    for _ in range(runs):
        Rival(world, world.open_run(), 2_000, depth)
    world.play(2)
    ours = Cranker(world, wallets=wallets)
    world.play(40)
    assert ours.rate >= least_rate
    assert ours.books.waste <= 0.1


@pytest.mark.parametrize("depth", [4, 10, 18])
def test_a_pipelining_rival_is_outbid(depth):
    world, run, ours, _ = race([(3_000, depth)])
    _, _, capped, _ = race([(3_000, depth)], max_price_microlamports=400)
    assert ours.books.turns > world.runs[run].turns / 2
    assert ours.books.profit > max(0, capped.books.profit)
    assert max(prices(capped), default=0) <= 400


def test_the_stake_against_a_pipeline_grows_with_its_pace():
    def overtakes(head_start_slots):
        world = World("today", head_start_slots)
        run = world.open_run()
        Rival(world, run, 3_000, depth=30)
        world.play(head_start_slots)
        ours = Cranker(world)
        world.play(50)
        return ours.books.turns > world.runs[run].turns / 3 and ours.books.profit > 0

    assert sum(map(overtakes, range(0, 24, 3))) >= 6


def test_the_price_comes_down_when_the_rival_has_gone():
    world, _, ours, [rival] = race([(3_000, 18)], slots=30)
    assert min(prices(ours)) > 3_000
    rival.leave()
    world.play(RIVAL_MEMORY_SLOTS + 30)
    assert max(prices(ours)) <= 450


def test_no_bid_eats_into_the_least_profit():
    world = World(floor=5_000)
    world.open_run()
    ours = Cranker(world, min_profit_lamports=7_500)
    world.play(40)
    assert 12_400 < max(transaction.fee for transaction in ours.turns) <= 20_000 - 7_500


def test_a_rival_that_pays_more_than_a_turn_is_worth_is_left_to_it():
    _, run, ours, _ = race([(12_000, 18)])
    assert ours.reason(run) in (Reason.OUTBID, Reason.PLANNING)
    assert ours.books.spent == 0


@pytest.mark.parametrize(("seed", "head_start_slots"), [(0, 0), (1, 0), (2, 0), (0, 10), (1, 10)])
def test_two_copies_profit_together_and_neither_bleeds(seed, head_start_slots):
    world = World(seed=seed)
    world.open_run()
    first = Cranker(world, "first")
    world.play(head_start_slots)
    second = Cranker(world, "second")
    world.play(150)
    assert first.books.profit + second.books.profit > 0
    for copy in (first, second):
        assert copy.books.profit >= -20 * copy.books.spent / len(copy.books.entries)


@pytest.mark.parametrize("reward", [20_000, 200_000])
def test_a_front_run_run_costs_few_fees_while_the_others_are_turned(reward):
    world = World()
    bait, good = world.open_run(reward, front_run=True), world.open_run()
    ours = Cranker(world, max_loss_per_hour_lamports=150_000)
    world.play(400)
    assert 0 < sum(transaction.run == bait for transaction in ours.turns) <= 24
    assert ours.books.worst_fall() <= 150_000
    assert world.runs[good].turns > 7 * 400


def test_an_opener_who_cancels_under_our_pipeline_gets_one_turn_at_a_time():
    world, baiter = World(), address("baiter")
    ours = Cranker(world)
    for _ in range(30):
        run = world.open_run(opener=baiter)
        world.runs[run].cancels_at_first_turn = True
        ours.scan()
        world.play(5)
    failures = [transaction.run for transaction in ours.turns]
    assert 2 <= len(set(failures)) <= 5
    assert len(failures) <= len(set(failures)) + 2


def test_a_run_that_keeps_failing_on_chain_is_backed_off():
    world = World()
    run = world.open_run(failing_turn=5)
    ours = Cranker(world)
    world.play(300)
    assert ours.books.turns == 5
    assert ours.books.failures <= 6
    assert ours.reason(run) is Reason.BACKED_OFF


def test_a_rich_run_with_a_dear_rival_cannot_use_up_the_limit_or_halt_the_others():
    world = World()
    rich, honest = world.open_run(reward=10**8, front_run=True), world.open_run()
    Rival(world, rich, 3_000_000, depth=18)
    world.play(5)
    ours = Cranker(world)
    world.play(100)
    assert ours.halts == []
    assert ours.books.worst_fall() < 200_000
    assert world.runs[honest].turns > 600


def test_a_run_that_is_only_being_watched_leaves_the_wallet_to_the_others():
    world = World()
    contested, quiet = world.open_run(reward=20_001), world.open_run()

    def turn_unevenly():
        world.runs[contested].turns += (8, 8, 3)[world.slot % 3]
        world.runs[contested].last_slot = world.slot + 1

    world.on_slot.append(turn_unevenly)
    world.play(5)
    Cranker(world)
    world.play(15)
    assert world.runs[quiet].turns > 70


def test_a_rival_cannot_shut_an_honest_openers_new_run_out():
    world = World()
    for _ in range(4):
        world.open_run(front_run=True)
    ours = Cranker(world)
    world.play(1_000)
    new = world.open_run(length=30)
    world.play(800)
    assert world.runs[new].turns == 30
    assert ours.halts == []


def test_a_smaller_reward_than_planned_is_corrected_and_halts_nothing():
    world = World()
    run = world.open_run()
    ours = Cranker(world)
    world.play(10)
    world.runs[run].reward = 15_000
    world.play(30)
    assert ours.halts == []
    assert ours.books.turns > 280


def test_a_sponsored_run_with_a_tiny_reward_finds_a_wallet_that_can_pay():
    world = World()
    world.open_run(reward=1, length=10)
    sponsor = Selection(openers=frozenset({address("opener")}))
    ours = Cranker(world, wallets=2, sponsor=sponsor, sponsor_budget_per_hour_lamports=10**6)
    world.lamports[ours.wallets[0]] = 651_000
    world.play(15)
    assert ours.books.turns == 10


def test_a_price_floor_is_met_and_then_let_go():
    world = World(floor=5_000)
    world.open_run()
    ours = Cranker(world)
    world.play(60)
    assert ours.rate > 7
    assert 5_000 <= min(prices(ours)) <= max(prices(ours)) < 6_000
    world.floor = 0
    world.play(130)
    assert max(prices(ours)) <= 450


def test_under_a_floor_above_the_reward_nothing_is_paid():
    world = World(floor=20_000)
    run = world.open_run()
    ours = Cranker(world)
    world.play(60)
    assert ours.books.spent == 0
    assert ours.reason(run) is Reason.PRICE_FLOOR
    world.floor = 0
    world.play(120)
    assert ours.books.turns > 0


def test_sends_that_vanish_are_not_taken_for_full_blocks():
    world = World(drop=1.0)
    run = world.open_run()
    ours = Cranker(world)
    world.play(140)
    assert ours.reason(run) is Reason.STALLED
    world.drop = 0.0
    world.play(120)
    assert ours.books.turns > 800
    assert max(prices(ours)) < 1_000


def test_a_dearer_fee_drops_runs_that_no_longer_pay():
    world = World()
    ours = Cranker(world)
    world.play(5)
    world.base_fee = 142_500
    poor, rich = world.open_run(), world.open_run(reward=200_000, length=20)
    ours.scan()
    world.play(20)
    assert ours.reason(poor) is Reason.BELOW_FEE
    assert (world.runs[poor].turns, world.runs[rich].turns) == (0, 20)
    assert all(transaction.net > 0 for transaction in ours.turns)


def test_a_fee_that_rises_with_the_epoch_finds_nothing_in_flight():
    world = World()
    poor, rich = world.open_run(), world.open_run(reward=200_000)
    world.next_epoch_slot = world.slot + 30
    ours = Cranker(world, wallets=2)
    world.play(29)
    world.base_fee = 142_500
    world.play(1)
    world.next_epoch_slot += 432_000
    before = world.runs[poor].turns, world.runs[rich].turns
    world.play(15)
    assert before[0] == world.runs[poor].turns > 0
    assert before[1] < world.runs[rich].turns
    assert all(t.net > 0 for t in ours.turns if t.fee >= world.base_fee)


def test_a_sponsored_run_is_turned_at_a_loss_within_its_own_budget():
    world, sponsor = World(), address("sponsor")
    sponsored, other = world.open_run(reward=1_000, opener=sponsor), world.open_run(length=40)
    ours = Cranker(
        world,
        sponsor=Selection(openers=frozenset({sponsor})),
        sponsor_budget_per_hour_lamports=400_000,
        max_loss_per_hour_lamports=10 * BASE_FEE,
    )
    world.play(80)
    lost = -sum(b.profit_lamports for b in ours.bookings if b.signed.order.sponsored)
    assert 400_000 - 6 * BASE_FEE < lost <= 400_000  # what is left funds no further line
    assert ours.reason(sponsored) is Reason.SPONSOR_BUDGET
    assert world.runs[other].turns == 40


def test_runs_held_at_a_price_that_is_not_yet_known_leave_the_wallet_to_a_free_one():
    world = World(block_limit=60_000_000)
    for _ in range(2):
        Rival(world, world.open_run(units=50_000), 200_000, depth=10)
    free = world.open_run()
    world.play(5)
    ours = Cranker(world)
    ours.sampling_s = 15
    world.play(60)
    assert world.runs[free].turns > 0.8 * 8 * 60
