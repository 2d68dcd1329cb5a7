"""How the price floor is learnt from stalls, sampled blocks and landings."""

import pytest

from cranker.engine.floor import Floor, Window, best_rank, price_at, rank_at, share_taking
from cranker.engine.pricing import Terms, fall_microlamports, floor_for, top_for
from cranker.model.events import FloorSampled
from cranker.model.reasons import Reason

LIMIT = 1_240_000  # a price of zero then has a rank of 2,000
FREE, MOST = 2_000, 10_000


def stall(floor, reads, slot=100, offered=FREE, most=MOST):
    """The slots whose blocks it asks to sample."""
    return [n for n in range(slot, slot + reads) if floor.stalled(n, offered, most, LIMIT)]


def turn_away(floor, slot, rank=3_200):
    stall(floor, 1, slot)
    return floor.sampled(FloorSampled(0, slot, rank))


@pytest.fixture
def floor():
    return Floor()


@pytest.mark.parametrize(("price", "rank"), [(0, 2_000), (1_250, 3_240), (125_000, 126_000)])
def test_a_rank_is_the_leaders_income_for_a_million_cost_units(price, rank):
    assert (rank_at(price, LIMIT), price_at(rank, LIMIT)) == (rank, price)
    assert price_at(1, LIMIT) == 0


@pytest.mark.parametrize(("rank", "share"), [(0, 0.25), (3_000, 0.5), (4_999, 0.5), (5_000, 1)])
def test_the_share_of_leaders_grows_with_each_need_that_is_met(rank, share):
    windows = [Window(FREE, need) for need in (FREE, 3_000, 5_000, 5_000)]
    assert share_taking(rank, windows) == pytest.approx(share)


def test_only_a_rank_that_a_leader_asked_for_is_chosen():
    assert best_rank([Window(FREE, 4_000)], 4_000, lambda rank: 1) == 4_000
    assert best_rank([Window(4_000, 4_000)], MOST, lambda rank: rank) == 0


@pytest.mark.parametrize(
    ("reads", "reason", "given_up"),
    [
        (0, None, False),
        (9, None, False),
        (10, Reason.STALLED, False),
        (19, Reason.STALLED, False),
        (20, Reason.STALLED, True),
    ],
)
def test_a_stall_is_reported_then_given_up_and_a_landing_ends_it(floor, reads, reason, given_up):
    for slot in (100, 200):
        stall(floor, reads, slot)
        assert (floor.reason, floor.hopeless, floor.probing) == (reason, given_up, given_up)
        floor.landed(slot + reads, FREE)


def test_a_new_price_or_a_rest_gives_a_hopeless_stall_another_try(floor):
    stall(floor, 20)
    stall(floor, 19, offered=3_000)
    assert (floor.hopeless, floor.probing) == (False, True)
    floor.idle()
    stall(floor, 19, offered=3_000)
    assert not floor.hopeless
    stall(floor, 1, offered=3_000)
    assert floor.hopeless


def test_after_a_rest_a_floor_that_is_still_too_dear_is_tried_for_little_over_a_leader(floor):
    turn_away(floor, 100, 12_800)
    stall(floor, 12, 104)
    assert not floor.hopeless
    stall(floor, 8, 116)
    floor.idle()
    stall(floor, 5, 140)
    assert not floor.hopeless
    stall(floor, 1, 145)
    assert floor.hopeless


def test_each_leader_is_sampled_once_from_the_second_empty_read(floor):
    assert stall(floor, 10) == [101, 104, 108]


@pytest.mark.parametrize(
    ("price", "rank", "needed", "pays", "reason"),
    [
        (0, 0, None, False, Reason.STALLED),
        (0, 3_200, 3_300, True, Reason.STALLED),
        (1_250, 3_200, 3_341, True, Reason.STALLED),
        (0, 12_800, 13_200, False, Reason.PRICE_FLOOR),
    ],
)
def test_a_sample_raises_the_floor_only_above_our_offer(floor, price, rank, needed, pays, reason):
    stall(floor, 1)
    assert floor.sampled(FloorSampled(price, 100, rank)) is pays
    assert floor.windows == ([Window(FREE, needed)] if needed else [])
    assert bool(floor.needed_ranks) is bool(needed)
    stall(floor, 9)
    assert floor.reason is reason


def test_a_sample_outside_a_stall_blames_no_price(floor):
    assert not floor.sampled(FloorSampled(10**6, 100, 10**6))
    assert floor.windows == []
    turn_away(floor, 100, 10**6)
    floor.moved()
    assert not floor.unaffordable
    floor.sampled(FloorSampled(0, 100, 10**6))
    assert not floor.unaffordable


