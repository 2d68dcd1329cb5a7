"""Which of two daemons with one key sends."""

import pytest

from cranker.model.events import Audited
from cranker.model.records import Payout
from cranker.service.standby import Standby
from tests.ledger.samples import COLD, WALLET, booked


def audit(slot, *adopted, **found):
    return Audited(WALLET, slot, 0, adopted=adopted, **found)


@pytest.mark.parametrize(
    ("first", "stands_by"),
    [
        (audit(1_000), False),
        (audit(1_000, booked(5, slot=990)), True),
        (audit(1_000, past_work=booked(5, slot=990)), True),
        (audit(1_000, booked(5, slot=500)), False),
        (audit(1_000, booked(5, slot=990, payout=Payout(COLD, 1))), False),
    ],
)
def test_it_starts_as_a_standby_only_beside_fresh_work(first, stands_by):
    standby = Standby(10)
    standby.audited(first, 0)
    assert standby.standing_by == stands_by


@pytest.mark.parametrize(
    ("own_slot", "their_nonce", "stands_by"),
    [(200, 4, False), (200, 6, True), (300, 6, False), (110, 4, True), (None, 4, True)],
)
def test_the_later_sender_goes_on_or_else_the_higher_nonce(own_slot, their_nonce, stands_by):
    standby = Standby(10)
    standby.audited(audit(100), 0)
    if own_slot:
        standby.booked(booked(5, slot=own_slot))
    standby.audited(audit(300, booked(their_nonce, slot=201)), 80)
    assert standby.standing_by == stands_by


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (booked(4, turn_count=0), booked(5, turn_count=0)),
        (booked(5, turn_count=0), booked(4, slot=102, turn_count=0)),
        (booked(4), booked(5, turn_count=0)),
        (booked(5), booked(4, slot=102)),
    ],
)
def test_of_two_that_see_each_other_just_one_yields(one, other):
    states = []
    for own, theirs in ((one, other), (other, one)):
        standby = Standby(10)
        standby.booked(own)
        standby.audited(audit(103, theirs), 0)
        states.append(standby.standing_by)
    assert states == [False, True]


def test_it_yields_in_the_end_to_one_that_never_does():
    standby, states = Standby(10), []
    for now in range(0, 30, 5):
        standby.booked(booked(5, slot=100 + now))
        standby.audited(audit(100 + now, booked(4, slot=100 + now)), now)
        states.append(standby.standing_by)
    assert states == [False] * 4 + [True] * 2


@pytest.mark.parametrize(
    ("work_from", "found", "takes_over_at"),
    [
        (0, lambda now: (), 12),
        (60, lambda now: (), 72),
        (999, lambda now: (), None),
        (0, lambda now: (booked(4, slot=100 + now),) * (now <= 40), 52),
        (0, lambda now: (booked(4, slot=100 - now),), 12),  # a catch-up's finds are no sign of life
    ],
)
def test_it_takes_over_once_work_has_waited(work_from, found, takes_over_at):
    standby, active = Standby(10), []
    standby.audited(audit(100, booked(4, slot=100)), 0)
    standby.see_work(work_from == 0, 0)
    for now in range(4, 100, 4):
        standby.see_work(now >= work_from, now)
        standby.audited(audit(100 + now, *found(now)), now)
        active += [now] * (not standby.standing_by)
    assert next(iter(active), None) == takes_over_at


def test_moving_balances_put_off_a_takeover_but_dust_cannot_for_long():
    standby, active = Standby(10), []
    standby.audited(audit(100, booked(4, slot=100)), 0)
    for now in range(4, 200, 4):
        standby.see_work(True, now, balances_moved=True)
        standby.audited(audit(100 + now), now)
        active += [now] * (not standby.standing_by)
    assert 60 < active[0] < 90
