"""The rules for rests, bids, ladders and floats, by tables."""

import pytest

from cranker.engine.prices.floor import shares_taking
from cranker.engine.prices.ladder import (
    Bid,
    Ladder,
    Terms,
    best_rungs,
    bid_for,
    ceiling_for,
    floor_for,
    ladder_for,
)
from cranker.engine.prices.ranks import price_at, rank_at, rung_microlamports
from cranker.engine.runs.backoffs import rest_s
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import Shape
from tests.engine.makers import entry

FULL = Shape(1_400_000, 2**20)
FULL_TURN = Terms(20_000, FULL, 5_000)
FREE, PAID = entry(offered_rank=1_900), entry(offered_rank=4_100)
DEAR, BEYOND = (entry(offered_rank=1_900, needed_rank=rank) for rank in (4_000, 40_000))


@pytest.mark.parametrize(
    ("reason", "rests_s"),
    [
        (Reason.BACKED_OFF, [3, 9, 27, 6_561]),
        (Reason.OUTBID, [10, 30, 90, 640]),
        (Reason.STALLED, [2, 6, 18, 30]),
        (Reason.BELOW_FEE, [300] * 4),
    ],
)
def test_each_rest_is_three_times_the_last(reason, rests_s):
    assert [rest_s(reason, strikes) for strikes in (1, 2, 3, 1_000)] == rests_s


@pytest.mark.parametrize(
    ("reward", "policy", "sponsored", "ceiling"),
    [
        (20_000, {}, False, 10_000),
        (20_000, {"min_profit_lamports": 8_000}, False, 5_000),
        (20_000, {"max_price_microlamports": 400}, False, 400),
        (6_000, {}, False, 0),
        (5_999, {}, False, -1),
        (10**9, {}, False, 71_428),
        (10**9, {"max_loss_per_hour_lamports": 150_000}, False, 10_714),
        (1, {}, True, 10_000),
        (1, {"max_price_microlamports": 400}, True, 400),
    ],
)
def test_the_ceiling_keeps_the_least_profit_and_the_limit(reward, policy, sponsored, ceiling):
    terms = Terms(reward, FULL, 5_000)
    assert ceiling_for(terms, Policy(**policy), sponsored=sponsored) == ceiling


@pytest.mark.parametrize(
    ("floor", "ceiling", "rival", "price"),
    [
        (0, 10_000, 0, 0),
        (2_000, 10_000, 1_500, 2_000),
        (0, 10_000, 10_000, 10_000),
        (0, 10_000, 10_001, Reason.OUTBID),
        (0, 0, 0, 0),
        (0, -1, 0, Reason.BELOW_FEE),
    ],
)
def test_the_bid_is_the_least_that_lands_and_wins(floor, ceiling, rival, price):
    bid = bid_for(FULL_TURN, ceiling, {0: 0.0, FULL_TURN.rank_at(floor): 1.0}, rival)
    assert getattr(bid, "price_microlamports", bid) == price


@pytest.mark.parametrize(
    ("windows", "rank"),
    [
        ([], 0),
        ([FREE, BEYOND], 0),
        ([FREE, FREE, DEAR, BEYOND], 4_000),
        ([FREE] * 9 + [DEAR], 0),
        ([FREE, DEAR] + [PAID] * 30, 4_000),
    ],
)
def test_a_floor_is_paid_where_the_leaders_that_it_adds_earn_more(windows, rank):
    assert floor_for(FULL_TURN, 10_000, shares_taking(windows)) == price_at(rank, 1_400_000)


@pytest.mark.parametrize(
    ("windows", "shares"),
    [
        ([], {0: 1}),
        ([FREE, DEAR, PAID, PAID], {0: 0.5, 4_000: 1}),
        ([FREE, DEAR, BEYOND, BEYOND], {0: 0.25, 4_000: 0.5, 40_000: 1}),
    ],
)
def test_a_leader_that_took_a_high_offer_says_nothing_of_a_low_one(windows, shares):
    assert shares_taking(windows) == pytest.approx(shares)


@pytest.mark.parametrize(
    ("reward", "ceiling", "price"), [(20_000, 1_250, 1_250), (1, 1_250, 1_250), (20_000, 1_249, 0)]
)
def test_a_floor_is_paid_up_to_the_ceiling_even_by_a_sponsor(reward, ceiling, price):
    terms = Terms(reward, Shape(1_240_000, 0), 5_000)
    assert floor_for(terms, ceiling, {0: 0.0, 3_240: 1.0}) == price


@pytest.mark.parametrize("rank", [1_800, 4_000, 40_000])
@pytest.mark.parametrize("limit", [750_000, 1_400_000])
def test_the_price_of_a_rank_is_the_least_that_reaches_it(rank, limit):
    price = price_at(rank, limit)
    assert rank_at(price, limit) >= rank
    assert price == 0 or rank_at(price - 1, limit) < rank


@pytest.mark.parametrize(("limit", "rung"), [(1_400_000, 2), (980_000, 2), (100_000, 10)])
def test_a_smaller_request_needs_a_larger_rung(limit, rung):
    assert rung_microlamports(limit) == rung


@pytest.mark.parametrize(
    ("reward", "price", "restart_turns", "rungs"),
    [(20_000, 0, 3.5, 193), (20_000, 0, 56, 774), (20_000, 2_000, 3.5, 174), (1, 0, 3.5, 50)],
)
def test_a_ladder_is_longer_where_a_restart_is_dearer(reward, price, restart_turns, rungs):
    assert best_rungs(Bid(Terms(reward, FULL, 5_000), price, 10_000), restart_turns) == rungs


@pytest.mark.parametrize(("price", "rungs", "top"), [(0, 1, 0), (0, 20, 38), (9_900, 200, 10_000)])
def test_a_ladder_rises_from_the_bid_up_to_the_ceiling(price, rungs, top):
    assert ladder_for(Bid(FULL_TURN, price, 10_000), rungs).top_microlamports == top


@pytest.mark.parametrize(
    ("top", "reward", "failures", "lamports"),
    [
        (350, 20_000, 1, 9_999),
        (350, 7_000, 1, 6_999),
        (5_000, 20_000, 1, 12_000),
        (350, 20_000, 3, 19_999),
        (10, 1_000, 1, 5_014 + 5 * 4_014),
    ],
)
def test_a_float_pays_for_its_failures_and_no_more(top, reward, failures, lamports):
    ladder = Ladder(Bid(Terms(reward, FULL, 5_000), 0, 10_000), top)
    assert ladder.float_lamports(failures) == lamports
