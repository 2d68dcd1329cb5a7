"""What a turn that fails is blamed on."""

from types import SimpleNamespace

import pytest

from cranker.engine.flight import Flight, State
from cranker.engine.line import Ladder, Line
from cranker.engine.link import Link
from cranker.engine.rests import Backoffs
from cranker.engine.run import Run
from cranker.engine.verdicts import Verdicts
from cranker.model.events import Landing
from cranker.model.fees import LARGEST
from cranker.model.records import Outcome
from tests.engine.makers import address, head, order, signed

WALLET, FUSE, SLOT = address("wallet"), address("fuse"), 100


@pytest.mark.parametrize(
    ("surplus", "other", "other_slot", "strikes", "unpaid"),
    [
        (10_000, State.JUDGED, SLOT - 2, 0, False),
        (10_000, State.FAILED, SLOT - 1, 0, False),
        (10_000, State.JUDGED, SLOT, 1, False),
        (10_000, State.WON, SLOT - 1, 1, False),
        (10_000, State.SENT, None, 1, False),
        (0, State.JUDGED, SLOT - 2, 0, True),
    ],
)
def test_a_surplus_that_our_own_earlier_failure_spent_is_no_fault_of_the_run(
    surplus, other, other_slot, strikes, unpaid
):
    run = Run(address("run"), head(), SLOT, sponsored=False)
    line = Line(WALLET, None, Ladder(LARGEST, None, 1, 0, 1, None), 0, bundled=False)
    collecting = Flight(order(fuse=FUSE, transfers=((WALLET, 15_000 + surplus),)), 0, 1.0, 1.0)
    behind = Flight(order(fuse=FUSE, first_turn=1), 0, 1.0, 1.0, state=other)
    behind.landed_slot = other_slot
    line.flights += [collecting, behind]
    backoffs, risk = Backoffs([]), SimpleNamespace(unpaid=False)
    wallets = SimpleNamespace(balances={WALLET: 10**9}, rent_lamports=1)
    landing = Landing(signed(collecting.order), SLOT, False, None, True, failed_transfer=True)
    verdicts = Verdicts(Link(None, 0), backoffs, risk, wallets)
    verdicts.failed(run, line, collecting, landing, Outcome.FAILED, 2.0)
    assert (backoffs[run.key].strikes, risk.unpaid) == (strikes, unpaid)


def test_gaps_among_turns_that_were_in_flight_together_count_as_one():
    link = Link(None, 50)
    verdicts = Verdicts(link, Backoffs([]), None, None)

    def copies_after_gap(sent_at, now):
        run = Run(address("run"), head(), SLOT, sponsored=False)
        line = Line(WALLET, None, Ladder(LARGEST, None, 1, 0, 1, None), 0, bundled=False)
        flight = Flight(order(fuse=FUSE, first_turn=1), 0, sent_at, sent_at)
        landing = Landing(signed(flight.order), SLOT, False, 6015, True)
        verdicts.failed(run, line, flight, landing, Outcome.EARLY, now)
        return link.copies(queued=False)

    assert [copies_after_gap(*times) for times in [(1, 2), (1.5, 2), (2.1, 3)]] == [3, 3, 5]
