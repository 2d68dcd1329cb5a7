"""Changing leaders, lost sends and full blocks, in a seeded simulation."""

from itertools import pairwise
from statistics import median

import pytest

from cranker.model.reasons import Reason, Slowdown
from cranker.model.records import Route
from tests.engine.makers import address
from tests.engine.player import Cranker
from tests.engine.seeds import median_seed
from tests.engine.world import Rival, World

SLOTS = 100


def play(profile, seed=0, **options):
    world = World(profile, seed)
    run = world.open_run()
    ours = Cranker(world, **options)
    world.play(SLOTS)
    return world, run, ours


@pytest.mark.parametrize(
    ("profile", "options", "least_rate", "least_lamports", "most_waste"),
    [
        ("public", {}, 13, 160_000, 0.03),
        ("public-lossy", {}, 10, 115_000, 0.05),
        ("public-outages", {}, 10, 115_000, 0.05),
        ("public-jitter", {}, 5, 55_000, 0.1),
        ("public", {"direct": True, "send_rate": 5}, 13, 160_000, 0.03),
        ("public-jitter", {"direct": True}, 10, 115_000, 0.05),
    ],
)
@median_seed
def test_a_run_earns_near_the_limit(profile, options, least_rate, least_lamports, most_waste, seed):
    _, _, ours = play(profile, seed=seed, **options)
    assert ours.rate >= least_rate
    assert ours.net_profit >= least_lamports * SLOTS
    assert ours.books.waste <= most_waste


@pytest.mark.parametrize("direct", [False, True])
def test_a_new_ladder_does_not_overtake_the_last_while_a_near_leader_runs_it(direct):
    link = {"client_delay_s": 0.001, "leader_spread_s": 0, "late_share": 0, "lost_share": 0}
    world = World("public", jitter_s=0.001, **link)
    world.open_run()
    ours = Cranker(world, direct=direct)
    world.play(60)
    assert sum(b.price > a.price for a, b in pairwise(ours.turns)) >= 3
    assert ours.books.failures == 0
    assert ours.rate >= 13.5


@median_seed
def test_a_streaming_rival_is_overtaken_and_kept_out(seed):
    world = World("public", seed=seed)
    run = world.open_run()
    Rival(world, run, 1_500, kind="streaming")
    ours = Cranker(world)
    world.play(SLOTS)
    assert ours.books.turns >= 0.85 * world.runs[run].turns
    assert ours.net_profit >= 125_000 * SLOTS
    assert ours.books.waste <= 0.05


def test_a_lost_send_does_not_let_an_outbid_rival_back_in():
    world = World("public", lost_share=0, late_share=0, jitter_s=0.001)
    run = world.open_run()
    Rival(world, run, 1_500, kind="streaming")
    ours = Cranker(world)
    world.play(30)
    failures, theirs = ours.books.failures, world.runs[run].turns - ours.books.turns
    world.drop = 0.05
    world.play(25)
    assert (ours.books.failures, world.runs[run].turns - ours.books.turns) == (failures, theirs)


@median_seed
def test_leaders_that_can_be_afforded_are_paid_and_the_rest_waited_out(seed):
    world, _, ours = play("public-busy", seed=seed)
    slots = range(world.slot - SLOTS // 2, world.slot)
    by_floor = {0: [], 4_000: [], 40_000: []}
    for slot in slots:
        floor = world.network.schedule.leader(slot).rank_floor
        by_floor[floor].append(world.turns_by_slot[slot].total())
    assert median(by_floor[4_000]) > 12
    assert sum(by_floor[40_000]) == 0 < len(by_floor[40_000])
    assert max(turn.price for turn in ours.turns) < 3_500


def test_copies_are_sent_only_where_they_pay():
    def sends_per_turn(profile, **options):
        _, _, ours = play(profile, **options)
        return ours.calls[Route.PLAIN] / ours.books.turns

    assert sends_per_turn("today") < 1.3
    assert sends_per_turn("public") < sends_per_turn("public-lossy")


def test_under_a_rate_limit_new_turns_come_before_copies():
    world, run, ours = play("public", send_rate=5)
    assert ours.books.turns > 0.8 * ours.calls[Route.PLAIN] > 0.7 * 5 * SLOTS * world.profile.slot_s
    assert ours.slowdowns[run] is Slowdown.SEND_RATE


def test_a_floor_that_no_node_reports_is_named_and_then_found():
    world = World()
    run = world.open_run()
    ours = Cranker(world)
    ours.sees_floors = False
    world.play(20)
    world.floor = 6_000
    world.play(15)
    assert ours.reason(run) is Reason.STALLED
    turns = ours.books.turns
    world.play(45)
    assert ours.reason(run) is None
    assert ours.books.turns > turns + 100


def test_a_stall_that_no_price_cures_soon_costs_few_calls():
    world = World()
    run = world.open_run()
    ours = Cranker(world)
    world.play(20)
    world.drop = 1.0
    world.play(60)
    sends = ours.calls[Route.PLAIN]
    world.play(150)
    assert ours.reason(run) is Reason.STALLED
    assert ours.calls[Route.PLAIN] - sends < 150


def test_a_floor_close_to_the_ceiling_does_not_cut_the_speed():
    world = World(floor=17_500)
    world.open_run(units=720_000)
    ours = Cranker(world)
    world.play(20)
    turns = ours.books.turns
    world.play(40)
    assert ours.books.turns - turns > 13 * 40


def test_a_probed_run_says_why_it_is_slow():
    _, run, ours = play("classic", probing=True)
    assert ours.slowdowns[run] is Slowdown.PROBING


def test_runs_that_earn_nothing_give_up_their_places():
    world = World(block_limit=10**9)
    for number in range(32):
        Rival(world, world.open_run(opener=address(f"opener {number}")), 12_000, depth=10)
    world.play(3)
    ours = Cranker(world)
    world.play(1)
    new = world.open_run(reward=15_000, length=40)
    ours.scan()
    world.play(15)
    assert world.runs[new].turns == ours.books.turns == 40


def test_a_dry_run_is_not_outbid_once_the_rival_has_left():
    world = World()
    run = world.open_run()
    rival = Rival(world, run, 12_000, depth=18)
    ours = Cranker(world, dry_run=True)
    world.play(30)
    assert ours.reason(run) is Reason.OUTBID
    rival.leave()
    world.play(15)
    assert ours.reason(run) is Reason.DRY_RUN


@pytest.mark.parametrize("bait", [{"front_run": True}, {"failing_turn": 0}])
def test_a_crash_loop_does_not_pay_for_the_same_bait_again(bait):
    world = World()
    world.open_run(**bait)
    ours = Cranker(world)
    world.play(150)
    failures = ours.books.failures
    for _ in range(12):
        ours.restart()
        world.play(8)
    assert ours.books.failures - failures <= 2


@median_seed
def test_a_link_that_only_jitters_a_little_makes_no_gap_where_a_ladder_starts(seed):
    _, _, ours = play("today", seed)
    assert ours.books.failures == 0
