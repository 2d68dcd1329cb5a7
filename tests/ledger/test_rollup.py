import random

import pytest

from cranker.ledger.audit import anchors
from cranker.ledger.journal import entries
from cranker.ledger.journal.entries import Transfer
from cranker.ledger.reports.report import OLDER_RUNS, Grouping, read_report
from cranker.ledger.retention import rollup
from cranker.ledger.retention.rollup import Retention
from cranker.model.events import Audited
from cranker.model.records import Outcome, Route, RunKey
from tests.ledger.samples import (
    DAY,
    HOUR,
    MODEL,
    NOON,
    OTHER_MODEL,
    OTHER_WALLET,
    RUN,
    U64_MAX,
    WALLET,
    Clock,
    address,
    anchor,
    booked,
    enter,
    open_ledger,
    roll_up,
    rows_in,
    signature,
)
from tests.support.waiting import until

EAGER = Retention(bookings=0, transfers=0)


def three_days_of_bookings():
    pick = random.Random(7)
    return [
        booked(
            nonce,
            pick.choice(list(Outcome)),
            at=NOON - 3 * DAY + nonce * 170,
            run=pick.choice([RUN, RunKey(RUN.address, U64_MAX), RunKey(address(9), 1)]),
            model=pick.choice([MODEL, OTHER_MODEL]),
            wallet=pick.choice([WALLET, OTHER_WALLET]),
            turn_count=pick.randrange(3),
            tip_lamports=pick.choice([0, 1_000]),
            reward_lamports=pick.choice([20_000, U64_MAX]),
            sponsored=pick.random() < 0.2,
            route=pick.choice(list(Route)),
        )
        for nonce in range(1_500)
    ]


async def test_rolling_up_changes_no_report(tmp_path):
    def reports(*groupings):
        return [read_report(tmp_path, by=by) for by in groupings]

    clock, bookings = Clock(), three_days_of_bookings()
    lasting = (None, Grouping.DAY, Grouping.MODEL, Grouping.WALLET, Grouping.ROUTE)
    async with open_ledger(tmp_path, clock) as ledger:
        await enter(ledger, *bookings)
        transfers = [Transfer(signature(n), 5, n - 100, None, NOON) for n in (30, *range(101, 400))]
        await ledger.transact(lambda db: [entries.add_transfer(db, WALLET, t) for t in transfers])
        audited = Audited(WALLET, 5_000, 0, unexplained_lamports=-3)
        await ledger.transact(lambda db: anchors.record(db, audited, NOON, no_history=False))
        await anchor(ledger, 5_000, OTHER_WALLET)
        before, by_run = reports(*lasting), reports(Grouping.RUN)
        assert before[0].total.profit_lamports == sum(b.profit_lamports for b in bookings)
        assert {route: of.profit_lamports for route, of in before[-1].groups.items()} == {
            route: sum(b.profit_lamports for b in bookings if b.signed.order.route is route)
            for route in Route
        }

        clock.now += HOUR
        await roll_up(ledger, EAGER)
        assert [await rows_in(ledger, table) for table in ("bookings", "transfers")] == [0, 0]
        assert reports(*lasting, Grouping.RUN) == before + by_run

        clock.now += 12 * DAY
        await roll_up(ledger, EAGER)
        assert await rows_in(ledger, "hours") and await rows_in(ledger, "days")
        assert reports(*lasting) == before

        clock.now += 3 * DAY
        await roll_up(ledger, EAGER)
        assert [await rows_in(ledger, table) for table in ("hours", "results")] == [0, 2]
        ledger.book(bookings[0])
    assert reports(*lasting) == before
    assert list(read_report(tmp_path, by=Grouping.RUN).groups) == [OLDER_RUNS]


@pytest.mark.parametrize(
    ("booking", "anchor_slot", "rolled"),
    [
        (booked(1, slot=101, at=NOON - HOUR - 1), 101, True),
        (booked(1, slot=101, at=NOON - HOUR + 1), 101, False),
        (booked(1, slot=102, at=NOON - DAY), 101, False),
        (booked(1, slot=101, at=NOON - DAY, wallet=OTHER_WALLET), 101, False),
        (booked(1, Outcome.UNKNOWN, at=NOON - DAY), 200, False),
        (booked(1, Outcome.UNKNOWN, at=NOON - DAY), 5_000, True),
    ],
)
async def test_only_what_is_audited_and_an_hour_old_is_rolled_up(
    tmp_path, booking, anchor_slot, rolled
):
    async with open_ledger(tmp_path) as ledger:
        await enter(ledger, booking)
        await anchor(ledger, anchor_slot)
        await roll_up(ledger, EAGER)
        assert await rows_in(ledger, "bookings") == (0 if rolled else 1)


async def test_the_writer_rolls_up_by_itself_and_keeps_the_newest_rows(tmp_path, monkeypatch):
    async with open_ledger(tmp_path) as ledger:
        await enter(ledger, *(booked(nonce, at=NOON - DAY + nonce) for nonce in range(350)))
        await anchor(ledger, 200)

    left, step = [], rollup.step

    def watched_step(db, *arguments):
        more = step(db, *arguments)
        left.append(db.execute("SELECT count(*) FROM bookings").fetchone()[0])
        return more

    monkeypatch.setattr(rollup, "step", watched_step)
    async with open_ledger(tmp_path, retention=Retention(bookings=20)):
        await until(lambda: len(left) >= 4)
    assert left[:4] == [250, 150, 50, 20]


async def test_since_is_approximate_only_when_it_splits_a_total(tmp_path):
    start = NOON - DAY
    async with open_ledger(tmp_path) as ledger:
        await enter(ledger, *(booked(n, at=start + n * 1_800 + 60) for n in range(4)))
        whole = read_report(tmp_path, since=start + 600)
        await anchor(ledger, 200)
        await roll_up(ledger, EAGER)
    split, aligned = (read_report(tmp_path, since=start + s) for s in (600, HOUR))
    assert (whole.total.turns_won, whole.counted_from) == (3, None)
    assert (split.total.turns_won, split.counted_from) == (4, start + 60)
    assert (aligned.total.turns_won, aligned.counted_from) == (2, None)
