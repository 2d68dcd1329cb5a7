import math
from collections import Counter

import pytest
from solders.pubkey import Pubkey

from benchmarks import measures
from benchmarks.meter import Reading, Window
from benchmarks.sprint import Sprint
from cranker.localnet.books import Entry


def entry(slot=0, won=1, fee=5_000, tip=0, net=None):
    net = 20_000 * won - fee - tip if net is None else net
    return Entry(slot, net, None, 0, Pubkey.default(), won, fee, tip, None if won else 6015)


def test_empty_slots_count_and_those_outside_the_window_do_not():
    entries = [entry(9), entry(10), entry(10, won=3), entry(12, won=0), entry(13), entry(14)]
    sprint = Sprint(Window(range(10, 14)), entries, None, None)
    assert sprint.series == [4, 0, 0, 1]
    assert sprint.turns_a_slot == 1.25
    assert sprint.profit_a_slot == (15_000 + 55_000 - 5_000 + 15_000) / 4


def test_only_the_calls_inside_the_window_are_charged():
    start = Reading(10, 100.0, Counter(sendTransaction=1_000))
    end = Reading(14, 102.0, Counter(sendTransaction=1_030, getSlot=10))
    net, sends = Window.between(start, end).figures([entry(10), entry(11), entry(14)])
    assert (net.ours, sends.ours) == ((2 * 15_000 - 40 * 50) / 4, 15)


@pytest.mark.parametrize(
    ("entries", "share"),
    [
        ([], None),
        ([entry()], 0),
        ([entry(won=0)], 1),
        ([entry(fee=5_000, tip=10_000), entry(won=0, fee=5_000)], 0.25),
    ],
)
def test_waste_is_by_lamports_with_tips(entries, share):
    assert measures.waste(entries) == share


@pytest.mark.parametrize(
    ("changes", "fall"),
    [
        ([], 0),
        ([5, 5], 0),
        ([-3, -4, 20], 7),
        ([100, -30, 10, -50, 200], 70),
        ([-60, 100, -50], 60),
    ],
)
def test_profit_before_or_after_does_not_hide_a_fall(changes, fall):
    assert measures.worst_fall_lamports([entry(net=net) for net in changes]) == fall


@pytest.mark.parametrize(
    ("buckets", "bound"),
    [
        ({1: 99, 20: 100, math.inf: 100}, 1),
        ({1: 98, 20: 100, math.inf: 100}, 20),
        ({1: 90, 20: 98, math.inf: 100}, None),
        ({1: 0, math.inf: 0}, None),
        ({}, None),
    ],
)
def test_a_percentile_is_rounded_up_to_its_bucket(buckets, bound):
    assert measures.quantile_bound(buckets, 0.99) == bound
