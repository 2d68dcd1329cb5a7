"""What signed transactions hold of the loss limits, and when their results count."""

import pytest
from msgspec.structs import replace

from cranker.engine.money.limits import LossLimit
from cranker.engine.money.risk import Outlook, Risk
from cranker.engine.money.twin import Claim
from cranker.model.constants import HOUR_S
from cranker.model.events import Audited
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import Booking, Correction, LossHistory, Outcome, Recovered
from tests.engine.makers import address, order, signed

WALLET, OTHER, FUSE, SPARE = map(address, ("wallet", "other", "fuse", "spare"))
HOURLY, TOTAL, BUDGET = 100_000, 150_000, 30_000
FEE, PROFIT = 5_000, 15_000
NOW = 10_000.0
POLICY = Policy(
    max_loss_per_hour_lamports=HOURLY,
    max_loss_lamports=TOTAL,
    sponsor_budget_per_hour_lamports=BUDGET,
)


@pytest.fixture
def risk():
    return Risk(POLICY, [WALLET, OTHER], Recovered())


def fused(kept=0, **fields):
    """A fuse's turn, which pays all its profit but `kept` to the wallet."""
    return order(**{"fuse": FUSE, "transfers": ((WALLET, PROFIT - kept),)} | fields)


def funding(lamports):
    return order(turn_count=0, reward_lamports=0, transfers=((FUSE, lamports),))


def booking(sent, outcome, slot):
    fee = sent.fee_lamports * (slot is not None)
    reward = sent.reward_lamports * (outcome is Outcome.WON)
    return Booking(signed(sent), outcome, slot, fee, 0, reward, NOW)


def book(risk, sent, outcome, slot=None):
    risk.hold(sent)
    risk.book(booked := booking(sent, outcome, slot), NOW)
    return booked


def audit(risk, slot, floats=None, wallet=WALLET, **found):
    return risk.audit(Audited(wallet, slot, 10**9, **found), floats or {}, NOW)


def lost_and_held(risk):
    lost = HOURLY - risk.unlost_lamports(sponsored=False, now=NOW)
    return lost, risk.own.held_lamports


@pytest.mark.parametrize(
    ("float_lamports", "turns", "others", "held"),
    [
        (None, 10, [], 10 * FEE),
        (0, 10, [], 0),
        (7_000, 10, [], 7_000),
        (7_000, 1, [], 7_000),
        (7_000, 0, [], 0),
        (7_000, 10, [funding(3_000)], 10_000),
        (7_000, 10, [funding(3_000), funding(1)], 10_001),
        (7_000, 3, [funding(10**6)], 1_007_000),
        (7_000, 10, [funding(-7_000)], 7_000),
        (7_000, 10, [fused(fuse=SPARE, transfers=((FUSE, 4_000), (WALLET, 11_000)))], 11_000),
        (7_000, 10, [fused(kept=1)], 7_001),
        (7_000, 10, [fused(kept=-2_000)], 7_000),
    ],
)
@pytest.mark.parametrize("step", [1, -1], ids=["refills last", "refills first"])
def test_a_fuse_that_has_signed_turns_holds_all_that_it_could_spend(
    risk, float_lamports, turns, others, held, step
):
    if float_lamports is not None:
        audit(risk, 1, {FUSE: float_lamports})
    orders = ([fused()] * turns + others)[::step]
    for each in orders:
        risk.hold(each)
    assert risk.held_lamports(FUSE) == held
    assert risk.own.held_lamports == held + FEE * sum(each.payer != FUSE for each in others)
    for each in orders:
        risk.release(each)
    assert risk.own.held_lamports == 0


def test_a_refill_that_expires_is_no_longer_held(risk):
    audit(risk, 1, {FUSE: 0})
    risk.hold(fused())
    book(risk, funding(3_000), Outcome.EXPIRED)
    assert lost_and_held(risk) == (0, 0)


def test_a_sweep_that_is_left_in_the_journal_widens_no_limit(risk):
    risk.hold(funding(-895_880))
    audit(risk, 100, {FUSE: 5_000})
    assert risk.own.total_room_lamports() == TOTAL - FEE


@pytest.mark.parametrize(
    ("seen", "gift", "held"), [(1_000, 0, 1_000), (500_000, 493_000, 7_000), (500_000, 0, 500_000)]
)
def test_a_fuse_at_work_holds_its_audited_balance_less_a_known_gift(risk, seen, gift, held):
    audit(risk, 1, {FUSE: 7_000})
    risk.hold(fused())
    audit(risk, 2, {FUSE: seen}, gifts={FUSE: gift})
    assert risk.held_lamports(FUSE) == held


