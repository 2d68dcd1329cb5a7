"""Mainnet's mix of leaders in a seeded simulation. Speeds are medians over seeds."""

from statistics import median

import pytest

from cranker.engine.lines.course import Course
from cranker.model.reasons import Reason
from cranker.model.records import Outcome, Route
from tests.engine.makers import address
from tests.engine.player import Cranker
from tests.engine.seeds import median_seed
from tests.engine.world import Rival, World


def start(profile, seed, stalled=0.0, **options):
    world = World(profile, seed, stalled=stalled)
    return world, Cranker(world, **{"direct": True, "send_rate": 5} | options)


@pytest.mark.parametrize(
    ("profile", "least_rate"),
    [("mainnet", 13.3), ("mainnet-forgetful", 11), ("mainnet-busy", 10.5), ("mainnet-rough", 11)],
)
@median_seed
def test_every_kind_of_leader_is_earned_from_on_a_busy_machine(profile, least_rate, seed):
    world, ours = start(profile, seed, stalled=0.1)
    world.open_run()
    world.play(100)
    assert ours.books.waste <= 0.03
    assert ours.calls[Route.PLAIN] < 0.03 * ours.books.turns
    assert ours.rate >= least_rate


@median_seed
def test_a_pipelining_rival_is_kept_out(seed):
    world, ours = start("mainnet", seed, stalled=0.1)
    Rival(world, run := world.open_run(), 2_000, kind="pipelining")
    world.play(100)
    assert ours.books.turns >= 0.9 * world.runs[run].turns


def test_a_rival_under_way_is_overtaken_with_no_rest_and_no_bid_against_ourselves():
    for seed in range(6):
        world = World("mainnet", seed, stalled=0.2)
        Rival(world, run := world.open_run(), 2_000, kind="pipelining")
        world.play(12 + seed % 4)
        ours = Cranker(world, direct=True, send_rate=5)
        for _ in range(24):
            world.play(1)
            assert ours.reasons.get(run) is not Reason.BACKED_OFF
        assert ours.books.turns > 14 * 10
        assert sum(b.outcome is Outcome.DUPLICATE for b in ours.bookings) <= 2


@median_seed
def test_a_race_corrects_a_capacity_that_short_slots_set_too_low(seed):
    world, ours = start("mainnet", seed)
    crowded = world.open_run(length=30)
    while world.runs[crowded].turns < 30:
        world.network.space.charge(15_000_000, {crowded})
        world.play(1)
    Rival(world, run := world.open_run(), 2_000, kind="pipelining")
    ours.missed_reads = 1.0  # so that the rival is under way first
    world.play(8)
    ours.missed_reads, before = 0.0, (ours.books.turns, world.runs[run].turns)
    world.play(60)
    assert ours.books.turns - before[0] >= 0.8 * (world.runs[run].turns - before[1])


def test_a_short_slot_before_a_fed_leader_does_not_cost_it_its_second_slot():
    world, _ = start("mainnet-forgetful", 0)
    run, seconds = world.open_run(), []
    world.play(70)
    leader = world.network.schedule.leader
    while len(seconds) < 7:
        world.play(1)
        if world.slot % 4 == 2 and leader(world.slot + 2).client.has_builder:
            world.network.space.charge(2_000_000, {run})
            world.play(3)
            assert world.turns_by_slot[world.slot - 2].total() < 14
            seconds.append(world.turns_by_slot[world.slot].total())
    assert median(seconds) >= 13


def test_a_ladder_is_not_staged_before_it_can_be_given_to_anyone(monkeypatch):
    opened, open_line = [], Course.open
    monkeypatch.setattr(Course, "open", lambda *each: (opened.append(each[1]), open_line(*each)))
    world, _ = start("mainnet", 0)
    world.open_run()
    world.play(60)
    assert len(opened) > 3
    assert all(line.next_turn > line.first_turn for line in opened)


def test_what_a_fed_leader_dropped_is_made_good_in_its_next_slot():
    world, _ = start("mainnet-forgetful", 0)
    run, nexts = world.open_run(), []
    world.play(70)
    while len(nexts) < 7:
        world.play(1)
        leader = world.network.schedule.leader(world.slot + 1)
        if world.slot % 4 == 1 and leader.client.has_builder and leader.distance_s < 0.02:
            world.after(0.001, lambda: world.network.space.charge(2_000_000, {run}))
            world.play(2)
            assert world.turns_by_slot[world.slot - 1].total() < 14
            nexts.append(world.turns_by_slot[world.slot].total())
    assert median(nexts) >= 13


@median_seed
def test_leaders_that_run_close_sends_out_of_order_get_them_further_apart(seed):
    world = World("public", seed, jitter_s=0.009, late_share=0.0, lost_share=0.0)
    ours = Cranker(world, direct=True, send_rate=5)
    world.open_run(length=1)
    for _ in range(8):
        world.play(15)
        world.open_run(length=60)
    world.play(15)
    assert ours.books.turns == 1 + 8 * 60
    assert ours.books.failures <= 3


@median_seed
def test_a_link_that_reorders_all_exposed_sends_still_gets_a_line_going(seed):
    world, ours = start("public-jitter", seed)
    world.open_run()
    world.play(60)
    assert ours.books.turns > 10 * 60


@pytest.mark.parametrize("beside_a_long_one", [False, True])
def test_short_runs_are_turned_at_once(beside_a_long_one):
    world, ours = start("mainnet", 0)
    world.open_run(length=10**6 if beside_a_long_one else 1)
    firsts, lasts = [], []
    for _ in range(5):
        world.play(17)
        run, opened_slot = world.open_run(length=60), world.slot + 1
        world.play(12)
        slots = [turn.slot - opened_slot for turn in ours.turns if turn.run == run]
        assert world.runs[run].turns == 60
        firsts.append(slots[0])
        lasts.append(slots[-1])
    assert median(firsts) <= 2
    assert median(lasts) <= 7


def test_a_leader_that_cannot_be_reached_costs_no_other_anything():
    world, ours = start("mainnet", 0)
    ours.connections.unreachable = lambda leader: leader.address % 4 == 0
    world.open_run()
    world.play(140)
    landed = {route: [] for route in Route}
    for window in ours.windows[2:]:
        landed[window.route].append(window.landed_turns)
    assert median(landed[Route.DIRECT]) >= 52
    assert median(landed[Route.PLAIN]) > 0


def test_where_direct_sends_are_swallowed_they_go_by_rpc_too():
    world, ours = start("public", 0, send_rate=None)
    world.open_run()
    world.play(20)
    ours.connections.deaf = lambda leader: True
    world.play(30)
    turns = ours.books.turns
    world.play(40)
    assert ours.books.turns - turns > 10 * 40


def test_the_record_counts_what_the_chain_did_in_each_window():
    world, ours = start("mainnet", 1)
    world.open_run(length=600)
    world.play(100)
    for window in ours.windows:
        slots = range(window.first_slot, window.first_slot + 4)
        assert window.landed_turns == sum(world.turns_by_slot[slot].total() for slot in slots)
        assert window.client == world.network.schedule.leader(window.first_slot).client.name
        assert window.landed_turns <= window.forecast_turns <= 56
    assert sum(window.profit_lamports for window in ours.windows) == sum(t.net for t in ours.turns)


@median_seed
def test_a_stranger_who_keeps_touching_another_run_costs_no_speed(seed):
    world, ours = start("mainnet", seed)
    world.open_run()
    touched = world.open_run(reward=15_000, opener=address("stranger"))

    def touch():
        world.runs[touched].gifts += 1

    world.on_slot.append(touch)
    world.play(60)
    assert ours.rate >= 13
