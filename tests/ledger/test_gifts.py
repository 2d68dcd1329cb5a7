"""How much of a fuse's fees a stranger's gift pays, however the books learn of either."""

import pytest

from cranker.ledger.history import catchup
from cranker.ledger.reports.report import read_report
from cranker.ledger.retention.rollup import Retention
from cranker.model.records import Outcome
from tests.ledger.history import START
from tests.ledger.samples import WALLET, booked, enter, open_ledger, roll_up
from tests.ledger.test_catching_up import Books, Chain
from tests.ledger.test_classify import FEE, FUSE, STALE, STRANGER, pay, turn
from tests.ledger.test_fuse_books import FUNDING, NO_HISTORY
from tests.support.waiting import until

RENT, FLOAT, PROFIT = 890_880, 2 * FEE, 15_000


class Story:
    """Each step lands in a slot of its own, and is booked as a running daemon would book it."""

    def __init__(self, books, journalled):
        self.books, self.chain, self.journalled = books, books.chain, journalled

    async def ours(self, signer, instructions, changes, outcome=Outcome.WON, **order):
        slot = self.chain.slot
        self.chain.add(signer, instructions, changes, None if outcome is Outcome.WON else STALE)
        if self.journalled:
            await enter(self.books.ledger, booked(slot, outcome, slot=slot, **order))

    async def gift(self, lamports):
        self.chain.add(STRANGER, [pay(STRANGER, FUSE, lamports)], {FUSE: lamports})

    async def lose(self, count):
        for _ in range(count):
            await self.ours(FUSE, [turn(FUSE)], {FUSE: -FEE}, Outcome.LOST, fuse=FUSE)

    async def unpaid(self, count):
        instructions = [turn(FUSE), pay(FUSE, WALLET, PROFIT)]
        for _ in range(count):
            changes = {FUSE: -FEE - PROFIT, WALLET: PROFIT}
            await self.ours(FUSE, instructions, changes, fuse=FUSE, transfers=((WALLET, PROFIT),))

    async def collect(self, lamports):
        changes = {FUSE: -FEE - lamports, WALLET: lamports}
        order = FUNDING | {"fuse": FUSE, "transfers": ((WALLET, lamports),)}
        await self.ours(FUSE, [pay(FUSE, WALLET, lamports)], changes, **order)

    async def fund(self, lamports):
        changes = {WALLET: -FEE - lamports, FUSE: lamports}
        order = FUNDING | {"transfers": ((FUSE, lamports),)}
        await self.ours(WALLET, [pay(WALLET, FUSE, lamports)], changes, **order)


@pytest.fixture
async def books(tmp_path, monkeypatch):
    monkeypatch.setattr(catchup, "_LIST_INTERVAL_S", 0)
    monkeypatch.setattr(catchup, "_ATTEMPTS", 1)
    monkeypatch.setattr(catchup, "_MOST_A_BATCH", 3)
    async with open_ledger(tmp_path) as ledger:
        ledger.note_rent(RENT)
        books = Books(ledger, Chain())
        books.chain.balances[FUSE] = RENT + FLOAT
        await books.check()
        yield books


# The steps, then what is lost of our own, and what the fuse still holds of the gifts.
STORIES = {
    "spent in part": ([("gift", 9 * FEE), ("lose", 4)], 0, 5 * FEE),
    "spent, and the float too": ([("gift", 9 * FEE), ("lose", 11)], FLOAT, 0),
    "less than a fee": ([("gift", 700), ("lose", 2)], FLOAT - 700, 0),
    "after the loss": ([("lose", 2), ("gift", 9 * FEE)], FLOAT, 9 * FEE),
    "twice": ([("gift", FEE), ("lose", 3), ("gift", 3 * FEE), ("lose", 2)], FLOAT, FEE),
    "collected": ([("gift", 9 * FEE), ("collect", 8 * FEE), ("lose", 2)], FLOAT, 0),
    "our own funding": ([("fund", 9 * FEE), ("lose", 11)], 12 * FEE, 0),
    "unpaid turns": ([("gift", 18 * FEE), ("unpaid", 5)], 0, 0),
}


