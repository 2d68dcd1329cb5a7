"""The clock, the forecast, the rule and the record, by tables."""

import pytest
from msgspec.structs import replace

from cranker.engine.lines.sharing import Claim, share_out
from cranker.engine.tuning import CAPACITY_SLACK_UNITS
from cranker.engine.windows.clock import SlotClock
from cranker.engine.windows.copies import Losses, Stakes, best_copies
from cranker.engine.windows.forecast import Capacity, forecast
from cranker.engine.windows.leaders import Given, Leaders
from cranker.engine.windows.outlets import Outlets
from cranker.engine.windows.record import Record, advice_from
from cranker.engine.windows.rule import Lead, Race, grants
from cranker.model.records import Route
from tests.engine.makers import address, entry, window

DIRECT, RPC = (Route.DIRECT,), (Route.PLAIN,)
FULL_TURNS = [(turn + 1, 1_360_000) for turn in range(300)]


def clock_at(slot):
    """Slots of 200 ms, of which this one began at time zero."""
    clock = SlotClock()
    for each in range(slot - 8, slot + 1):
        clock.began(each, 0.2 * (each - slot))
    return clock


def test_the_clock_learns_each_place_in_a_window_and_runs_on_with_no_news():
    clock, now = SlotClock(), 0.0
    for slot in range(100, 120):
        clock.began(slot, now)
        now += (0.26, 0.14, 0.2, 0.2)[slot % 4]
    assert clock.slot_s == pytest.approx(0.2)
    assert [clock.start_of(s) - now for s in (120, 121, 122)] == pytest.approx([0, 0.26, 0.4])
    assert [clock.slot_at(now + s) for s in (-9, 0.25, 0.27, 99)] == [119, 120, 121, 127]


def test_a_slot_that_often_overruns_says_nothing_of_the_others():
    clock, now, overruns_s = SlotClock(), 0.0, {}
    for slot in range(100, 180):
        clock.began(slot, now)
        overruns_s[slot % 4] = clock.overrun_s
        now += 0.26 if slot % 12 == 1 else 0.2
    assert overruns_s == pytest.approx({0: 0, 1: 0.06, 2: 0, 3: 0})


def test_neither_a_busy_node_nor_one_stray_reply_moves_the_round_trip():
    clock = SlotClock()
    for slot, reply_s in enumerate([0.04, 0.09, 0.001, 0.09] * 2 + [0.04, 0.09] * 4):
        clock.began(slot + 1, 0.2 * slot)
        clock.read(slot, 0.2 * slot + reply_s)
    assert clock.round_trip_s == pytest.approx(0.04)


@pytest.mark.parametrize(("after_s", "slot"), [(0.1, 100), (1.0, 90)])
def test_an_earlier_slot_is_believed_only_after_a_silence(after_s, slot):
    clock = clock_at(100)
    clock.began(90, after_s)
    assert clock.slot_at(after_s) == slot


@pytest.mark.parametrize(
    ("steps", "opens_slot", "account_units", "heads"),
    [
        (FULL_TURNS[:30], 0, 20_000_000, (0, 14, 28, 30)),
        (FULL_TURNS[:30], 0, 12_000_000, (0, 8, 16, 24, 30)),
        (FULL_TURNS[:20], 103, 20_000_000, (0, 0, 0, 14, 20)),
        ([(n + 1, 680_000) for n in range(30)], 0, 20_000_000, (0, 28, 30)),
        (FULL_TURNS[:2], 0, 1, (0, 1, 2)),
        ([], 0, 20_000_000, (0, 0)),
    ],
)
def test_a_slot_takes_turns_while_the_next_request_fits(steps, opens_slot, account_units, heads):
    assert forecast(0, 100, opens_slot, steps, 1_400_000, account_units).heads == heads


@pytest.mark.parametrize(
    ("samples", "account", "proven"),
    [
        ([(3, False)], 20, 12),
        ([(15, False)], 20, 15),
        ([(25, False)], 25, 25),
        ([(14, True), (5, True)], 14, 14),
        ([(14, True)] + [(5, True)] * 16, 5, 5),
    ],
)
def test_only_full_slots_lower_the_capacity(samples, account, proven):
    capacity = Capacity()
    for millions, full in samples:
        capacity.admitted(millions * 10**6 - CAPACITY_SLACK_UNITS, full=full)
    assert (capacity.account_units, capacity.proven_units) == (account * 10**6, proven * 10**6)


