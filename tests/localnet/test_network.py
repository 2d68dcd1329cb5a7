"""Leaders, links and rivals, at given times."""

import math
from collections import Counter
from itertools import count, pairwise

import pytest

from cranker.localnet.leader import Offer
from cranker.localnet.links import Links, Schedule
from cranker.localnet.network import Network
from cranker.localnet.profiles import profile_named
from cranker.localnet.tactics import Contender, Fate, Race, tactics_of

PUBLIC = profile_named("public")
CLEAN = profile_named("public", lost_share=0, late_share=0)
FULL = 1_400_000


def offer(name, rank=2_000, writable=("run",)):
    return Offer(name, name, rank, 0, FULL, writable, 10**9)


def network(profile=CLEAN, accepts=lambda _: True):
    return Network(profile, 0, accepts, 0, 0.0)


def block(net, slot, now_s):
    """What the leader of that slot runs, with all its space released."""
    net.begin(slot, now_s)
    return list(net.take(now_s + 0.19, slot))


def test_the_schedule_is_seeded_and_each_window_has_a_new_leader():
    schedule = Schedule(profile_named("public-busy"), 3)
    leaders = [schedule.leader(slot) for slot in range(4_000)]
    assert all((a is b) == (slot % 4 != 3) for slot, (a, b) in enumerate(pairwise(leaders)))
    assert leaders[-1] == Schedule(profile_named("public-busy"), 3).leader(3_999)
    assert leaders[::4] != [Schedule(PUBLIC, 4).leader(slot) for slot in range(0, 4_000, 4)]
    distances = sorted(leader.distance_s for leader in schedule.leaders)
    assert 0.005 < distances[0] < 0.007
    assert 0.108 < distances[-1] < 0.11
    assert Counter(each.rank_floor for each in schedule.leaders) == {0: 32, 4_000: 16, 40_000: 16}


@pytest.mark.parametrize(
    ("name", "lost", "late"),
    [
        ("public", 0.03, 0.0188),  # a little lateness hides in the jitter
        ("public-lossy", 0.2, 0.0188),
        ("public-outages", 0.0397, 0.0188),
        ("public-jitter", 0, 0),
        ("today", 0, 0),
    ],
)
def test_links_lose_and_delay_their_share(name, lost, late):
    profile = profile_named(name)
    links, leader, sends = Links(profile, 0), Schedule(profile, 0).leader(0), 20_000
    losses = sum(links.loses(leader, n * 0.025) for n in range(sends))
    delays = [links.travel_s(leader) - leader.distance_s for _ in range(sends)]
    assert losses / sends == pytest.approx(lost, rel=0.15)
    assert sum(each > profile.jitter_s for each in delays) / sends == pytest.approx(late, rel=0.15)
    assert 0 <= min(delays) <= max(delays) <= profile.jitter_s + profile.late_s


def test_an_outage_takes_every_copy_in_its_span_to_one_leader():
    profile = profile_named("public-outages", lost_share=0)
    links, (one, other, *_) = Links(profile, 0), Schedule(profile, 0).leaders
    span_s = next(n * 0.05 for n in count() if links.loses(one, n * 0.05 + 0.001))
    assert all(links.loses(one, span_s + ms / 1_000) for ms in range(1, 50))
    assert not links.loses(other, span_s + 0.001)


def test_a_node_reaches_two_leaders_and_no_queue_is_passed_on():
    net = network()
    net.send(offer("turn"), 0.0)
    assert [block(net, slot, slot * 0.2) for slot in (1, 2, 4, 8)] == [["turn"], [], ["turn"], []]


@pytest.mark.parametrize(("slot", "held"), [(0, False), (1, True)])
def test_a_leader_holds_from_twenty_slots_before_its_window(slot, held):
    net = network()
    net.begin(slot, 0.0)
    net.send_to(net.schedule.leader(20), offer("early"), 0.0)
    assert block(net, 20, 4.0) == ["early"] * held


def test_a_leader_wipes_its_queue_unless_it_leads_again_soon():
    kept = Counter()
    net = network()
    for slot in range(0, 800, 4):
        net.begin(slot, slot * 0.2)
        leader = net.leader
        net.send_to(leader, offer(slot), slot * 0.2)
        net.begin(slot + 4, slot * 0.2 + 0.79)
        again = any(net.schedule.leader(each) is leader for each in range(slot + 4, slot + 24))
        kept[again, slot in [each.key for each in net.pending()]] += 1
    assert kept.keys() == {(True, True), (False, False)}


def test_a_repeat_is_dropped_until_the_filter_clears_though_the_first_was_refused():
    can_pay = []
    net = network(accepts=lambda _: bool(can_pay))
    cleared_s = 4 - net.leader.filter_phase_s

    def lands(sent_s):
        net.send_to(net.leader, offer("turn"), sent_s)
        return bool(list(net.take(sent_s + 0.125, 0)))

    assert not lands(cleared_s - 1.9)
    can_pay.append(True)
    assert [lands(cleared_s + after_s) for after_s in (-1.5, -0.2, 0, 0.5)] == [0, 0, 1, 0]


def test_space_is_released_evenly_and_any_budget_admits_a_whole_turn():
    net = network()
    for n in range(40):
        net.send(offer(n, rank=5_000 - n, writable=(n,)), 0.0)
    net.begin(4, 1.0)
    now_s, ran = 1.0, {}
    while now_s < math.inf:
        for name in net.take(now_s, 4):
            net.space.charge(FULL, (name,))
            ran[name] = now_s - 1.0
        now_s = net.next_event_s
    assert list(ran) == list(range(35))
    assert list(ran.values()) == pytest.approx([n * 0.0042 for n in range(35)], abs=0.0002)


def test_a_busy_leader_has_no_room_below_its_rank():
    net = network(profile_named("public", lost_share=0, late_share=0, rank_floors=(4_000,)))
    net.send(offer("low", rank=3_999), 0.0)
    net.send(offer("high", rank=4_000), 0.0)
    assert block(net, 1, 0.2) == ["high"]


@pytest.mark.parametrize(("fates", "looks"), [({3: Fate.FAILED}, 1), ({}, 2)])
def test_a_streaming_rival_keeps_ten_out_and_starts_again_at_a_gap_or_a_silence(fates, looks):
    rival, race, sent = Contender(tactics_of("streaming", PUBLIC, 1_500), PUBLIC), Race(), []

    def look(now_s, head):
        def send(turn, price, at_s):
            sent.append((turn, price, at_s))
            return turn

        sent.clear()
        rival.review(race, now_s, head, lambda turn: fates.get(turn, Fate.PENDING))
        rival.send(race, now_s, head, 1_000, send)
        return [turn for turn, *_ in sent]

    assert look(0.0, 0) == list(range(7))
    assert [price for _, price, _ in sent] == list(range(1_500, 1_486, -2))
    assert [b[2] - a[2] for a, b in pairwise(sent)] == pytest.approx([0.03] * 6)
    if looks == 2:
        assert look(0.2, 2) == [7, 8, 9, 10, 11]
    assert look(0.6, 2) == list(range(2, 9))
