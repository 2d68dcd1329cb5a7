"""For how long room is left for another daemon with the same keys."""

import pytest

from cranker.engine.money.twin import Claim, Twin
from cranker.model.events import Audited
from cranker.model.records import Booking, Outcome
from tests.engine.makers import address, order, signed

WALLET, BALANCE, NOW = address("wallet"), 10**9, 10_000.0


def landed(slot, **fields):
    return Booking(signed(order(**fields)), Outcome.LOST, slot, 5_000, 0, 0, NOW)


@pytest.mark.parametrize(("after_s", "claim"), [(10, None), (10.1, Claim(7, floats=False))])
def test_work_that_shows_up_alone_rules_it_out_while_a_standby_would_wait(after_s, claim):
    twin = Twin(lambda _: BALANCE - 7)
    assert twin.claim(NOW) == Claim(0, floats=False)
    twin.audited(Audited(WALLET, 1_000, BALANCE), [landed(1_000)])
    assert twin.claim(NOW + after_s) == claim


@pytest.mark.parametrize(
    ("found", "expiry_slot"),
    [
        ({"adopted": (landed(990), landed(980))}, 1_190),
        ({"past_work": landed(900)}, 1_100),
        ({"fuses_shared": True}, 1_200),
        ({"fuses_shared": True, "adopted": (landed(990),)}, 1_190),
    ],
)
def test_its_sends_count_until_an_audit_after_their_expiry(found, expiry_slot):
    twin = Twin(lambda _: BALANCE)
    twin.audited(Audited(WALLET, 1_000, BALANCE, **found), [])
    twin.audited(Audited(WALLET, expiry_slot - 1, BALANCE), [landed(expiry_slot - 1)])
    assert twin.claim(NOW) == Claim(0, floats=True)
    twin.audited(Audited(WALLET, expiry_slot, BALANCE), [])
    assert twin.claim(NOW) is None


@pytest.mark.parametrize("work", [landed(800), landed(990, payout=True)])
def test_old_work_and_payouts_leave_the_fuses_free(work):
    twin = Twin(lambda _: BALANCE)
    twin.audited(Audited(WALLET, 1_000, BALANCE, adopted=(work,)), [])
    assert twin.claim(NOW) == Claim(0, floats=False)
