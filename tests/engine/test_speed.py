"""The pipeline in a seeded simulation. Rates are turns a simulated slot, not timings."""

import pytest

from cranker.model.events import HeadsRead
from cranker.model.reasons import Reason
from cranker.model.records import Outcome, Route
from tests.engine.player import Cranker
from tests.engine.seeds import median_seed
from tests.engine.world import World

LOSSY = {"drop": 0.2, "jitter_s": 0.21}
UNTUNED = {"slot_s": 0.3, "account_limit": 16_000_000, "leader_delay_s": 0.025, "jitter_s": 0.025}


@pytest.mark.parametrize(
    ("profile", "overrides", "least_rate"),
    [("classic", {}, 7.6), ("today", {}, 13), ("classic", UNTUNED, 10)],
)
@median_seed
def test_one_run_is_turned_near_the_limit(profile, overrides, least_rate, seed):
    world = World(profile, seed=seed, **overrides)
    world.open_run()
    ours = Cranker(world)
    world.play(100)
    assert ours.rate >= least_rate
    assert ours.books.waste <= 0.05
    assert ours.calls.total() <= 2 * ours.books.turns


@median_seed
def test_small_turns_do_not_break_the_order(seed):
    world = World(seed=seed)
    world.open_run(small_turns=True)
    ours = Cranker(world)
    world.play(100)
    assert ours.rate > 8
    assert ours.books.waste <= 0.05
    assert ours.calls[Route.PLAIN] < 2.5 * ours.books.turns  # copies would not cure these gaps


def test_a_run_is_turned_to_its_end_and_no_further():
    world = World()
    run = world.open_run(length=60)
    ours = Cranker(world)
    world.play(20)
    assert (ours.books.turns, ours.books.failures) == (60, 0)
    assert [booking.outcome for booking in ours.bookings] == [Outcome.WON] * 61  # with funding
    assert ours.reason(run) is Reason.NOT_RUNNING


def test_turns_that_fit_share_a_transaction():
    world = World()
    world.open_run(length=600, units=200_000)
    ours = Cranker(world)
    world.play(25)
    assert ours.books.turns == 600
    assert len(ours.turns) == 100


@pytest.mark.parametrize("profile", ["classic", "public"])
def test_runs_that_fit_one_transaction_each_are_turned_side_by_side(profile):
    world = World(profile)
    for _ in range(200):
        world.open_run(length=12, units=50_000)
    ours = Cranker(world)
    world.play(30)
    assert (ours.books.turns, ours.books.failures) == (200 * 12, 0)


def test_a_gap_is_repaired_within_a_few_slots():
    world = World()
    world.open_run()
    ours = Cranker(world)
    world.play(20)
    world.drop_next = True
    while not ours.books.failures:
        world.play(1)
        assert world.slot < 1_030
    turns = ours.books.turns
    world.play(2)
    assert ours.books.turns > turns
    world.play(10)
    assert {booking.outcome for booking in ours.bookings} == {Outcome.WON, Outcome.EARLY}
    assert world.turns_by_slot[world.slot].total() == 8


@pytest.mark.parametrize("seed", range(3))
def test_statuses_ahead_of_the_heads_invent_no_rival_and_repeat_no_won_turn(seed):
    world = World("fast", seed, drop=0.03, jitter_s=0.02)
    world.open_run()
    ours = Cranker(world)
    ours.missed_reads = 0.5
    world.play(150)
    outcomes = {booking.outcome for booking in ours.bookings}
    assert outcomes - {Outcome.EXPIRED} == {Outcome.WON, Outcome.EARLY}


def test_a_dry_run_whose_heads_are_late_does_not_claim_to_turn():
    world = World()
    run = world.open_run()
    ours = Cranker(world, dry_run=True)
    world.play(10)
    ours.missed_reads = 1.0
    world.play(20)
    assert ours.reason(run) is Reason.DRY_RUN


def test_a_new_run_is_planned_on_notice_but_not_turned_until_it_has_been_read():
    world = World("mainnet")
    ours = Cranker(world, direct=True)
    world.open_run(length=30)
    world.play(30)
    ours.tell = lambda event: type(event) is HeadsRead or Cranker.tell(ours, event)
    run = world.open_run()
    world.play(10)
    assert run in {key.address for key, _ in ours.planned}
    assert world.runs[run].turns == 0
    del ours.tell
    world.play(5)
    assert world.runs[run].turns > 0


@median_seed
def test_a_jittery_link_widens_the_spacing_where_copies_cannot_be_sent(seed):
    world = World(jitter_s=0.12, seed=seed)
    world.open_run()
    ours = Cranker(world, send_rate=25)
    world.play(300)
    assert ours.engine.snapshot(world.now).spacing_s > world.profile.slot_s / 8
    assert ours.books.waste <= 0.1


@pytest.mark.parametrize("fuses", [True, False])
@median_seed
def test_a_thin_reward_on_a_bad_link_earns_more_than_one_turn_at_a_time_could(fuses, seed):
    world = World(seed=seed, **LOSSY)
    world.open_run(reward=7_000)
    ours = Cranker(world, fuses=fuses)
    world.play(100)
    profit = ours.net_profit
    world.play(200)
    assert ours.net_profit - profit > 200 * (1 - LOSSY["drop"]) * (7_000 - 5_000 - 150) * 0.7


