"""The rules that keep a fuse safe, in a seeded simulation."""

from itertools import pairwise

import pytest

from cranker.chain.keys.fuses import FUSES_PER_WALLET
from cranker.engine.money.fees import Fees
from cranker.model.events import Audited, FeeQuoted, ReserveQuoted
from cranker.model.fees import LARGEST, SMALLEST
from cranker.model.policy import Selection
from cranker.model.reasons import Reason
from cranker.model.records import Route
from tests.engine.makers import address
from tests.engine.player import Cranker
from tests.engine.seeds import median_seed
from tests.engine.world import BASE_FEE, Rival, World

LIMIT = 150_000


def floats(world, ours):
    held = [world.lamports[fuse] for fuses in ours.fuses.values() for fuse in fuses]
    return [lamports - world.rent for lamports in held if lamports]


def test_a_win_pays_the_wallet_its_profit_and_leaves_the_fuse_as_it_was():
    world = World()
    world.open_run(length=100)
    ours = Cranker(world)
    world.play(25)
    [wallet] = ours.wallets
    assert ours.books.turns == 100
    for turn in ours.turns:
        assert turn.signer in ours.fuses[wallet]
        assert turn.transfers == ((wallet, 20_000 - turn.fee),)
    assert set(floats(world, ours)) == {2 * BASE_FEE - 1}


def test_a_gap_costs_one_fee_and_blown_fuses_are_funded_again():
    world = World(jitter_s=0.001)
    world.open_run()
    ours = Cranker(world, call_lamports=10**6)  # so that it sends no copies
    world.play(20)
    for gaps in range(1, 2 * FUSES_PER_WALLET):
        world.drop_next = True
        world.play(8)
        assert ours.books.failures == gaps


def test_every_transaction_of_a_line_has_one_shape_and_only_fuses_sign_turns():
    world = World("mainnet")
    world.open_run(stretches=(70_000, 1_399_450, 750_000), small_turns=True)
    ours = Cranker(world, direct=True)
    world.play(60)
    assert {turn.signer for turn in ours.turns} <= set(ours.fuses[ours.wallets[0]])
    shapes = set()
    for before, turn in pairwise(turn for turn in ours.turns if not turn.error):
        shapes.add(shape := (turn.compute_limit, len(turn.transfers)))
        if turn.signer == before.signer:
            assert shape == (before.compute_limit, len(before.transfers))
            assert turn.price < before.price
    assert len(shapes) >= 3


@pytest.mark.parametrize("seed", range(3))
def test_what_the_fuses_hold_stays_bounded_on_a_bad_link(seed):
    world = World("public-jitter", seed)
    world.open_run()
    ours = Cranker(world)
    for _ in range(10):
        world.play(6)
        assert max(floats(world, ours)) < 3 * BASE_FEE
    assert len({turn.signer for turn in ours.turns}) > 1


def test_a_line_outlives_a_lost_race():
    world = World()
    run = world.open_run()
    Rival(world, run, 4_000)
    world.play(5)
    ours = Cranker(world)
    world.play(20)
    lost = next(turn for turn in reversed(ours.turns) if turn.error)
    assert any(t.signer == lost.signer and t.slot >= lost.slot and t.net > 0 for t in ours.turns)


def test_a_run_that_pays_nothing_costs_few_fees_and_stops_no_other():
    world = World()
    world.open_run(30_000, opener=address("cheat"), pays=False)
    honest = world.open_run()
    ours = Cranker(world)
    world.play(100)
    assert ours.halts == []
    assert 0 < ours.books.failures <= 4
    assert world.runs[honest].turns > 7 * 100


def test_once_several_openers_have_not_paid_one_turn_is_tried_ever_more_rarely():
    world = World()
    for number in range(8):
        world.open_run(opener=address(f"opener {number}"))
    ours = Cranker(world, max_loss_per_hour_lamports=LIMIT)
    world.play(20)
    world.pays = False
    world.play(150)
    assert ours.halts == [Reason.UNPAID, None, Reason.UNPAID, None, Reason.UNPAID]
    assert 0 < ours.books.worst_fall() <= 8 * (BASE_FEE + 600)
    world.pays = True
    world.play(230)
    turns = ours.books.turns
    world.play(20)
    assert ours.halts[-1] is None
    assert ours.books.turns - turns > 7 * 20


@pytest.mark.parametrize("units", [1_360_000, 1_399_450])
def test_a_fee_far_above_the_quote_is_refused_free_of_charge(units):
    world = World()
    run = world.open_run(units=units)
    ours = Cranker(world, max_loss_per_hour_lamports=LIMIT)
    world.play(20)
    ours.quoted_fee, world.base_fee = BASE_FEE, 180_000
    world.play(60)
    assert ours.books.worst_fall() <= LIMIT + 180_000  # one funding, which the wallet signs
    assert sum(turn.net for turn in ours.turns if turn.net < 0) >= -LIMIT
    assert ours.reason(run) is not None


