"""The rules for depth, rests, price, copies and floats, by tables."""

import pytest

from cranker.engine.copies import best_copies
from cranker.engine.depth import Claim, share_out, wallet_depth
from cranker.engine.floor import Window, best_rank, price_at, rank_at, share_taking
from cranker.engine.fuses import float_for
from cranker.engine.pacing import Capacity, depth_for, window_of
from cranker.engine.pricing import Terms, bid_for, ceiling_for, floor_for, top_for
from cranker.engine.rests import rest_s
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from tests.engine.makers import address

FULL_TURN = Terms(20_000, 5_000, 1_400_000)
FREE = Window(1_900, 1_900)
DEAR, PAID, BEYOND = Window(1_900, 4_000), Window(4_100, 4_100), Window(1_900, 40_000)


@pytest.mark.parametrize(
    ("per_slot", "delay_slots", "depth"), [(14, 0.5, 49), (29, 0.1, 90), (1, 0.5, 4), (300, 1, 200)]
)
def test_depth_covers_the_delay_and_a_backlog(per_slot, delay_slots, depth):
    assert depth_for(per_slot, delay_slots) == depth


@pytest.mark.parametrize(
    ("margin", "net", "wins_per_gap", "racing_turns", "depth"),
    [
        (15_000, 0, float("inf"), 0, 2),
        (15_000, -50_000, float("inf"), 0, 2),
        (15_000, 100_000, float("inf"), 0, 22),
        (15_000, 0, float("inf"), 8, 18),
        (15_000, 500_000, 40, 0, 31),
        (2_000, 500_000, 40, 0, 5),
        (-4_000, 500_000, 40, 0, 3),
    ],
)
def test_a_wallet_earns_its_depth(margin, net, wins_per_gap, racing_turns, depth):
    assert wallet_depth(margin, 5_000, net, wins_per_gap, racing_turns) == depth


@pytest.mark.parametrize(
    ("claims", "in_all", "shares"),
    [
        ([("a", 10), ("a", 10)], 99, [10, 2]),
        ([("a", 2), ("a", 20)], 99, [2, 10]),
        ([("a", 10), ("b", 10), ("c", 10)], 16, [10, 6, 0]),
        ([("a", 4), ("a", 10, True), ("a", 3)], 99, [4, 0, 3]),
        ([("a", 20, True)], 99, [12]),
    ],
)
def test_depth_goes_to_the_first_claims(claims, in_all, shares):
    made = [Claim(address(wallet), *rest) for wallet, *rest in claims]
    assert share_out(made, 12, in_all) == shares


@pytest.mark.parametrize(
    ("samples", "per_slot"),
    [
        ([(3, False)], 8),
        ([(12, False), (18, False)], 18),
        ([(14, True), (5, True), (14, True)], 14),
        ([(4, True), (4, True), (6, False)], 6),
    ],
)
def test_only_a_full_slot_can_lower_the_capacity(samples, per_slot):
    capacity = Capacity(8)
    for landed, full in samples:
        capacity.sample(landed, full=full)
    assert capacity.per_slot == per_slot


def test_a_send_is_meant_for_the_next_leader_from_the_middle_of_a_window():
    assert [window_of(slot) for slot in range(40, 46)] == [10, 10, 11, 11, 11, 11]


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
    terms = Terms(reward, 5_000, 1_400_000)
    assert ceiling_for(terms, Policy(**policy), sponsored=sponsored) == ceiling


@pytest.mark.parametrize(
    ("floor", "ceiling", "above_rival", "bid"),
    [
        (0, 10_000, 0, 0),
        (2_000, 10_000, 1_500, 2_000),
        (0, 10_000, 10_000, 10_000),
        (0, 10_000, 10_001, Reason.OUTBID),
        (0, 0, 0, 0),
        (0, -1, 0, Reason.BELOW_FEE),
    ],
)
def test_the_bid_is_the_least_that_lands_and_wins(floor, ceiling, above_rival, bid):
    assert bid_for(floor, ceiling, above_rival) == bid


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
    assert floor_for(FULL_TURN, 10_000, windows) == price_at(rank, 1_400_000)


def test_a_leader_that_took_a_high_offer_says_nothing_of_a_low_one():
    assert share_taking(0, [FREE, DEAR, PAID, PAID]) == 0.5
    assert best_rank([DEAR], 3_999, lambda rank: 1) == 0


@pytest.mark.parametrize("rank", [1_800, 4_000, 40_000])
@pytest.mark.parametrize("limit", [750_000, 1_400_000])
def test_the_price_of_a_rank_is_the_least_that_reaches_it(rank, limit):
    price = price_at(rank, limit)
    assert rank_at(price, limit) >= rank
    assert price == 0 or rank_at(price - 1, limit) < rank


@pytest.mark.parametrize(
    ("bid", "ceiling", "restart_turns", "most_rungs", "top"),
    [
        (0, 10_000, 3.5, 10**6, 386),
        (0, 10_000, 56, 10**6, 1_548),
        (0, 10_000, 3.5, 19, 38),
        (2_000, 10_000, 3.5, 10**6, 2_348),
        (9_900, 10_000, 3.5, 10**6, 10_000),
    ],
)
def test_a_ladder_is_longer_where_a_restart_is_dearer(bid, ceiling, restart_turns, most_rungs, top):
    assert top_for(FULL_TURN, bid, ceiling, restart_turns, most_rungs) == top


@pytest.mark.parametrize(
    ("loss", "call_lamports", "copies"),
    [(0.0001, 50, 1), (0.03, 50, 3), (0.2, 50, 6), (0.5, 50, 8), (0.03, 20_000, 1)],
)
def test_a_copy_is_sent_if_it_saves_more_than_its_call(loss, call_lamports, copies):
    assert best_copies(loss, call_lamports, 420_000) == copies


@pytest.mark.parametrize(
    ("top", "reward", "failures", "lamports"),
    [
        (5_500, 20_000, 1, 9_999),
        (5_500, 7_000, 1, 6_999),
        (12_000, 20_000, 1, 12_000),
        (5_500, 20_000, 3, 19_999),
    ],
)
def test_a_float_pays_for_its_failures_and_no_more(top, reward, failures, lamports):
    assert float_for(top, 5_000, reward, failures) == lamports
