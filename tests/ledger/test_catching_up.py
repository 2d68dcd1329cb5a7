"""Gaps: what the limits count while they are open, and what the books hold once they close."""

import asyncio
import random
from contextlib import asynccontextmanager
from itertools import accumulate
from types import SimpleNamespace

import pytest

from cranker.chain.errors import Unavailable
from cranker.chain.replies import AtSlot
from cranker.ledger.history import catchup, closing, gaps
from cranker.ledger.journal import entries
from cranker.ledger.reports.report import read_report
from cranker.ledger.retention.rollup import Retention
from tests.ledger.history import START, History
from tests.ledger.samples import (
    COLD,
    DAY,
    NOON,
    WALLET,
    auditor_of,
    booked,
    enter,
    open_ledger,
    roll_up,
    signature,
)
from tests.ledger.test_classify import BUDGET, FEE, FUSE, STALE, STRANGER, landed, pay, turn
from tests.ledger.test_export import exported
from tests.support.waiting import until

GAIN = 15_000


class Chain(History):
    endpoints = (SimpleNamespace(request_rate=10**6),)

    def __init__(self):
        super().__init__()
        self.slot, self.results, self.most_fetches = 100, [], None
        self.add(STRANGER, [], {WALLET: 0})  # so that history is seen to reach the start

    def add(self, signer, instructions, changes, failure=None):
        self.balances.update(changes)
        at = int(NOON - DAY) + self.slot
        self.landed[signature(self.slot)] = landed(
            signer, BUDGET + instructions, changes, failure, slot=self.slot, at=at
        )
        self.slot += 1

    def turns(self, *won):
        for each in won:
            self.results.append(GAIN if each else -FEE)
            self.add(FUSE, [turn(FUSE)], {FUSE: self.results[-1]}, None if each else STALE)

    async def accounts(self, addresses, **_):
        return AtSlot(self.slot, [None])

    async def transaction(self, key):
        if self.most_fetches is not None and len(self.fetched) >= self.most_fetches:
            raise Unavailable("down")
        return await super().transaction(key)


class Books:
    def __init__(self, ledger, chain):
        self.ledger, self.chain = ledger, chain
        self.auditor = auditor_of(ledger, chain, lag_waits_s=())

    async def check(self):
        fuses = {FUSE: self.chain.balances[FUSE]}
        return await self.auditor.check(WALLET, self.chain.slot - 1, self.chain.balance, fuses)

    async def fall(self):
        recovered = await self.ledger.transact(lambda db: entries.recover(db, NOON))
        return recovered.own.below_peak_lamports

    @asynccontextmanager
    async def catching_up(self):
        task = asyncio.create_task(self.auditor.catch_up.run({WALLET: [FUSE]}, lambda: None))
        yield
        task.cancel()

    async def catch_up(self):
        async with self.catching_up():
            assert await self.auditor.catch_up.done(60)


@pytest.fixture
async def books(tmp_path, monkeypatch):
    monkeypatch.setattr(catchup, "_LIST_INTERVAL_S", 0)
    monkeypatch.setattr(catchup, "_ATTEMPTS", 1)
    monkeypatch.setattr(catchup, "_MOST_A_BATCH", 7)
    async with open_ledger(tmp_path) as ledger:
        books = Books(ledger, Chain())
        await books.check()
        yield books


@pytest.mark.parametrize("seed", range(5))
async def test_the_fall_ends_exact_though_rows_are_rolled_up_meanwhile(books, tmp_path, seed):
    pick, chain = random.Random(seed), books.chain
    for odds in (0.8, 0.1, 0.25):
        chain.turns(*(pick.random() < odds for _ in range(40)))
        await books.check()
    chain.most_fetches = len(chain.fetched) + 50
    async with books.catching_up():
        await until(lambda: books.auditor.catch_up.status.fetched_transactions > 40)
    await roll_up(books.ledger, Retention(bookings=0))
    chain.most_fetches = None
    await books.catch_up()

    nets = list(accumulate(chain.results, initial=0))
    assert await books.fall() == max(nets) - nets[-1]
    rows, _ = exported(tmp_path)
    assert [int(row["lamports"]) for row in rows] == chain.results
    chain.slot += 1
    own, _ = (await books.check()).limits
    assert (own.below_peak_lamports, own.last_hour) == (max(nets) - nets[-1], ())


async def test_our_unpaid_turn_is_corrected_beside_another_daemons_work(books, tmp_path):
    chain = books.chain
    await enter(books.ledger, booked(chain.slot, slot=chain.slot, fuse=FUSE))
    chain.add(FUSE, [turn(FUSE)], {FUSE: -FEE})
    chain.turns(True, True, True)
    await books.check()
    await books.catch_up()
    total = read_report(tmp_path).total
    assert (total.profit_lamports, total.unexplained_lamports) == (3 * GAIN - FEE, 0)


@pytest.mark.parametrize("moved", [10**9, -5_000_000])
async def test_an_open_gap_counts_by_its_balances_once_its_transfers_are_out(books, moved):
    chain = books.chain
    chain.turns(*[False] * 10)
    chain.add(WALLET if moved < 0 else STRANGER, [], {WALLET: moved, COLD: -moved})
    chain.add(WALLET, [pay(WALLET, FUSE, 1)], {WALLET: -1 - FEE, FUSE: 1})
    chain.turns(*[False] * 30)
    await books.check()
    assert await books.fall() == (FEE if moved > 0 else 41 * FEE - moved)

    chain.most_fetches = len(chain.fetched) + 1
    async with books.catching_up():
        await until(lambda: books.ledger.transact(lambda db: gaps.select(db, "sifted")))
    assert await books.fall() == 41 * FEE


@pytest.mark.parametrize(("won", "fall"), [(True, 0), (False, 20 * FEE)])
async def test_what_history_has_lost_is_one_row_that_says_so(books, tmp_path, won, fall):
    books.chain.turns(*[won] * 20)
    for slot in range(100, 113):
        del books.chain.landed[signature(slot)]
    await books.check()
    await books.catch_up()
    first, *rest = exported(tmp_path)[0]
    assert [row["kind"] for row in rest] == ["turn"] * 8
    assert (first["outcome"], int(first["lamports"])) == ("no_history", 12 * books.chain.results[0])
    assert await books.fall() == fall


async def test_history_that_lags_the_balances_is_listed_again(books, tmp_path):
    books.chain.turns(*[True] * 5)
    await books.check()
    books.chain.lagging_pages = books.chain.pages + 2
    await books.catch_up()
    assert read_report(tmp_path).total.turns_won == 5


async def test_a_backlog_past_its_bound_is_booked_as_totals(books, tmp_path, monkeypatch):
    monkeypatch.setattr(closing, "MOST_GAPS", 1)
    for _ in range(3):
        books.chain.turns(*[True] * 20)
        await books.check()
    await books.catch_up()
    total = read_report(tmp_path).total
    assert total.profit_lamports == books.chain.balances.total() - START
    assert (total.turns_won, total.transactions, total.unexplained_lamports) == (22, 60, 0)