@pytest.mark.parametrize("deposits", [0, 1_000_000])
def test_a_wallet_that_is_overcharged_signs_one_turn_and_then_stops(deposits):
    world = World()
    run = world.open_run()
    world.base_fee = 180_000
    ours = Cranker(world, fuses=False)
    ours.quoted_fee = BASE_FEE
    for _ in range(100):
        world.lamports[ours.wallets[0]] += deposits
        world.play(1)
    assert len(ours.turns) == 1
    assert ours.reason(run) is Reason.BELOW_FEE


def test_a_gift_to_a_fuse_is_collected_before_it_can_pay_for_a_line():
    world = World(drop=0.3)
    ours = Cranker(world)
    for fuse in ours.fuses[ours.wallets[0]]:
        world.lamports[fuse] = 5_000_000
    world.open_run()
    ours.scan()
    world.play(40)
    signers = {turn.signer for turn in ours.turns if turn.error}
    assert signers
    assert all(sum(t.signer == s and bool(t.error) for t in ours.turns) <= 2 for s in signers)
    assert all(world.lamports[signer] - world.rent < 2 * BASE_FEE for signer in signers)


SPONSOR = {
    "sponsor": Selection(openers=frozenset({address("opener")})),
    "sponsor_budget_per_hour_lamports": 10**6,
}


def test_a_sponsored_loss_is_paid_by_a_fuse():
    world = World()
    world.open_run(reward=1_000, length=20)
    ours = Cranker(world, **SPONSOR)
    world.play(20)
    assert (ours.books.turns, ours.books.failures) == (20, 0)
    assert not {turn.signer for turn in ours.turns} & set(ours.wallets)


def test_with_no_room_for_the_transfer_rewards_are_kept_and_then_collected():
    world = World("mainnet")
    world.open_run(units=1_399_450, length=600)
    ours = Cranker(world, direct=True)
    world.play(80)
    assert ours.books.turns == 600
    assert not any(turn.transfers for turn in ours.turns)
    assert max(floats(world, ours)) <= 100 * BASE_FEE


def test_with_fuses_off_the_wallet_signs_one_turn_at_a_time():
    world = World()
    world.open_run(length=20)
    ours = Cranker(world, fuses=False)
    world.play(30)
    assert ours.books.turns == 20
    assert {turn.signer for turn in ours.books.entries} == set(ours.wallets)
    assert len({turn.slot for turn in ours.turns}) == 20


@pytest.mark.parametrize(
    ("limit", "balance", "reason"),
    [(10**7, 900_000, Reason.WALLET_LOW), (12_000, 10**9, Reason.HOURLY_LOSS_LIMIT)],
)
def test_with_too_little_for_a_fuse_it_waits_and_says_why(limit, balance, reason):
    world = World()
    run = world.open_run()
    ours = Cranker(world, max_loss_per_hour_lamports=limit)
    world.lamports[ours.wallets[0]] = balance
    world.play(20)
    assert (ours.reason(run), ours.halts[-1], ours.books.entries) == (reason, reason, [])


@pytest.mark.parametrize(("limit", "balance"), [(10**7, 1_340_000), (20_000, 10**9)])
def test_enough_for_one_fuse_is_enough_to_earn(limit, balance):
    world = World()
    world.open_run(length=300)
    ours = Cranker(world, max_loss_per_hour_lamports=limit)
    world.lamports[ours.wallets[0]] = balance
    world.play(60)
    assert ours.books.turns == 300


def test_runs_of_one_transaction_pay_no_ladder_and_only_fuses_sign_them():
    world = World()
    for _ in range(96):
        world.open_run(length=4, units=50_000)
    ours = Cranker(world)
    world.play(30)
    assert (ours.books.turns, ours.books.failures) == (96 * 4, 0)
    assert {turn.price for turn in ours.turns} == {0}
    assert {turn.signer for turn in ours.turns} <= set(ours.fuses[ours.wallets[0]])


@pytest.mark.parametrize(("length", "shared"), [(4, True), (40, False)])
def test_only_lines_of_one_transaction_share_a_fuse(length, shared):
    world = World()
    ours = Cranker(world)
    ours.unfit = frozenset(ours.fuses[ours.wallets[0]][1:])
    for _ in range(8):
        world.open_run(length=length, units=50_000)
    world.play(30)
    assert len({turn.run for turn in ours.turns}) > 1
    slots_and_runs = {(turn.slot, turn.run) for turn in ours.turns}
    assert (len(slots_and_runs) > len(dict(slots_and_runs))) == shared


