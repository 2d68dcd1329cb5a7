"""Mainnet's mix of leaders, at given times."""

import asyncio
import math
from collections import Counter
from itertools import count, pairwise

import pytest

from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.localnet.intake import ConnectionBucket
from cranker.localnet.leader import Offer
from cranker.localnet.links import Links, Schedule
from cranker.localnet.network import Network
from cranker.localnet.profiles import profile_named
from tests.support.waiting import until

MAINNET = profile_named("mainnet")
FULL = 1_400_000


def offer(name, rank=2_000):
    return Offer(name, name, rank, 0, FULL, ("run",), 10**9)


class Window:
    """A network about to open a window of this client, with no jitter and no loss."""

    def __init__(self, client, profile="mainnet", accepts=lambda _: True, where=lambda *_: True):
        profile = profile_named(profile, jitter_s=0, skipped_window_share=0)
        schedule = Schedule(profile, 0)
        self.slot = next(
            slot
            for slot in count(400, 4)
            if schedule.leader(slot).client.name == client and where(schedule, slot)
        )
        self.leader = schedule.leader(self.slot)
        self.net = Network(profile, 0, accepts, self.slot - 1, 0.0)
        self.net.links.swallows = lambda *_: False

    def give(self, name, at_s, rank=2_000):
        self.net.arrive(self.leader, offer(name, rank), at_s)

    def play(self, place, start_s):
        """When each offer ran in that slot of the window."""
        net, now_s, ran = self.net, start_s, {}
        net.begin(self.slot + place, start_s)
        while now_s < start_s + 0.2:
            for name in net.take(now_s, 0):
                net.space.charge(FULL, ("run",))
                ran[name] = now_s
            now_s = net.next_event_s
        return ran


@pytest.mark.parametrize("seed", range(3))
def test_the_hundred_leaders_are_dealt_in_mainnets_shares(seed):
    leaders = Schedule(profile_named("mainnet-busy"), seed).leaders

    def shares(trait):
        return Counter(map(trait, leaders))

    assert shares(lambda each: each.client.batch_s) == {0.05: 38, 0.045: 31, 0: 24, 0.03: 7}
    assert shares(lambda each: round(each.distance_s / 0.05)) == {0: 70, 1: 20, 2: 10}
    assert shares(lambda each: each.idle_close_s) == {1.0: 15, math.inf: 85}
    assert shares(lambda each: each.swallowed_share) == {0.02: 94, 0.2: 6}
    assert shares(lambda each: each.rank_floor) == {0: 65, 2_750: 25, 40_000: 10}
    assert max(shares(lambda each: each.address).values()) == 8


@pytest.mark.parametrize(
    ("client", "batches"), [("JitoLabs", 12), ("AgaveBam", 2), ("Firedancer", 3)]
)
def test_a_batch_runs_together_and_its_ties_go_to_the_newest(client, batches):
    window = Window(client)
    for n in range(12):
        window.give(n, 1.0 + n * 0.007)
    ran = window.play(0, 1.0)
    groups = 1 + sum(later > earlier for earlier, later in pairwise(ran))
    assert len(ran) == 12
    assert groups in (batches, batches + 1)


@pytest.mark.parametrize(
    ("profile", "client", "second_slot"),
    [
        ("mainnet", "AgaveBam", 6),
        ("mainnet-forgetful", "AgaveBam", 0),
        ("mainnet-forgetful", "HarmonicAgave", 0),
        ("mainnet-forgetful", "JitoLabs", 6),
        ("mainnet-forgetful", "Firedancer", 6),
    ],
)
def test_only_a_forgetful_builder_drops_what_does_not_fit(profile, client, second_slot):
    window = Window(client, profile)
    for n in range(20):
        window.give(n, 0.0, rank=3_000 - n)
    assert list(window.play(0, 1.0)) == list(range(14))
    assert len(window.play(1, 1.2)) == second_slot