@pytest.mark.parametrize("excess", [0, 4_000])
def test_what_waits_for_another_wallets_audit_is_not_added_to_restored_limits(risk, excess):
    theirs = book(risk, order(nonce=1, wallet=OTHER), Outcome.LOST, 9)
    book(risk, fused(nonce=2), Outcome.LOST, 10)  # a gift paid for it
    book(risk, order(nonce=3, wallet=OTHER), Outcome.LOST, 11)
    audit(risk, 10, limits=(LossHistory(FEE, ((NOW, -FEE),)), LossHistory()))
    assert lost_and_held(risk) == (FEE, 3 * FEE)
    correction = Correction(theirs, replace(theirs, fee_lamports=FEE + excess))
    audit(risk, 11, wallet=OTHER, corrections=(correction,))
    assert lost_and_held(risk) == (2 * FEE + excess, 0)


@pytest.mark.parametrize(
    ("rent", "outlook", "turns", "held"),
    [
        (600_000, Outlook.STEADY, 10, 7_000),
        (600_000, Outlook.RENT_MAY_FALL, 1, 7_000),
        (600_000, Outlook.RENT_MAY_FALL, 10, 10 * FEE),
        (600_000, Outlook.RENT_MAY_FALL, 200, 607_000),
        (600_000, Outlook.ALL_MAY_CHANGE, 1, 607_000),
        (300_000, Outlook.STEADY, 10, 307_000),
        (900_000, Outlook.STEADY, 10, 0),
    ],
)
def test_rent_is_held_too_where_it_has_fallen_or_may_fall(risk, rent, outlook, turns, held):
    risk.learn_rent(600_000, Outlook.STEADY)
    audit(risk, 1, {FUSE: 607_000})
    for _ in range(turns):
        risk.hold(fused())
    risk.learn_rent(rent, outlook)
    assert risk.held_lamports(FUSE) == held


def test_sponsored_and_own_orders_hold_different_limits(risk):
    risk.hold(order(tip_lamports=1_000))
    risk.hold(order(sponsored=True))
    assert (risk.own.held_lamports, risk.sponsored.held_lamports) == (6_000, FEE)
    assert risk.held_lamports(WALLET) == 11_000
    book(risk, order(nonce=1, sponsored=True), Outcome.LOST, 5)
    audit(risk, 5)
    assert risk.unlost_lamports(sponsored=True, now=NOW) == BUDGET - FEE
    assert risk.unlost_lamports(sponsored=True, now=NOW + HOUR_S + 1) == BUDGET
    assert lost_and_held(risk) == (0, 6_000)


def test_a_result_counts_only_once_an_audit_of_its_wallet_has_reached_its_slot(risk):
    lost = book(risk, order(), Outcome.LOST, 10)
    assert (audit(risk, 9), audit(risk, 10, wallet=OTHER)) == ([], [])
    assert (lost_and_held(risk), risk.awaits_audit) == ((0, FEE), True)
    assert audit(risk, 10) == [lost]
    assert (lost_and_held(risk), risk.awaits_audit) == ((FEE, 0), False)


@pytest.mark.parametrize(
    ("sent", "outcome", "slot", "lost"),
    [
        (order(), Outcome.EXPIRED, None, 0),
        (order(), Outcome.UNKNOWN, None, FEE),
        (fused(), Outcome.UNKNOWN, None, 0),
        (order(wallet=address("no longer ours")), Outcome.LOST, 10, FEE),
    ],
)
def test_a_result_that_no_audit_will_see_counts_at_once(risk, sent, outcome, slot, lost):
    book(risk, sent, outcome, slot)
    assert lost_and_held(risk) == (lost, 0)


@pytest.mark.parametrize(
    ("outcome", "slot", "lost"),
    [(Outcome.LOST, 9, 0), (Outcome.LOST, 10, FEE), (Outcome.UNKNOWN, None, FEE)],
)
def test_a_win_makes_up_only_for_a_loss_in_an_earlier_slot(risk, outcome, slot, lost):
    book(risk, order(nonce=1), Outcome.WON, 10)
    book(risk, order(nonce=2), outcome, slot)
    audit(risk, 10)
    assert lost_and_held(risk) == (lost, 0)