@pytest.mark.parametrize(
    ("reads", "offered", "guess"),
    [(5, FREE, None), (6, FREE, 4_000), (6, 5_000, 8_000), (6, 7_800, None)],
)
def test_an_unexplained_stall_doubles_the_rank_but_leaves_some_profit(floor, reads, offered, guess):
    stall(floor, reads, offered=offered)
    assert floor.windows == ([Window(offered, guess)] if guess else [])


def test_no_guess_is_made_under_a_floor_that_is_known_to_be_too_dear(floor):
    turn_away(floor, 100, 12_800)
    stall(floor, 6, 104)
    assert floor.windows == [Window(FREE, 13_200)]


@pytest.mark.parametrize("landed", [True, False])
def test_a_guess_is_kept_only_if_something_landed(floor, landed):
    stall(floor, 6)
    if landed:
        floor.landed(106, 4_000)
    floor.idle()
    assert floor.windows == [Window(FREE, 4_000)] * landed


def test_a_sampled_floor_outlasts_a_rest(floor):
    for slot in (100, 200):
        turn_away(floor, slot)
        floor.idle()
        assert floor.needed_ranks
        stall(floor, 6, slot + 4, offered=3_300)
        floor.idle()
        assert not floor.needed_ranks


@pytest.mark.parametrize(
    ("reads", "rank", "needs"),
    [
        (7, 6_400, [FREE, 3_300, 6_600]),
        (8, 6_400, [6_600]),
        (8, 12_800, [3_300, 13_200]),
    ],
)
def test_a_long_stall_voids_what_earlier_leaders_took(floor, reads, rank, needs):
    floor.landed(96, FREE)
    turn_away(floor, 100)
    stall(floor, reads, 101, offered=9_000)
    turn_away(floor, 120, rank)
    assert [window.needed_rank for window in floor.windows] == needs


def test_a_floor_that_returns_at_once_is_kept_twice_as_long(floor):
    slot = 100
    returns = [(0, 64), (63, 128), (1, 256), (1, 512), (1, 1_024), (1, 1_024), (64, 64), (1, 128)]
    for free_slots, kept_slots in returns:
        turn_away(floor, slot := slot + free_slots)
        floor.landed(slot := slot + kept_slots, 3_300)
        assert floor.needed_ranks
        floor.landed(slot := slot + 1, 3_300)
        assert not floor.needed_ranks


def test_only_the_latest_leaders_are_remembered(floor):
    for leader in range(300):
        floor.landed(4 * leader, leader)
        floor.landed(4 * leader + 3, MOST)
    assert floor.windows == [Window(leader, leader) for leader in range(44, 300)]


@pytest.mark.parametrize(
    ("reward", "ceiling", "price"), [(20_000, 1_250, 1_250), (1, 1_250, 1_250), (20_000, 1_249, 0)]
)
def test_a_floor_is_paid_up_to_the_ceiling_even_by_a_sponsor(reward, ceiling, price):
    assert floor_for(Terms(reward, 5_000, LIMIT), ceiling, [Window(FREE, 3_240)]) == price


@pytest.mark.parametrize(
    ("price", "limit", "refills", "fall"),
    [
        (0, 980_000, False, 2),
        (0, 500_000, False, 2),
        (0, 1_000_000, False, 2),
        (0, 100_000, False, 10),
        (125_000, LIMIT, False, 2),
        (125_000, LIMIT, True, 53),
        (0, LIMIT, True, 3),
    ],
)
def test_the_price_falls_by_a_rung_and_by_what_a_refill_costs_in_rank(price, limit, refills, fall):
    assert fall_microlamports(price, limit, refills=refills) == fall


def test_a_ladder_for_turns_that_lose_money_values_a_restart_at_a_fifth_of_a_fee():
    assert top_for(Terms(1, 5_000, 1_000_000), 0, 10_000, 10, 10**6) == 200


def test_a_rank_is_rounded_down_and_a_price_up():
    assert (rank_at(1, LIMIT), price_at(FREE + 1, LIMIT)) == (FREE, 2)


def test_a_leader_that_was_offered_a_rank_does_not_show_that_it_needs_it():
    windows = [Window(FREE, FREE), Window(FREE, 4_000), Window(4_000, 4_000)]
    assert share_taking(0, windows) == 0.5


def test_a_floor_just_under_the_ceiling_is_paid_without_its_margin(floor):
    assert turn_away(floor, 100, rank=MOST - 100)
    assert best_rank(floor.windows, MOST, lambda rank: 1) == MOST


def test_a_lasting_floor_that_cannot_be_paid_takes_bounded_memory(floor):
    for slot in range(0, 8_000, 4):
        turn_away(floor, slot, rank=40_000)
    assert len(floor.windows) == 256