@pytest.mark.parametrize(("early_slots", "kept"), [(100, True), (161, False)])
def test_firedancer_keeps_for_160_slots_and_asks_nothing_of_the_payer(early_slots, kept):
    window = Window("Firedancer", accepts=lambda _: False)
    window.net.begin(window.slot - early_slots, 0.0)
    window.give("turn", 0.0)
    assert ("turn" in window.play(0, 30.0)) == kept


@pytest.mark.parametrize(("client", "again"), [("Firedancer", False), ("JitoLabs", True)])
def test_firedancer_never_takes_the_same_bytes_twice(client, again):
    window = Window(client)
    window.give("turn", 0.0)
    assert "turn" in window.play(0, 1.0)
    window.give("turn", 5.0)
    assert ("turn" in window.play(1, 5.0)) == again


def test_what_is_meant_for_the_second_leader_behind_an_address_runs_with_the_first():
    def shared(schedule, slot):
        return schedule.leader(slot).address == schedule.leader(slot + 4).address

    window = Window("AgaveBam", where=shared)
    window.net.arrive(window.net.schedule.leader(window.slot + 4), offer("turn"), 0.0)
    assert "turn" in window.play(0, 1.0)


def test_spans_are_lost_whole_and_a_quarter_of_them_turn_up_late():
    links = Links(MAINNET, 0)
    leader = max(Schedule(MAINNET, 0).leaders, key=lambda each: each.swallowed_share)
    lost = [n * 0.05 for n in range(4_000) if links.swallows(leader, n * 0.05 + 0.001)]
    late = [slots for at_s in lost if (slots := links.stray_slots(leader, at_s + 0.001))]
    assert all(links.swallows(leader, at_s + 0.049) for at_s in lost)
    assert (len(lost), len(late)) == pytest.approx((800, 200), rel=0.15)
    assert 4 <= min(late) < 100 < max(late) <= 140


def test_what_is_swallowed_does_not_count_as_seen_and_may_land_with_a_later_leader():
    window = Window("JitoLabs")
    window.net.links.swallows = lambda _, at_s: at_s < 0.05
    window.net.links.stray_slots = lambda *_: 9
    window.give("copied", 0.0)
    window.give("stray", 0.0)
    window.give("copied", 0.1)
    assert list(window.play(0, 1.0)) == ["copied"]
    assert "stray" in window.play(8, 2.6)


def test_slots_are_uneven_and_a_skipped_window_runs_nothing():
    profile = profile_named("mainnet-rough")
    schedule = Schedule(profile, 0)
    lengths = [schedule.slot_s(slot) for slot in range(8)]
    assert lengths == pytest.approx([0.262, 0.146, 0.196, 0.196] * 2, abs=0.001)
    assert schedule.start_s(9) == pytest.approx(sum(lengths) + lengths[0])
    skipped = [slot for slot in range(8_000) if schedule.is_skipped(slot)]
    assert len(skipped) == pytest.approx(800, rel=0.2)
    assert set(Counter(slot // 4 for slot in skipped).values()) == {4}
    net = Network(profile, 0, lambda _: True, skipped[0], 0.0)
    net.links.swallows = lambda *_: False
    net.arrive(net.leader, offer("turn"), 0.0)
    assert not list(net.take(0.19, 0))
    assert net.next_event_s == math.inf


def test_a_sender_may_open_eight_connections_and_eight_more_a_minute():
    bucket = ConnectionBucket(0.0)
    admitted = [sum(bucket.admits(at_s) for _ in range(100)) for at_s in (0, 61, 10**4)]
    assert admitted == [8, 8, 80]


@pytest.mark.localnet(leaders_rotate=True, skipped_window_share=0.4, slot_s=0.04)
async def test_a_skipped_window_has_no_block_and_no_notification(localnet):
    subscriptions, heard = Subscriptions([localnet.ws_url]), []
    subscriptions.on_slots(heard.append)
    task = asyncio.create_task(subscriptions.run())
    await until(lambda: len(heard) > 20)
    task.cancel()
    assert heard == sorted(set(heard))
    assert not any(map(Schedule(localnet.profile, 0).is_skipped, heard))
    assert heard[-1] - heard[0] > len(heard)