@pytest.mark.parametrize(
    ("outcome", "audited_slot", "float_lamports", "held"),
    [
        (Outcome.LOST, 11, 2_000, 7_000),
        (Outcome.LOST, 10, 7_000, 7_000),
        (Outcome.WON, 11, 7_000, 7_000),
    ],
)
def test_a_fuses_loss_stays_held_while_it_waits_for_another_wallets_audit(
    risk, outcome, audited_slot, float_lamports, held
):
    book(risk, order(nonce=1, wallet=OTHER), Outcome.WON, 10)
    book(risk, fused(nonce=2), outcome, 11)
    risk.hold(fused())
    audit(risk, audited_slot, {FUSE: float_lamports})
    assert risk.held_lamports(FUSE) == held


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("sponsored", [False, True])
def test_a_correction_counts_once(risk, counted, sponsored):
    before = book(risk, order(sponsored=sponsored), Outcome.LOST, 10)
    audit(risk, 10 if counted else 9)
    audit(risk, 11, corrections=(Correction(before, replace(before, fee_lamports=9_000)),))
    room = risk.unlost_lamports(sponsored=sponsored, now=NOW)
    assert room == (BUDGET if sponsored else HOURLY) - 9_000


def corrected(before_lamports, after_lamports):
    won = booking(order(), Outcome.WON, 1)
    pair = (replace(won, reward_lamports=n) for n in (before_lamports, after_lamports))
    return {"corrections": (Correction(*pair),)}


@pytest.mark.parametrize(
    ("found", "lost"),
    [
        ({}, 0),
        ({"short_lamports": 300}, 300),
        ({"unpaid_lamports": 20_000, "short_lamports": 300}, 20_300),
        (corrected(20_000, 0), 20_000),
        (corrected(20_000, 19_000), 1_000),
        (corrected(0, 0), 0),
    ],
)
def test_a_shortfall_is_a_loss(risk, found, lost):
    audit(risk, 10, **found)
    audit(risk, 11)
    assert lost_and_held(risk) == (lost, 0)


@pytest.mark.parametrize(
    ("sent", "unfused"), [(order(), 1), (order(wallet=OTHER), 0), (fused(), 0), (funding(1), 1)]
)
def test_what_no_fuse_bounds_is_out_until_it_is_audited(risk, sent, unfused):
    book(risk, sent, Outcome.WON, 10)
    assert risk.unfused_orders(WALLET) == unfused
    audit(risk, 10)
    assert risk.unfused_orders(WALLET) == 0


@pytest.mark.parametrize(
    ("below_peak", "costs", "sponsored", "spare", "reason"),
    [
        (0, [HOURLY], False, (), None),
        (0, [HOURLY, 1], False, (), Reason.HOURLY_LOSS_LIMIT),
        (0, [HOURLY], False, (1,), Reason.HOURLY_LOSS_LIMIT),
        (TOTAL - FEE, [FEE], False, (), None),
        (TOTAL - FEE, [FEE + 1], False, (), Reason.TOTAL_LOSS_LIMIT),
        (TOTAL, [0], False, (1,), Reason.TOTAL_LOSS_LIMIT),
        (TOTAL + 1, [BUDGET], True, (), None),
        (0, [BUDGET + 1], True, (), Reason.SPONSOR_BUDGET),
        (0, [0], True, (BUDGET + 1,), Reason.SPONSOR_BUDGET),
    ],
)
def test_a_refusal_names_the_limit_and_holds_nothing(below_peak, costs, sponsored, spare, reason):
    risk = Risk(POLICY, [WALLET], Recovered(own=LossHistory(below_peak)))
    assert risk.refusal(order(fee_lamports=sum(costs), sponsored=sponsored), NOW, *spare) is reason
    assert risk.held_lamports(WALLET) == 0


