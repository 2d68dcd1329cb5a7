"""Who is blamed for a fall in a balance that no history explains."""

import pytest

from cranker.ledger.audit import anchors
from cranker.ledger.audit.shortfalls import Blame, Exposure, blame, shows_another_signer
from cranker.model.records import Outcome, Payout
from tests.ledger.samples import (
    NOON,
    OTHER_WALLET,
    WALLET,
    address,
    anchor,
    booked,
    enter,
    open_ledger,
    signed,
)

FUSE, SPARE = map(address, (11, 12))
WON, FUSED = booked(1), booked(2, fuse=FUSE)
LOST = booked(3, Outcome.LOST)
UNKNOWN = booked(4, Outcome.UNKNOWN, tip_lamports=1_000)
FUNDING = booked(5, Outcome.EXPIRED, transfers=((FUSE, 700), (SPARE, 0)))
SWEEP = booked(6, Outcome.EXPIRED, transfers=((FUSE, -1), (SPARE, 0)))
PAYOUT = booked(8, turn_count=0, reward_lamports=0, payout=Payout(OTHER_WALLET, 1))
PACK = booked(7, turn_count=4)


def exposure_of(bookings):
    exposure = Exposure(WALLET)
    for booking in bookings:
        if booking.slot is None:
            exposure.add_unseen(booking.signed.order, -booking.counted_lamports)
        else:
            exposure.add_landed(booking)
    return exposure


@pytest.mark.parametrize(
    ("bookings", "differences", "unpaid", "short", "withdrawn"),
    [
        ([], {WALLET: -1}, 0, 0, 1),
        ([WON], {WALLET: 1}, 0, 0, 0),
        ([FUSED], {WALLET: 500, FUSE: -500}, 0, 0, 0),
        # Whole rewards, less some dust, were never paid.
        ([WON], {WALLET: -20_000}, 20_000, 0, 0),
        ([WON], {WALLET: -19_000}, 19_000, 0, 0),
        ([WON], {WALLET: -18_999}, 0, 18_999, 0),
        ([WON], {WALLET: -40_000}, 0, 40_000, 0),
        ([PACK], {WALLET: -5_000}, 5_000, 0, 0),
        ([booked(1, reward_lamports=1)], {WALLET: -1}, 1, 0, 0),
        ([WON, booked(2, reward_lamports=7_000)], {WALLET: -27_000}, 27_000, 0, 0),
        # A wallet's transaction may be overcharged twentyfold, but a fuse's takes nothing from it.
        ([LOST], {WALLET: -500_000}, 0, 500_000, 0),
        ([LOST], {WALLET: -500_001}, 0, 0, 500_001),
        ([LOST, LOST, FUSED], {WALLET: -1_020_000}, 0, 1_020_000, 0),
        ([FUSED], {WALLET: -20_000}, 20_000, 0, 0),
        ([FUSED], {WALLET: -20_001}, 0, 0, 20_001),
        ([FUSED], {FUSE: -900_000, SPARE: -7}, 0, 900_000, 7),
        ([FUSED], {FUSE: -900, WALLET: 1}, 0, 899, 0),
        ([FUSED], {FUSE: -20_000, SPARE: -7}, 20_000, 0, 7),
        # What the limits already count is not counted again.
        ([UNKNOWN], {WALLET: -5_000}, 0, 0, 0),
        ([UNKNOWN], {WALLET: -6_001}, 0, 0, 6_001),
        ([LOST, UNKNOWN, UNKNOWN], {WALLET: -13_000}, 0, 1_000, 0),
        ([FUNDING, SWEEP], {WALLET: -10_700}, 0, 10_700, 0),
        ([FUNDING, SWEEP], {WALLET: -10_701}, 0, 0, 10_701),
        ([FUNDING], {WALLET: -5_700, FUSE: 700}, 0, 5_000, 0),
        ([FUNDING], {WALLET: -5_700}, 0, 0, 5_700),
        ([SWEEP], {FUSE: -300, SPARE: -7}, 0, 300, 7),
    ],
)
def test_a_fall_is_ours_as_far_as_our_transactions_could_have_caused_it(
    bookings, differences, unpaid, short, withdrawn
):
    blamed = blame(differences, exposure_of(bookings), fell_before=False)
    assert blamed == Blame(unpaid, short, withdrawn)


@pytest.mark.parametrize(
    ("booking", "blamed"),
    [
        (LOST, Blame(unpaid_lamports=10**9)),
        (FUSED, Blame(withdrawn_lamports=10**9)),
        (PAYOUT, Blame(withdrawn_lamports=10**9)),
    ],
)
def test_a_second_fall_in_a_row_is_ours_at_any_size_if_the_wallet_paid(booking, blamed):
    assert blame({WALLET: -(10**9)}, exposure_of([booking]), fell_before=True) == blamed


@pytest.mark.parametrize(
    ("differences", "shared"),
    [({SPARE: -1}, True), ({SPARE: 0}, False), ({FUSE: -1}, False), ({WALLET: -1}, False)],
)
def test_only_a_fall_in_a_fuse_that_we_left_alone_shows_another_signer(differences, shared):
    assert shows_another_signer(differences, exposure_of([FUSED])) is shared


async def test_the_ledger_exposes_what_may_have_landed_since_the_anchor(tmp_path):
    counted = [WON, booked(2, Outcome.UNKNOWN, at=NOON - 5), booked(3, Outcome.EXPIRED, fuse=FUSE)]
    left_out = [
        booked(4, slot=100),
        booked(5, slot=111),
        booked(6, Outcome.UNKNOWN, at=NOON - 6),
        booked(7, Outcome.UNKNOWN, at=NOON + 1),
        booked(8, Outcome.UNKNOWN, wallet=OTHER_WALLET),
    ]
    async with open_ledger(tmp_path) as ledger:
        await anchor(ledger, 100)
        await enter(ledger, *counted, *left_out)
        await ledger.journal([signed(9), signed(10, wallet=OTHER_WALLET)])
        found = await ledger.transact(
            lambda db: anchors.exposure(db, WALLET, range(101, 111), NOON)
        )
    assert found == exposure_of([*counted, booked(9, Outcome.EXPIRED)])
