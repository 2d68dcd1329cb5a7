import sqlite3
from contextlib import closing
from itertools import accumulate

from hypothesis import given, settings
from hypothesis import strategies as st

from cranker.ledger.journal import losses
from cranker.ledger.storage import schema
from cranker.model.records import LossHistory, Outcome
from tests.ledger.samples import DAY, HOUR, NOON, Clock, booked, enter, open_ledger


def greatest_fall(points, start):
    """The most that has been lost between any moment from `start` on and the present."""
    recent = [lamports for at, lamports in points if at >= start]
    return -min(accumulate(reversed(recent), initial=0))


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from([0, 0.3, 1, 700]), st.integers(-50, 50)), max_size=40),
    st.integers(0, HOUR),
)
def test_history_never_understates_a_fall_nor_keeps_it_over_a_second_too_long(steps, stopped_s):
    now, points = NOON, []
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.row_factory = sqlite3.Row
        schema.migrate(db, 0)
        for wait_s, lamports in steps:
            now += wait_s
            points.append((now, lamports))
            losses.count(db, False, int(now / 0.4), now, lamports)
            losses.merge_old(db, now)
        now += stopped_s
        history = losses.history(db, False, now)

    assert history.below_peak_lamports == greatest_fall(points, 0)
    assert list(history.last_hour) == sorted(history.last_hour, key=lambda point: point[0])
    for start in [now - HOUR, *(at for at, _ in points if at >= now - HOUR)]:
        kept = greatest_fall(history.last_hour, start)
        assert greatest_fall(points, start) <= kept <= greatest_fall(points, start - 1)


async def test_own_and_sponsored_losses_are_kept_apart_and_unknown_counts_as_lost(tmp_path):
    clock = Clock()
    async with open_ledger(tmp_path, clock) as ledger:
        await enter(
            ledger,
            booked(1, at=NOON - 2),
            booked(2, Outcome.UNKNOWN, tip_lamports=1_000, at=NOON - 1),
            booked(3, Outcome.EXPIRED),
            booked(4, Outcome.LOST, sponsored=True),
        )
    async with open_ledger(tmp_path, clock) as ledger:
        assert ledger.recovered.own == LossHistory(6_000, ((NOON - 2, 15_000), (NOON - 1, -6_000)))
        assert ledger.recovered.sponsored == LossHistory(5_000, ((NOON, -5_000),))
    clock.now += DAY
    async with open_ledger(tmp_path, clock) as ledger:
        assert ledger.recovered.own == LossHistory(6_000, ())


async def test_a_clock_set_back_keeps_the_order_of_bookings(tmp_path):
    async with open_ledger(tmp_path) as ledger:
        await enter(ledger, booked(1, at=NOON + 60), booked(2, Outcome.LOST, at=NOON))
    async with open_ledger(tmp_path) as ledger:
        assert ledger.recovered.own.last_hour == ((NOON, 15_000), (NOON, -5_000))