@pytest.mark.parametrize(
    ("held", "cost", "twins_loss", "reason"),
    [
        (0, HOURLY // 2, 0, None),
        (0, HOURLY // 2, 1, Reason.UNSETTLED),
        (0, HOURLY // 2 + 1, 0, Reason.HOURLY_LOSS_LIMIT),
        (FEE, HOURLY // 2 - FEE, 0, None),
        (FEE, HOURLY // 2, 0, Reason.UNSETTLED),
        (FEE, HOURLY // 2, None, None),
    ],
)
def test_a_twin_is_left_its_loss_and_as_much_as_we_hold(risk, held, cost, twins_loss, reason):
    risk.hold(order(fee_lamports=held))
    twin = None if twins_loss is None else Claim(twins_loss, floats=False)
    assert risk.refusal(order(fee_lamports=cost), NOW, 0, twin) is reason


@pytest.mark.parametrize(
    ("sent", "spare_float", "floats", "reason"),
    [
        (fused(), HOURLY - 4 * FEE, True, None),
        (fused(), HOURLY - 4 * FEE + 1, True, Reason.UNSETTLED),
        (fused(), HOURLY, False, None),
        (funding(FEE), HOURLY - 5 * FEE, True, None),
        (funding(FEE + 1), HOURLY - 5 * FEE, True, Reason.UNSETTLED),
    ],
)
def test_a_twin_that_has_sent_is_left_all_that_the_fuses_could_spend(
    risk, sent, spare_float, floats, reason
):
    risk.learn_rent(rent := 10**6, Outlook.STEADY)
    audit(risk, 1, {FUSE: rent + 2 * FEE, SPARE: rent + spare_float})
    assert risk.refusal(sent, NOW, 0, Claim(0, floats)) is reason


@pytest.mark.parametrize(
    ("below_peak", "reason"),
    [
        (0, Reason.UNSETTLED),
        (TOTAL - FEE, Reason.UNSETTLED),
        (TOTAL - FEE + 1, Reason.TOTAL_LOSS_LIMIT),
    ],
)
def test_a_limit_is_not_named_for_what_only_unsettled_transactions_hold(below_peak, reason):
    risk = Risk(POLICY, [WALLET], Recovered(own=LossHistory(below_peak)))
    for _ in range(207):
        risk.hold(fused())
    assert risk.exhausted(FEE, sponsored=False, now=NOW) is reason
    assert risk.refusal(order(), NOW) is reason


def test_a_refill_is_refused_if_the_turns_that_it_could_pay_for_break_another_limit(risk):
    audit(risk, 1, {FUSE: 0})
    risk.hold(fused(sponsored=True, fee_lamports=10**6))
    assert risk.refusal(funding(BUDGET), NOW) is None
    assert risk.refusal(funding(BUDGET + 1), NOW) is Reason.SPONSOR_BUDGET


@pytest.mark.parametrize(
    ("since_send_s", "unaudited", "cost", "exhausted"),
    [
        (3, False, HOURLY - FEE, None),
        (3, False, HOURLY - FEE + 1, Reason.UNSETTLED),
        (3, False, HOURLY + 1, Reason.HOURLY_LOSS_LIMIT),
        (2.9, False, HOURLY, None),
        (2.9, False, HOURLY + 1, Reason.HOURLY_LOSS_LIMIT),
        (3, True, HOURLY, None),
    ],
)
def test_a_limit_is_not_exhausted_by_what_will_soon_be_released(
    risk, since_send_s, unaudited, cost, exhausted
):
    assert risk.refusal(order(), NOW - since_send_s) is None
    risk.hold(order())
    if unaudited:
        risk.book(booking(order(), Outcome.WON, 10), NOW)
    reason = risk.exhausted(cost, sponsored=False, now=NOW)
    assert reason is exhausted
    assert risk.exhausted(BUDGET + 1, sponsored=True, now=NOW) is Reason.SPONSOR_BUDGET


@pytest.mark.parametrize(("sponsored", "limit"), [(False, HOURLY), (True, BUDGET)])
def test_an_audit_is_wanted_once_more_is_held_than_is_left(risk, sponsored, limit):
    risk.hold(order(fee_lamports=limit // 2, sponsored=sponsored))
    assert not risk.audit_is_urgent(NOW)
    risk.hold(order(fee_lamports=1, sponsored=sponsored))
    assert risk.audit_is_urgent(NOW)


@pytest.mark.parametrize(
    ("results", "now", "fall"),
    [
        ([], 0, 0),
        ([(0, -1)], HOUR_S, 1),
        ([(0, -1)], HOUR_S + 1, 0),
        ([(0, -10), (1, 4)], 2, 6),
        ([(0, -10), (1, 40)], 2, 0),
        ([(0, -10), (1, 40), (2, -7)], 3, 7),
        ([(0, -10), (5, -3), (6, 5), (7, -1)], 8, 9),
        ([(0, -10), (5, -3), (6, 5), (7, -1)], HOUR_S + 1, 1),
        ([(0, -10), (5, -3), (6, -2)], HOUR_S + 1, 5),
    ],
)
def test_the_hourly_limit_measures_from_the_highest_point_of_the_last_hour(results, now, fall):
    limit = LossLimit(HOURLY, TOTAL, LossHistory(70, tuple(results)))
    assert limit.hourly_room_lamports(now) == HOURLY - fall
    assert limit.total_room_lamports() == TOTAL - 70


def test_a_loss_leaves_less_room_to_hold_until_its_hour_has_passed(risk):
    audit(risk, 1, short_lamports=1)
    risk.hold(order(fee_lamports=HOURLY // 2))
    assert (risk.audit_is_urgent(NOW), risk.audit_is_urgent(NOW + HOUR_S + 1)) == (True, False)
