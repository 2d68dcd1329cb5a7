"""A wallet and its fuses have one set of books."""

import pytest

from cranker.chain.errors import RpcError
from cranker.chain.replies import Failure
from cranker.ledger.audit.auditor import LEFTOVER_SLOTS
from cranker.ledger.journal import entries
from cranker.ledger.reports.report import Grouping, read_report
from cranker.ledger.retention.rollup import Retention
from cranker.model.records import NO_RUN, Backoff, Outcome
from tests.ledger.history import START, History
from tests.ledger.samples import (
    NOON,
    OPENER,
    RUN,
    U64_MAX,
    WALLET,
    address,
    auditor_of,
    booked,
    enter,
    open_ledger,
    roll_up,
    signed,
)

FUSE, SPARE, STRANGER = map(address, (11, 12, 13))
FULL = 890_880 + 5_000
LATER = 101 + LEFTOVER_SLOTS
NO_HISTORY = RpcError("no history", -32011)
FUNDING = {
    "run": NO_RUN,
    "model": NO_RUN.address,
    "opener": NO_RUN.address,
    "turn_count": 0,
    "reward_lamports": 0,
    "transfers": ((FUSE, FULL), (SPARE, FULL)),
}
FUSED = {"fuse": FUSE, "transfers": ((WALLET, 15_000),)}


class Books:
    def __init__(self, ledger):
        self.ledger, self.chain = ledger, History()
        self.auditor = auditor_of(ledger, self.chain, lag_waits_s=())

    async def check(self, slot):
        fuses = {fuse: self.chain.balances[fuse] for fuse in (FUSE, SPARE)}
        return await self.auditor.check(WALLET, slot, self.chain.balance, fuses)


@pytest.fixture
async def books(tmp_path):
    """With two fuses, funded in slot 101."""
    async with open_ledger(tmp_path) as ledger:
        books = Books(ledger)
        await books.check(100)
        books.chain.pages = 0  # the first check looks for a past
        await enter(ledger, booked(1, **FUNDING))
        books.chain.land(1, {WALLET: -2 * FULL - 5_000, FUSE: FULL, SPARE: FULL})
        yield books


async def test_moves_between_them_are_neither_profit_nor_deposits(books, tmp_path):
    refill = {"fuse": FUSE, "transfers": ((WALLET, 10_000), (SPARE, 5_000))}
    await enter(
        books.ledger,
        booked(2, Outcome.EARLY, fuse=SPARE, transfers=FUSED["transfers"]),
        booked(3, **refill),
        booked(4, Outcome.EXPIRED, **FUSED),
    )
    books.chain.land(2, {SPARE: -5_000})
    books.chain.land(3, {WALLET: 10_000, SPARE: 5_000})

    audited = await books.check(110)
    assert audited.fuses == {FUSE: FULL, SPARE: FULL}
    assert books.chain.pages == 0
    report = read_report(tmp_path, by=Grouping.WALLET)
    total = report.total
    assert report.groups == {str(WALLET): total}
    assert total.profit_lamports == books.chain.balances.total() - START == 5_000
    assert (total.fees_lamports, total.settles, total.turns_won) == (15_000, 0, 1)
    assert total.deposits_lamports == total.withdrawals_lamports == total.unexplained_lamports == 0
    assert read_report(tmp_path, by=Grouping.RUN).groups["fuses"].profit_lamports == -5_000


async def test_a_gift_to_a_fuse_is_a_deposit(books, tmp_path):
    books.chain.land(9, {SPARE: 777}, slot=LATER, signer=STRANGER)
    audited = await books.check(LATER)
    assert (audited.transferred_lamports, audited.fuses_shared) == (777, False)
    total = read_report(tmp_path).total
    assert (total.deposits_lamports, total.unexplained_lamports) == (777, 0)


async def test_a_transaction_that_nobody_saw_land_is_corrected(books, tmp_path):
    await enter(books.ledger, booked(2, Outcome.UNKNOWN, **FUSED))
    await enter(books.ledger, booked(3, Outcome.EXPIRED, **FUSED))
    books.chain.land(2, {FUSE: 0, WALLET: 15_000}, signer=FUSE)
    books.chain.land(3, {FUSE: -5_000, WALLET: 0}, signer=FUSE, failure=Failure("Custom", 3, 6015))
    audited = await books.check(110)
    assert {each.after.outcome for each in audited.corrections} == {Outcome.WON, Outcome.LOST}
    assert audited.unexplained_lamports == 0
    assert read_report(tmp_path).total.profit_lamports == books.chain.balances.total() - START


@pytest.mark.parametrize(("slot", "shared"), [(102, False), (LATER, True)])
async def test_a_fuse_that_signs_what_the_journal_lacks_is_shared(books, slot, shared):
    books.chain.land(9, {FUSE: 0, WALLET: 15_000}, slot=slot, signer=FUSE)
    assert (await books.check(LATER)).fuses_shared == shared


