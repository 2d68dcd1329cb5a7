"""How the price floor is learnt from stalls, sampled blocks and landings."""

import pytest

from cranker.engine.prices.floor import Floor
from cranker.engine.windows.record import Record
from cranker.model.events import FloorSampled
from cranker.model.reasons import Reason
from cranker.model.records import Route
from tests.engine.makers import window

LIMIT = 1_240_000  # a price of zero then has a rank of 2,000
FREE, MOST = 2_000, 10_000


class Bench:
    def __init__(self):
        self.record = Record()
        self.floor = Floor(self.record)

    def stall(self, reads, slot=100, offered=FREE):
        """The slots whose blocks it asks to sample."""
        slots = range(slot, slot + reads)
        for each in slots:
            self.record.served(window(each - each % 4), Route.DIRECT)
        return [each for each in slots if self.floor.stalled(each, offered, MOST, LIMIT)]

    def land(self, slot, offered=FREE):
        self.record.served(window(slot - slot % 4), Route.DIRECT)
        self.record.note(slot, offered_rank=offered)
        self.floor.moved(slot)

    def turn_away(self, slot, rank=3_200, price=0):
        self.stall(1, slot)
        self.floor.sampled(FloorSampled(price, slot, rank))

    @property
    def needs(self):
        return sorted(self.floor.shares.keys() - {0})


@pytest.fixture
def bench():
    return Bench()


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
def test_a_stall_is_reported_then_given_up_and_a_landing_ends_it(bench, reads, reason, given_up):
    floor = bench.floor
    for slot in (100, 200):
        bench.stall(reads, slot)
        assert (floor.reason, floor.hopeless, floor.probing) == (reason, given_up, given_up)
        bench.land(slot + reads)


def test_a_new_price_or_a_rest_gives_a_hopeless_stall_another_try(bench):
    bench.stall(20)
    bench.stall(19, 120, offered=3_000)
    assert (bench.floor.hopeless, bench.floor.probing) == (False, True)
    bench.floor.idle()
    bench.stall(19, 140, offered=3_000)
    assert not bench.floor.hopeless
    bench.stall(1, 159, offered=3_000)
    assert bench.floor.hopeless


def test_after_a_rest_a_floor_that_is_still_too_dear_is_tried_for_little_over_a_leader(bench):
    bench.turn_away(100, 12_800)
    bench.stall(20, 104)
    bench.floor.idle()
    bench.stall(5, 140)
    assert not bench.floor.hopeless
    bench.stall(1, 145)
    assert bench.floor.hopeless


def test_each_leader_is_sampled_once_from_the_second_empty_read(bench):
    assert bench.stall(10) == [101, 104, 108]


@pytest.mark.parametrize(
    ("price", "rank", "needs", "reason"),
    [
        (0, 0, [], Reason.STALLED),
        (0, 3_200, [3_300], Reason.STALLED),
        (1_250, 3_200, [3_341], Reason.STALLED),
        (0, MOST - 100, [MOST], Reason.STALLED),
        (0, 12_800, [13_200], Reason.PRICE_FLOOR),
    ],
)
def test_a_sample_raises_the_floor_only_above_our_offer(bench, price, rank, needs, reason):
    bench.turn_away(100, rank, price)
    assert bench.needs == needs
    bench.stall(9, 101)
    assert bench.floor.reason is reason


def test_a_sample_of_a_window_with_no_work_is_ignored(bench):
    bench.floor.sampled(FloorSampled(10**6, 100, 10**6))
    assert bench.needs == []


@pytest.mark.parametrize(
    ("reads", "offered", "needs"),
    [(5, FREE, []), (6, FREE, [4_000]), (6, 5_000, [8_000]), (6, 7_800, [])],
)
def test_an_unexplained_stall_doubles_the_rank_but_leaves_some_profit(bench, reads, offered, needs):
    bench.stall(reads, offered=offered)
    assert bench.needs == needs


@pytest.mark.parametrize(("rank", "need"), [(12_800, 13_200), (3_200, 3_300)])
def test_no_guess_is_made_once_a_block_has_shown_the_floor(bench, rank, need):
    bench.turn_away(100, rank)
    bench.stall(6, 104)
    assert bench.needs == [need]


def test_a_row_of_leaders_that_are_too_dear_leaves_the_affordable_floor_known(bench):
    bench.turn_away(96)
    bench.land(100, 3_300)
    bench.turn_away(104, 12_800)
    bench.stall(11, 105, offered=3_300)
    assert bench.needs == [3_300, 13_200]


@pytest.mark.parametrize("landed", [True, False])
def test_a_guess_is_kept_only_if_something_landed(bench, landed):
    bench.stall(6)
    if landed:
        bench.land(108, 4_000)
    bench.floor.idle()
    assert bench.needs == [4_000] * landed


def test_a_sampled_floor_outlasts_a_rest(bench):
    bench.turn_away(100)
    bench.floor.idle()
    assert bench.needs == [3_300]


@pytest.mark.parametrize(("reads", "share"), [(1, 20 / 21), (9, 0)])
def test_a_long_stall_voids_what_earlier_leaders_took(bench, reads, share):
    for slot in range(20, 100, 4):
        bench.land(slot)
    bench.stall(reads, offered=9_000)
    bench.turn_away(100 + reads)
    assert bench.floor.shares[0] == pytest.approx(share)


def test_a_floor_that_returns_is_kept_longer(bench):
    slot = 100
    for kept_slots in (64, 128, 192):
        bench.turn_away(slot)
        bench.land(slot := slot + kept_slots, 3_300)
        assert bench.needs
        bench.land(slot := slot + 4, 3_300)
        assert not bench.needs
        slot += 4


def test_a_lasting_floor_takes_bounded_memory(bench):
    for slot in range(0, 1_200, 4):
        bench.turn_away(slot, rank=40_000)
    assert len(bench.record.entries) == 256