def test_a_fuse_that_a_program_owns_is_left_out():
    world = World()
    ours = Cranker(world)
    ours.unfit = frozenset(ours.fuses[ours.wallets[0]][:3])
    world.open_run()
    world.play(20)
    assert ours.books.turns > 100
    assert not any(world.lamports[fuse] for fuse in ours.unfit)


def test_funding_that_was_seen_in_a_block_that_died_is_sent_again():
    world = World(drop=1.0)
    world.open_run()
    ours = Cranker(world)
    while not ours.calls[Route.PLAIN]:
        world.play(1)
    ours.show_a_dead_block()
    world.drop = 0.0
    world.play(15)
    assert ours.books.turns > 0


def test_funding_that_could_not_be_signed_is_ordered_again_at_once():
    world = World()
    world.open_run()
    ours = Cranker(world)
    ours.unsignable = 3
    world.play(10)
    assert ours.books.turns > 0


@pytest.mark.parametrize("rent", [329_600, 890_880])
def test_a_change_of_rent_keeps_the_limit_and_turning_goes_on(rent):
    world = World("public")
    first = world.open_run()
    world.next_epoch_slot = world.slot + 40
    ours = Cranker(world, max_loss_per_hour_lamports=100_000)
    world.play(40)
    assert ours.books.turns > 0
    world.rent, world.next_epoch_slot = rent, 10**9
    ours.tell(ReserveQuoted(rent))
    world.play(20)
    world.runs[first].cancelled = True
    second = world.open_run(opener=address("another"))
    world.play(150)  # a blown fuse's rent is at stake until what it signed has expired
    assert ours.books.worst_fall() <= 100_000
    assert world.runs[second].turns > 300


@pytest.mark.parametrize(("limit", "pauses"), [(10**7, False), (100_000, True)])
def test_lines_go_on_across_an_epoch_if_the_limit_can_bear_the_worst(limit, pauses):
    world = World("today")
    world.open_run()
    world.next_epoch_slot = boundary = world.slot + 30
    ours = Cranker(world, max_loss_per_hour_lamports=limit)
    world.play(29)
    assert (world.turns_by_slot[boundary - 1].total() == 0) is pauses
    world.rent, world.base_fee, ours.quoted_fee = 0, 140_000, BASE_FEE
    world.play(20)
    assert ours.books.worst_fall() <= limit


@pytest.mark.parametrize(("slot", "asked"), [(999, False), (1_000, True)])
def test_an_idle_daemon_asks_for_the_fee_as_soon_as_an_epoch_has_begun(slot, asked):
    fees = Fees()
    for shape in (SMALLEST, LARGEST):
        fees.learn(FeeQuoted(shape, BASE_FEE, 1_000), 0.0)
    assert bool(fees.requests(slot, 2.0, busy=False)) is asked


@pytest.mark.parametrize(
    ("lamports", "other_payer", "surcharged"),
    [
        (4_000, False, True),
        (4_000, True, False),
        (50_000, False, False),  # an opener could have withheld this
        (1_000_000, False, True),
    ],
)
def test_a_shortfall_is_taken_for_higher_fees_unless_another_may_be_its_cause(
    lamports, other_payer, surcharged
):
    world = World()
    world.open_run()
    ours = Cranker(world, fuses=False)
    world.play(20)
    [wallet] = ours.wallets
    found = {"short_lamports": lamports, "other_payer": other_payer}
    ours.tell(Audited(wallet, world.slot, world.lamports[wallet], **found))
    assert (ours.engine.snapshot(world.now).fee_lamports > BASE_FEE) == surcharged


def test_a_dry_run_funds_nothing():
    world = World()
    run = world.open_run()
    ours = Cranker(world, dry_run=True)
    world.play(20)
    assert (ours.reason(run), ours.books.entries, floats(world, ours)) == (Reason.DRY_RUN, [], [])


@median_seed
def test_a_small_limit_does_not_slow_a_fused_line(seed):
    world = World("public", seed=seed)
    world.open_run()
    ours = Cranker(world, max_loss_per_hour_lamports=LIMIT)
    world.play(80)
    assert ours.rate > 12.5
    assert ours.engine.snapshot(world.now).at_risk_lamports <= LIMIT


@pytest.mark.parametrize("seed", range(4))
def test_a_small_limit_holds_through_gaps_bait_and_restarts(seed):
    world = World("public-lossy", seed)
    for number in range(12):
        world.open_run(front_run=True, opener=address(f"opener {number}"))
    ours = Cranker(world, max_loss_per_hour_lamports=LIMIT)
    for slots in (5, 3, 9, 2, 14, 30):
        world.play(slots)
        ours.restart()
    world.play(170)
    assert LIMIT / 2 < ours.books.worst_fall() <= LIMIT