@pytest.mark.parametrize("signer", [WALLET, FUSE, STRANGER], ids=["wallet", "fuse", "stranger"])
async def test_whoever_else_pays_with_our_keys_is_noticed_from_the_first_slot(books, signer):
    books.chain.land(9, {signer: -5_000, SPARE: 777}, slot=102, signer=signer)
    assert (await books.check(110)).other_payer == (signer != STRANGER)


@pytest.mark.parametrize("ours", [True, False])
async def test_without_history_a_fuse_that_falls_by_itself_is_shared(books, ours):
    await books.check(LATER)
    books.chain.list_error = NO_HISTORY
    if ours:
        await books.ledger.journal([signed(9, **FUSED)])
    books.chain.land(9, {FUSE: -5_000}, slot=LATER + 1, signer=FUSE)
    audited = await books.check(LATER + 1)
    assert audited.fuses_shared == audited.other_payer != ours


async def test_turns_behind_a_blown_fuse_cost_the_limits_only_what_the_fuse_lost(books, tmp_path):
    books.chain.list_error = NO_HISTORY
    await enter(books.ledger, *(booked(n, Outcome.UNKNOWN, **FUSED) for n in range(2, 50)))
    books.chain.land(2, {FUSE: -5_000}, signer=FUSE)
    audited = await books.check(LATER)
    assert (audited.short_lamports, audited.fuses_shared) == (5_000, False)
    recovered = await books.ledger.transact(lambda db: entries.recover(db, NOON))
    assert recovered.own.below_peak_lamports == 5_000 + 5_000  # with the funding's fee
    assert read_report(tmp_path).total.unknown_lamports == 0


async def test_unsettled_turns_may_cost_only_what_their_fuse_can_pay(books, tmp_path):
    books.ledger.note_rent(FULL - 5_000)
    await enter(books.ledger, booked(2, Outcome.EARLY, **FUSED))
    await books.ledger.journal([signed(nonce, **FUSED) for nonce in range(3, 50)])
    report = read_report(tmp_path)
    assert (report.unsettled_transactions, report.unsettled_lamports) == (47, 0)

    await books.ledger.journal([signed(50, fuse=SPARE, transfers=((FUSE, 6_000),)), signed(51)])
    assert read_report(tmp_path).unsettled_lamports == 6_000 + 5_000 + 5_000


async def test_a_restart_gives_back_fuses_and_transfers(tmp_path):
    journal = (signed(1, **FUNDING), signed(2, fuse=FUSE, transfers=((WALLET, U64_MAX),)))
    async with open_ledger(tmp_path) as ledger:
        await ledger.journal(journal)
    async with open_ledger(tmp_path) as ledger:
        assert ledger.recovered.unsettled == journal


async def test_a_restart_gives_back_the_latest_back_offs_that_end_last(tmp_path):
    bait = Backoff(*RUN, net_lamports=-9_000, strikes=2, struck_at=5.0, until=900.0)
    opener = Backoff(OPENER, None, strikes=1, until=60.0)
    async with open_ledger(tmp_path) as ledger:
        for backoff in (Backoff(*RUN), bait, Backoff(OPENER, None), opener, Backoff(STRANGER, 1)):
            ledger.remember(backoff)
        await roll_up(ledger, Retention(backoffs=2))
    async with open_ledger(tmp_path) as ledger:
        assert ledger.recovered.backoffs == (bait, opener)


async def test_what_fuses_held_before_the_books_covered_them_is_a_deposit(books):
    await books.ledger.transact(lambda db: db.execute("UPDATE anchors SET fuses = NULL").close())
    books.chain.balances[SPARE] += 777
    audited = await books.check(110)
    assert (audited.transferred_lamports, audited.unexplained_lamports) == (777, 0)
    assert books.chain.pages == 0


@pytest.mark.parametrize(("also_fell", "struck_out"), [(0, True), (1, False)])
async def test_what_a_dead_block_held_is_struck_out_if_that_explains_all(
    books, tmp_path, also_fell, struck_out
):
    await books.check(110)
    ours = [
        booked(2, slot=111, **FUSED),
        booked(3, slot=112, **FUSED),
        booked(4, Outcome.EARLY, slot=112, fuse=SPARE, transfers=FUSED["transfers"]),
    ]
    await enter(books.ledger, *ours)
    books.chain.land(2, {FUSE: 0, WALLET: 15_000}, slot=111, signer=FUSE)
    books.chain.balances[WALLET] -= also_fell
    audited = await books.check(120)
    expired = [c.before for c in audited.corrections if c.after.outcome is Outcome.EXPIRED]
    assert expired == ours[1:] * struck_out
    assert (audited.unexplained_lamports == 0) is struck_out
    assert read_report(tmp_path).total.turns_won == (1 if struck_out else 2)
