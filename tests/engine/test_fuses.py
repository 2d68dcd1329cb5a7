"""The rules that keep a fuse safe, in a seeded simulation."""

from collections import Counter

import pytest

from cranker.chain.fuses import FUSES_PER_WALLET
from cranker.model.events import Audited
from cranker.model.policy import Selection
from cranker.model.reasons import Reason, Unfused
from tests.engine.makers import address
from tests.engine.player import Cranker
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


def test_a_gap_costs_one_fee_and_the_fuse_is_refilled_by_a_turn():
    world = World()
    world.open_run()
    ours = Cranker(world)
    world.play(20)
    world.drop_next = True
    world.play(25)
    assert ours.books.failures == 1
    assert len(ours.books.entries) - len(ours.turns) == 1
    assert set(floats(world, ours)) == {2 * BASE_FEE - 1}


@pytest.mark.parametrize("seed", range(3))
def test_what_the_fuses_hold_stays_bounded_on_a_bad_link(seed):
    world = World("public-jitter", seed)
    world.open_run()
    ours = Cranker(world)
    for _ in range(10):
        world.play(6)
        assert max(floats(world, ours)) < 3 * BASE_FEE
    assert ours.books.failures > 3


def test_a_line_outlives_a_lost_race():
    world = World()
    run = world.open_run()
    Rival(world, run, 4_000)
    world.play(5)
    ours = Cranker(world)
    world.play(20)
    lost = next(turn for turn in reversed(ours.turns) if turn.error)
    assert any(t.signer == lost.signer and t.slot >= lost.slot and t.net > 0 for t in ours.turns)


def test_a_turn_that_pays_nothing_fails_at_its_transfer_and_stops_all_sending():
    world = World()
    world.open_run()
    ours = Cranker(world)
    world.play(20)
    world.pays = False
    world.play(40)
    assert ours.halts == [Reason.UNPAID]
    assert ours.wallet_signs == []
    assert 0 < ours.books.worst_fall() <= 2 * (BASE_FEE + 600)


def test_a_fee_far_above_the_quote_is_refused_free_of_charge():
    world = World()
    run = world.open_run()
    ours = Cranker(world, max_loss_per_hour_lamports=LIMIT)
    world.play(20)
    ours.quoted_fee, world.base_fee = BASE_FEE, 180_000
    world.play(60)
    assert ours.books.worst_fall() <= LIMIT + 180_000  # one funding, which the wallet signs
    assert all(turn.net > 0 for turn in ours.turns)
    assert ours.reason(run) is not None


def test_a_wallet_that_is_overcharged_signs_few_and_then_stops():
    world = World()
    run = world.open_run()
    world.base_fee = 180_000
    ours = Cranker(world, fuses=False)
    ours.quoted_fee = BASE_FEE
    world.play(100)
    assert len(ours.turns) <= 6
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


@pytest.mark.parametrize(
    ("run", "policy", "balance", "cause"),
    [
        ({}, {"fuses": False}, None, Unfused.OFF),
        ({"reward": 1_000}, SPONSOR, None, Unfused.LOSS),
        ({}, {}, 900_000, Unfused.SMALL_WALLET),
        ({}, {"max_loss_per_hour_lamports": 20_000}, None, Unfused.SMALL_LIMIT),
        ({"units": 1_399_500}, {}, None, Unfused.NO_ROOM),
    ],
)
def test_where_no_fuse_can_serve_the_wallet_signs_and_says_why_once(run, policy, balance, cause):
    world = World()
    world.open_run(length=20, **run)
    ours = Cranker(world, **policy)
    if balance:
        world.lamports[ours.wallets[0]] = balance
    world.play(40)
    assert ours.books.turns == 20
    assert {turn.signer for turn in ours.books.entries} == set(ours.wallets)
    assert ours.wallet_signs == [cause]


def test_runs_of_one_transaction_pay_no_ladder_and_outnumber_the_fuses():
    world = World()
    for _ in range(96):
        world.open_run(length=4, units=50_000)
    ours = Cranker(world)
    world.play(30)
    assert ours.books.turns == 96 * 4
    assert ours.books.failures == 0
    assert {turn.price for turn in ours.turns} == {0}
    assert max(Counter(turn.slot for turn in ours.turns).values()) > FUSES_PER_WALLET
    assert ours.wallet_signs == [Unfused.ALL_IN_USE]


def test_a_run_of_one_transaction_waits_for_a_fuse_that_can_be_funded():
    world = World()
    world.pays = False
    for _ in range(8):
        world.open_run(length=1)
    ours = Cranker(world)
    world.play(30)
    assert ours.halts == [Reason.UNPAID]
    assert not {turn.signer for turn in ours.turns} & set(ours.wallets)


def test_fuses_that_another_process_signs_with_are_left_alone():
    world = World()
    world.open_run()
    ours = Cranker(world)
    world.play(20)
    [wallet] = ours.wallets
    ours.tell(Audited(wallet, 0, world.lamports[wallet], fuses_shared=True))
    world.play(20)
    assert {turn.signer for turn in ours.turns[-50:]} == {wallet}
    assert ours.wallet_signs == [Unfused.SHARED]


@pytest.mark.parametrize("other_payer", [False, True])
def test_a_shortfall_is_taken_for_higher_fees_only_if_nobody_else_pays(other_payer):
    world = World()
    world.open_run()
    ours = Cranker(world, fuses=False)
    world.play(20)
    [wallet] = ours.wallets
    found = {"short_lamports": 50_000, "other_payer": other_payer}
    ours.tell(Audited(wallet, world.slot, world.lamports[wallet], **found))
    world.play(20)
    # The simulated audit corrects every booking, but not the order that it was made from.
    right = all(each.signed.order.fee_lamports == each.fee_lamports for each in ours.bookings)
    assert right == other_payer


def test_a_dry_run_funds_nothing():
    world = World()
    run = world.open_run()
    ours = Cranker(world, dry_run=True)
    world.play(20)
    assert (ours.reason(run), ours.books.entries, floats(world, ours)) == (Reason.DRY_RUN, [], [])


def test_a_small_limit_does_not_slow_a_fused_line():
    world = World("public")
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