@pytest.mark.parametrize("way", ["audited often", "audited once", "from history"])
@pytest.mark.parametrize("name", STORIES)
async def test_a_fuse_spends_a_gift_first(books, tmp_path, name, way):
    steps, lost, unspent = STORIES[name]
    story = Story(books, journalled=way != "from history")
    for step, amount in steps:
        await getattr(story, step)(amount)
        if way == "audited often":
            await books.check()
    await books.check()
    await books.catch_up()
    books.chain.slot += 1
    for _ in range(2):  # the second finds the anchor at its slot
        assert (await books.check()).gifts.get(FUSE, 0) == unspent
    assert await books.fall() == lost
    total = read_report(tmp_path).total
    change = books.chain.balances.total() - START - RENT - FLOAT
    assert total.profit_lamports + total.deposits_lamports == change


async def test_a_gift_pays_for_losses_that_were_rolled_up_before_it_was_found(books):
    story, chain = Story(books, journalled=False), books.chain
    await story.gift(20 * FEE)
    await story.lose(21)
    await story.fund(FLOAT)
    await books.check()
    chain.most_fetches = len(chain.fetched) + 15
    async with books.catching_up():
        await until(lambda: books.auditor.catch_up.status.fetched_transactions > 10)
    await roll_up(books.ledger, Retention())
    chain.most_fetches = None
    await books.catch_up()
    assert await books.fall() == 2 * FEE


async def test_dust_in_a_fuse_is_a_deposit_though_the_wallets_took_all_the_calls(books):
    chain = books.chain
    await books.check()
    chain.add(WALLET, [pay(WALLET, STRANGER, 10**6)], {WALLET: -(10**6) - FEE})
    for _ in range(150):
        chain.add(STRANGER, [pay(STRANGER, WALLET, 1)], {WALLET: 1})
    await Story(books, journalled=False).gift(7)
    audited = await books.check()
    assert (audited.unexplained_lamports, audited.withdrawn_lamports) == (0, 10**6)


async def test_the_engine_is_given_the_limits_when_a_gift_has_paid(books):
    story = Story(books, journalled=True)
    await story.gift(FEE)
    assert (await books.check()).limits is None
    await story.lose(3)
    own, _ = (await books.check()).limits
    assert own.below_peak_lamports == FLOAT


@pytest.mark.parametrize(
    ("steps", "lost", "unspent"),
    [
        ([("gift", 9 * FEE), ("lose", 11)], FLOAT, 0),
        ([("gift", 9 * FEE), ("lose", 5)], FLOAT, 6 * FEE),
        ([("lose", 2), ("fund", FLOAT), ("lose", 2), ("gift", 9 * FEE)], 5 * FEE, 9 * FEE),
    ],
)
async def test_with_no_history_a_gift_pays_what_the_fuse_could_not(books, steps, lost, unspent):
    books.chain.list_error = NO_HISTORY
    story = Story(books, journalled=True)
    for step, amount in steps:
        await getattr(story, step)(amount)
    assert (await books.check()).gifts.get(FUSE, 0) == unspent
    assert await books.fall() == lost


@pytest.mark.parametrize(
    ("gift", "turns", "lost", "unspent"),
    [
        (0, 1, FEE, 0),
        (700, 1, FEE - 700, 0),
        (18 * FEE, 2, 0, 10 * FEE),
        (18 * FEE, 5, 0, 0),
    ],
)
async def test_with_no_history_an_unpaid_turn_loses_at_most_its_fee(
    books, gift, turns, lost, unspent
):
    books.chain.list_error = NO_HISTORY
    story = Story(books, journalled=True)
    await story.gift(gift)
    await books.check()
    await story.unpaid(turns)
    assert (await books.check()).gifts.get(FUSE, 0) == unspent
    assert await books.fall() == lost


@pytest.mark.parametrize("journalled", [False, True])
async def test_with_no_history_funding_that_nobody_saw_land_is_no_gift(books, journalled):
    books.chain.list_error = NO_HISTORY
    await Story(books, journalled=False).fund(FLOAT)
    if journalled:  # a deposit then hides the wallet's fall
        order = FUNDING | {"transfers": ((FUSE, FLOAT),)}
        await enter(books.ledger, booked(1, Outcome.UNKNOWN, **order))
        books.chain.add(STRANGER, [], {WALLET: 10**6})
    assert (await books.check()).gifts == {}