@median_seed
def test_bundles_take_over_on_a_lossy_link(seed):
    world = World(seed=seed, **LOSSY)
    world.open_run()
    ours = Cranker(world, bundle_interval_s=0.2)
    world.play(150)
    assert ours.rate >= 4.5
    assert ours.books.waste <= 0.05


@median_seed
def test_bundles_are_used_once_a_few_windows_have_gone_badly(seed):
    world = World(seed=seed, **LOSSY)
    world.open_run()
    ours = Cranker(world, bundle_interval_s=0.2)
    world.play(24)
    assert ours.calls[Route.BUNDLE] > 0


def test_tiny_runs_fill_the_slots():
    world = World()
    for _ in range(96):
        world.open_run(length=4, units=50_000)
    ours = Cranker(world)
    world.play(12)
    assert ours.books.turns == 96 * 4


@median_seed
def test_bundles_keep_their_pace_close_to_the_engine(seed):
    world = World(drop=0.4, client_delay_s=0.001, seed=seed)
    world.open_run()
    ours = Cranker(world, bundle_interval_s=0.2)
    world.play(150)
    assert ours.rate >= 4.4


def test_plain_sends_are_kept_where_they_earn_more():
    world = World()
    world.open_run()
    ours = Cranker(world, bundle_interval_s=0.2)
    world.play(60)
    assert {b.signed.order.route for b in ours.bookings} == {Route.PLAIN}


def test_scarce_bundles_go_out_full_however_many_runs_there_are():
    world = World(drop=1.0)
    for _ in range(12):
        world.open_run()
    ours = Cranker(world, bundle_interval_s=1.0)
    world.play(60)
    assert ours.books.turns >= 4.5 * ours.calls[Route.BUNDLE] > 0


def test_a_price_floor_is_not_taken_for_a_link_that_needs_bundles():
    world = World(floor=1_500)
    for _ in range(5):
        world.open_run()
    ours = Cranker(world, bundle_interval_s=1.0)
    world.play(60)
    assert ours.rate > 7


@pytest.mark.parametrize("switch", ["bundles_up", "takes_bundles"])
def test_turning_goes_on_when_bundles_stop_landing(switch):
    world = World(**LOSSY)
    world.open_run()
    ours = Cranker(world, bundle_interval_s=0.2)
    world.play(30)
    assert ours.calls[Route.BUNDLE] > 10
    setattr(world, switch, False)
    world.play(2)
    turns = ours.books.turns
    world.play(40)
    assert ours.books.turns - turns > 10


def test_wallets_together_fill_the_block():
    world = World(block_limit=36_000_000)
    for _ in range(12):
        world.open_run()
    ours = Cranker(world, wallets=6)
    world.play(30)
    assert {world.turns_by_slot[world.slot - age].total() for age in range(15)} == {26}
    assert ours.books.failures == 0


def test_runs_that_wait_are_planned_only_far_enough_to_start():
    world = World()
    runs = [world.open_run() for _ in range(4)]
    ours = Cranker(world)
    world.play(20)
    leads = {run.address: n - world.runs[run.address].turns for (run, _), n in ours.planned.items()}
    assert sorted(leads[run] > 100 for run in runs) == [False, False, False, True]


def test_the_best_paying_run_goes_first_when_one_wallet_must_serve_both():
    world = World()
    poor, rich = world.open_run(reward=10_000), world.open_run(reward=30_000)
    Cranker(world)
    world.play(50)
    assert world.runs[rich].turns > 10 * world.runs[poor].turns


@pytest.mark.parametrize("length", [12, 20, 26])
def test_a_short_run_gets_its_turn_among_endless_ones_that_pay_the_same(length):
    world = World()
    *_, short = (world.open_run(length=each) for each in (10**6, 10**6, length))
    ours = Cranker(world)
    world.play(80)
    assert world.runs[short].turns == length
    assert ours.books.turns >= 0.9 * 8 * 80


@pytest.mark.parametrize("length", [3, 12])
@pytest.mark.parametrize(
    ("endless", "reward", "within_slots"), [(1, 200_000, 6), (1, 20_000, 6), (2, 20_000, 20)]
)
def test_a_short_run_does_not_wait_under_a_long_ones_ladder(length, endless, reward, within_slots):
    world = World("public")
    for _ in range(endless):
        world.open_run()
    ours = Cranker(world)
    world.play(20)
    short = world.open_run(reward, length)
    ours.scan()
    world.play(within_slots)
    assert world.runs[short].turns == length


def test_sends_keep_to_the_endpoints_rate():
    world = World()
    world.open_run()
    ours = Cranker(world, send_rate=5)
    world.play(100)
    seconds = 100 * world.profile.slot_s
    assert 4.7 * seconds <= ours.books.turns <= ours.calls[Route.PLAIN] <= 5 * seconds


def test_a_wallet_is_not_called_low_while_its_first_audit_is_awaited():
    world = World()
    run = world.open_run()
    ours = Cranker(world)
    ours.audits = False
    world.play(10)
    assert (ours.books.entries, ours.reasons.get(run)) == ([], None)


def test_a_low_wallet_is_named_once_and_used_again_when_funded():
    world = World()
    world.open_run()
    world.open_run()
    ours = Cranker(world, wallets=2)
    low = ours.wallets[0]
    world.lamports[low] = 0
    world.play(20)
    assert ours.low_wallets == [(low, True)]
    assert (world.books[low].turns, ours.books.turns > 0) == (0, True)
    world.lamports[low] = 10**9
    world.play(80)
    assert ours.low_wallets == [(low, True), (low, False)]
    assert world.books[low].turns > 0