@pytest.mark.parametrize(
    ("slot", "now", "routes", "fed", "one_way_s", "granted"),
    [
        # By the window's first slot: the turn up to which it is given, and the first that queues.
        (100, 0.01, DIRECT, False, 0.005, {100: (42, 14)}),
        (101, 0.1, DIRECT, False, 0.115, {100: (42, 28), 104: (56, 0)}),
        (103, 0.01, DIRECT, False, 0.005, {100: (14, 14), 104: (42, 0)}),
        (103, 0.1, DIRECT, False, 0.115, {104: (56, 28)}),
        (102, 0.01, DIRECT, True, 0.005, {100: (14, 14), 104: (42, 0)}),
        (102, 0.1, DIRECT, True, 0.115, {100: (28, 28), 104: (42, 0)}),
        (100, 0.01, RPC, False, 0.0, {100: (42, 14)}),
        (102, 0.01, RPC, False, 0.0, {100: (28, 14), 104: (42, 0)}),
    ],
)
def test_each_leader_is_granted_its_turns_two_slots_ahead(
    slot, now, routes, fed, one_way_s, granted
):
    ahead = forecast(0, slot - 1, 0, FULL_TURNS, 1_400_000, 20_000_000)
    leads = [Lead(window(first, one_way_s=one_way_s), routes, fed) for first in (100, 104)]
    made = grants(ahead, leads, clock_at(slot), now, Race())
    assert {g.window.first_slot: (g.until_turn, g.queued_turn) for g in made} == granted


@pytest.mark.parametrize(
    ("read_slot", "slot", "from_turn", "own_turn"),
    [(100, 102, 28, 42), (101, 102, 14, 28), (102, 103, 0, 14), (99, 102, 0, 56)],
)
def test_the_next_leader_gets_all_from_the_head_unless_a_race_is_on_course(
    read_slot, slot, from_turn, own_turn
):
    ahead = forecast(0, read_slot, 0, FULL_TURNS, 1_400_000, 20_000_000)
    leads = [Lead(window(first), DIRECT, False) for first in (100, 104)]
    *_, grant = grants(ahead, leads, clock_at(slot), 0.01, Race(outbidding=True))
    assert (grant.from_turn, grant.own_turn) == (from_turn, own_turn)
    assert not any(g.from_turn for g in grants(ahead, leads, clock_at(slot), 0.01, Race()))


@pytest.mark.parametrize(
    ("routes", "second_address", "lanes"),
    [(DIRECT, "other", [100, 104]), (DIRECT, "same", [100, 100]), (RPC, "other", [100, 100])],
)
def test_only_a_leader_at_its_own_address_hears_what_the_one_before_does_not(
    routes, second_address, lanes
):
    ahead = forecast(0, 101, 0, FULL_TURNS, 1_400_000, 20_000_000)
    leads = [
        Lead(each, routes, False) for each in (window(100, "same"), window(104, second_address))
    ]
    assert [g.lane for g in grants(ahead, leads, clock_at(102), 0.01, Race())] == lanes


@pytest.mark.parametrize(("idle_s", "room"), [(-0.001, 0), (0.001, 5), (0.026, 10), (0.046, 14)])
def test_a_leaders_unspent_rate_can_go_at_one_wake(idle_s, room):
    outlets, leader = Outlets(None), replace(window(100), interval_s=0.005)
    outlets.sent(Route.DIRECT, leader, 20, 0.0)
    now = outlets.free_at(Route.DIRECT, leader) + idle_s
    assert outlets.room(Route.DIRECT, leader, now) == room


KEPT, DROPPED, GAP = ({name: 1} for name in ("kept_slots", "dropped_slots", "gap_slots"))


@pytest.mark.parametrize(
    ("windows", "fed"),
    [
        ([], False),
        ([{}, DROPPED], True),
        ([KEPT | DROPPED], False),
        ([GAP], False),
        ([DROPPED] + [KEPT | {"fed": True}] * 9, True),
        ([GAP, GAP], True),
        ([KEPT] * 5 + [DROPPED], False),
        ([KEPT] * 50 + [DROPPED] * 2, True),
        ([DROPPED] * 50 + [KEPT] * 5, False),
    ],
)
def test_a_client_is_fed_once_it_has_lately_dropped_a_fair_share_of_backlogs(windows, fed):
    entries = [entry(client="AgaveBam", **each) for each in windows] + [entry(**KEPT)]
    assert advice_from(entries).fed_clients == ({"AgaveBam"} if fed else set())


@pytest.mark.parametrize(
    ("windows", "caution"),
    [
        # For each window: the caution that was used, the sends that landed, and the gaps.
        ([(0, 1, 1)], 1),
        ([(0, 27, 1)], 0),
        ([(0, 27, 1), (0, 2, 1)], 1),
        ([(0, 299, 1), (0, 1, 2)], 0),
        ([(0, 1, 1), (1, 300, 1)], 1),
        ([(0, 1, 1), (1, 2, 1), (2, 0, 1), (3, 0, 5)], 3),
        ([(1, 2, 1)], 0),
    ],
)
def test_exposed_sends_get_the_least_caution_that_has_not_often_left_gaps(windows, caution):
    record = Record()
    for number, (used, landed, gaps) in enumerate(windows):
        record.served(served := window(4 * number), Route.DIRECT)
        for gap in [False] * landed + [True] * gaps:
            record.exposed(served.first_slot, used, gap=gap)
    advice = advice_from(record.entries)
    assert (advice.caution(served.client), advice.caution("another")) == (caution, 0)


def test_a_gap_counts_at_once_and_against_the_spacing_that_it_was_sent_with():
    leaders, served = Leaders(None, []), window(100)
    leaders.record.served(served, Route.DIRECT)
    stakes, cautions = Stakes(15_000, 5_000, 10, 14, 40, False, 0), []
    for caution in (0, 0, 1):
        leaders.count_fate(100, Route.DIRECT, Given(1, 0.0, 100, 104, True, caution), gap=True)
        cautions.append(leaders.pace(Route.DIRECT, served, stakes, 0.0).caution)
    assert cautions == [1, 1, 2]


EMPTY, LANDED = {"stalled_slots": 4}, {"landed_turns": 56}
BY_RPC = LANDED | {"route": Route.PLAIN}


@pytest.mark.parametrize(
    ("windows", "deaf", "all_deaf"),
    [
        ([("a", EMPTY), ("b", LANDED)], {"a"}, False),
        ([("a", EMPTY), ("a", LANDED)], set(), False),
        ([("a", EMPTY)] + [("c", BY_RPC)] * 3, {"a"}, True),
        ([("a", EMPTY)] + [("c", BY_RPC)] * 4, {"a"}, False),
        ([("a", EMPTY), ("b", EMPTY)] + [("c", BY_RPC)] * 7, {"a", "b"}, True),
        ([("a", EMPTY | {"full": True}), ("b", {})], set(), False),
    ],
)
def test_a_leader_that_made_blocks_without_our_direct_sends_is_doubted(windows, deaf, all_deaf):
    advice = advice_from([entry(4 * n, name, **fields) for n, (name, fields) in enumerate(windows)])
    assert (advice.deaf_leaders, advice.all_deaf) == (deaf, all_deaf)


@pytest.mark.parametrize(
    ("loss", "send_lamports", "sends_per_slot", "copies"),
    [
        (0, 50, 100, 1),
        (0.03, 50, 100, 3),
        (0.2, 50, 100, 6),
        (0.03, 5_000, 100, 2),
        (0.03, 50, 1, 1),
    ],
)
def test_a_copy_is_sent_if_it_saves_more_than_it_costs(loss, send_lamports, sends_per_slot, copies):
    assert (
        best_copies(loss, Stakes(15_000, 5_000, send_lamports, 14, sends_per_slot, False, 0))
        == copies
    )


@pytest.mark.parametrize(("copies", "gaps", "chance"), [(1, 0, 0), (1, 30, 0.03), (3, 8, 0.2)])
def test_the_chance_of_loss_is_that_which_explains_the_gaps(copies, gaps, chance):
    losses = Losses()
    for number in range(1_000):
        losses.count(copies, gap=number < gaps)
    losses.review()
    assert losses.chance == pytest.approx(chance, rel=0.1)


@pytest.mark.parametrize(("copies", "gaps", "wider"), [(1, 9, False), (4, 2, False), (4, 3, True)])
def test_only_repeated_gaps_that_copies_did_not_cure_widen_the_spacing(copies, gaps, wider):
    losses = Losses()
    for _ in range(gaps):
        losses.count(copies, gap=True)
    assert (losses.stretch > 1.01) == wider


@pytest.mark.parametrize(
    ("claims", "block", "shares"),
    [
        ([(20, None), (20, None), (20, None)], 20, ["a", "b", None]),
        ([(20, None), (20, "a")], 20, ["b", "a"]),
        ([(20, "a"), (20, "a")], 50, ["a", None]),
        ([(2, "a"), (20, "a"), (2, "a")], 50, ["a", "a", None]),
        ([(0, None), (20, None), (20, None)], 10, [None, "a", None]),
    ],
)
def test_wallets_go_to_the_first_claims(claims, block, shares):
    made = [Claim(units, 1, wallet and address(wallet)) for units, wallet in claims]
    given = share_out(made, [address("a"), address("b")], 20, block)
    assert given == [name and address(name) for name in shares]
