import asyncio

import pytest
from msgspec.structs import replace

from cranker.chain.errors import BadReply, Behind, RpcError, Unavailable
from cranker.chain.replies import Failure
from cranker.ledger.audit.auditor import MAX_REFUSED_CHECKS
from cranker.ledger.audit.history_search import MAX_CALLS
from cranker.ledger.ledger import LedgerError
from cranker.ledger.reports.report import read_report
from cranker.model.events import Audited
from cranker.model.records import Correction, Outcome
from tests.ledger.history import START, History
from tests.ledger.samples import (
    OTHER_WALLET,
    WALLET,
    Followed,
    auditor_of,
    booked,
    enter,
    open_ledger,
    signature,
    signed,
)

STALE, WEIGHTS = Failure("Custom", 3, 6015), Failure("Custom", 3, 6010)


@pytest.fixture
def chain():
    return History()


@pytest.fixture
async def ledger(tmp_path):
    async with open_ledger(tmp_path) as ledger:
        yield ledger


@pytest.fixture
async def auditor(ledger, chain):
    auditor = auditor_of(ledger, chain, lag_waits_s=(0, 0))
    assert await auditor.check(WALLET, 100, START) == Audited(WALLET, 100, START)
    chain.pages = 0  # the first check looks for a past
    return auditor


async def test_books_that_agree_cost_no_call(ledger, auditor, chain):
    for booking in (
        booked(1, slot=100),
        booked(2, slot=101, tip_lamports=1_000),
        booked(3, Outcome.LOST, slot=110),
        booked(4, slot=111),
        booked(5, wallet=OTHER_WALLET),
        booked(6, Outcome.UNKNOWN),
    ):
        ledger.book(booking)
    for slot, balance in ((110, START + 9_000), (110, 1), (90, 2), (111, START + 24_000)):
        assert await auditor.check(WALLET, slot, balance) == Audited(WALLET, slot, balance)
    assert chain.pages == 0


async def test_deposits_and_withdrawals_are_never_profit(ledger, auditor, chain, tmp_path):
    chain.land(9_000, 0, slot=100)
    chain.land(9_001, 700_000)
    for nonce in range(2_500):
        chain.land(nonce, 15_000, slot=102)
    chain.land(9_002, -200_000, slot=110)
    balance = chain.balance
    chain.land(9_003, 55, slot=111)
    await enter(ledger, *(booked(nonce, slot=102) for nonce in range(2_500)))

    first, again = await asyncio.gather(*(auditor.check(WALLET, 110, balance) for _ in range(2)))
    moved = {"transferred_lamports": 500_000, "withdrawn_lamports": 200_000}
    assert first == Audited(WALLET, 110, balance, **moved, other_payer=True)
    assert again == Audited(WALLET, 110, balance)
    assert (chain.pages, len(chain.fetched)) == (3, 2)
    total = read_report(tmp_path).total
    assert (total.deposits_lamports, total.withdrawals_lamports) == (700_000, 200_000)
    assert total.profit_lamports == 2_500 * 15_000


@pytest.mark.parametrize(
    ("outcome", "change", "fee", "failure", "after"),
    [
        (Outcome.UNKNOWN, 14_000, 5_000, None, (Outcome.WON, 5_000, 1_000, 20_000)),
        (Outcome.EXPIRED, -5_000, 5_000, STALE, (Outcome.LOST, 5_000, 0, 0)),
        (Outcome.UNKNOWN, -5_000, 5_000, WEIGHTS, (Outcome.FAILED, 5_000, 0, 0)),
        (Outcome.WON, -5_000, 5_000, STALE, (Outcome.LOST, 5_000, 0, 0)),
        (Outcome.WON, 10_000, 9_000, None, (Outcome.WON, 9_000, 1_000, 20_000)),
        (Outcome.WON, -6_000, 5_000, None, (Outcome.FAILED, 5_000, 1_000, 0)),
        (Outcome.WON, -8_000, 5_000, None, (Outcome.FAILED, 7_000, 1_000, 0)),
        (Outcome.EARLY, -9_000, 9_000, STALE, (Outcome.EARLY, 9_000, 0, 0)),
    ],
)
async def test_our_transactions_are_corrected_to_the_chains(
    ledger, auditor, chain, tmp_path, outcome, change, fee, failure, after
):
    before = booked(1, outcome, tip_lamports=1_000)
    await enter(ledger, before)
    chain.land(1, change, fee=fee, failure=failure)
    audited = await auditor.check(WALLET, 110, chain.balance)

    fields = ("outcome", "fee_lamports", "tip_lamports", "reward_lamports")
    corrected = replace(before, slot=101, **dict(zip(fields, after, strict=True)))
    assert audited == Audited(WALLET, 110, chain.balance, (Correction(before, corrected),))
    total = read_report(tmp_path).total
    assert (total.profit_lamports, total.unknown_lamports) == (change, 0)


async def test_corrections_and_anchors_outlast_a_restart(tmp_path, chain):
    async with open_ledger(tmp_path) as ledger:
        await auditor_of(ledger, chain).check(WALLET, 100, START)
        await enter(ledger, booked(1, Outcome.LOST))
    chain.land(1, -9_000, fee=9_000, failure=STALE)
    async with open_ledger(tmp_path) as ledger:
        await auditor_of(ledger, chain, lag_waits_s=()).check(WALLET, 110, chain.balance)
    async with open_ledger(tmp_path) as ledger:
        assert ledger.recovered.own.below_peak_lamports == 9_000
        assert sum(lamports for _, lamports in ledger.recovered.own.last_hour) == -9_000


async def test_fetching_stops_once_the_difference_is_explained(ledger, auditor, chain):
    await enter(ledger, *map(booked, range(10)))
    for nonce in range(10):
        chain.land(nonce, 14_000 if nonce == 7 else 15_000)
    audited = await auditor.check(WALLET, 110, chain.balance)
    assert [c.after.reward_lamports for c in audited.corrections] == [19_000]
    assert chain.fetched == [signature(9), signature(8), signature(7)]


@pytest.mark.parametrize("fee", [5_000, 9_000])
async def test_one_of_ours_that_no_status_shows_is_booked_from_history(
    ledger, auditor, chain, tmp_path, fee
):
    await ledger.journal([signed(1)])
    chain.land(1, 20_000 - fee, fee=fee)
    for slot in (110, 120):
        audited = await auditor.check(WALLET, slot, chain.balance)
        assert audited.transferred_lamports == audited.unexplained_lamports == 0
        report = read_report(tmp_path)
        assert (report.total.profit_lamports, report.unsettled_transactions) == (20_000 - fee, 0)


async def test_dormant_transactions_are_asked_about_only_when_a_balance_differs(ledger, chain):
    followed = Followed(ledger)
    followed.dormant.append(booked(1, slot=115))
    auditor = auditor_of(ledger, chain, followed)
    await ledger.journal([signed(1)])
    for slot in (100, 110):
        await auditor.check(WALLET, slot, START)
    assert followed.dormant
    assert await auditor.check(WALLET, 120, START + 15_000) == Audited(WALLET, 120, START + 15_000)
    assert chain.pages == 1  # the first check's look for a past


async def test_history_that_lags_is_asked_again(auditor, chain):
    chain.land(1, 400)
    chain.lagging_pages = 2
    audited = await auditor.check(WALLET, 110, chain.balance)
    assert (audited.transferred_lamports, audited.unexplained_lamports) == (400, 0)


async def test_dust_costs_a_bounded_number_of_calls_and_hides_nothing_of_ours(
    ledger, auditor, chain
):
    await enter(ledger, booked(1, Outcome.UNKNOWN))
    chain.land(1, 15_000)
    for number in range(2, 5_002):
        chain.land(number, 1)
    audited = await auditor.check(WALLET, 110, chain.balance)
    assert chain.pages + len(chain.fetched) == MAX_CALLS + 1
    assert len(audited.corrections) == 1
    assert (audited.transferred_lamports, audited.unexplained_lamports) == (5_000, 0)


@pytest.mark.parametrize("ours", [False, True])
async def test_dust_hides_neither_a_withdrawal_nor_an_unpaid_turn(ledger, auditor, chain, ours):
    if ours:
        await enter(ledger, booked(1))
    chain.land(1, -5_000)
    for number in range(2, 302):
        chain.land(number, 1)
    audited = await auditor.check(WALLET, 110, chain.balance)
    assert (audited.unexplained_lamports, len(audited.corrections)) == (0, ours)
    assert audited.withdrawn_lamports == (0 if ours else 5_000)
    assert len(chain.fetched) <= (MAX_CALLS if ours else 301)


async def test_dust_does_not_hide_fees_that_were_quoted_too_high(ledger, auditor, chain):
    await enter(ledger, *map(booked, range(1, 21)))
    for number in range(1, 321):
        chain.land(number, 17_000 if number <= 20 else 1)
    audited = await auditor.check(WALLET, 110, chain.balance)
    assert (len(audited.corrections), audited.transferred_lamports) == (20, 300)


async def test_any_number_of_unpaid_turns_is_corrected(ledger, auditor, chain):
    numbers = range(1, 3 * MAX_CALLS)
    await enter(ledger, *map(booked, numbers))
    for number in numbers:
        chain.land(number, -5_000)
    audited = await auditor.check(WALLET, 110, chain.balance)
    assert (len(audited.corrections), audited.unexplained_lamports) == (len(numbers), 0)


@pytest.mark.parametrize("code", [-32011, -32601])
async def test_without_history_a_difference_is_unexplained_once(auditor, chain, tmp_path, code):
    chain.list_error = RpcError("no history", code)
    audits = [await auditor.check(WALLET, slot, START - 30) for slot in (110, 120)]
    assert [audited.unexplained_lamports for audited in audits] == [-30, 0]
    assert chain.pages == 1
    total = read_report(tmp_path).total
    assert (total.unexplained_lamports, total.profit_lamports) == (-30, 0)


@pytest.mark.parametrize(
    ("shortfall", "kind", "lost"),  # of three wins, each of 20,000 for a fee of 5,000
    [
        (20_000, "unpaid", 5_000),
        (60_000, "unpaid", 15_000),
        (59_993, "unpaid", 14_993),
        (80_000, "short", 35_000),
        (25_000, "short", 5_000),
        (5_000_000, "withdrawn", 0),
        (-20_000, None, 0),
    ],
)
async def test_without_history_a_fall_that_could_be_ours_counts_as_a_loss_after_a_restart(
    chain, tmp_path, shortfall, kind, lost
):
    chain.list_error = RpcError("no history", -32011)
    async with open_ledger(tmp_path) as ledger:
        await auditor_of(ledger, chain).check(WALLET, 100, START)
        await enter(ledger, *(booked(nonce, slot=102) for nonce in range(3)))
    async with open_ledger(tmp_path) as ledger:
        audited = await auditor_of(ledger, chain).check(WALLET, 110, START + 45_000 - shortfall)
    async with open_ledger(tmp_path) as ledger:
        counted = ledger.recovered.own.below_peak_lamports
    assert audited.unexplained_lamports == -shortfall
    for name in ("unpaid", "short", "withdrawn"):
        assert getattr(audited, f"{name}_lamports") == shortfall * (kind == name)
    assert counted == lost


@pytest.mark.parametrize("error", [Unavailable("down"), RpcError("storage is down", -32019)])
async def test_a_passing_fault_leaves_the_difference_to_the_next_check(auditor, chain, error):
    chain.land(1, 400)
    chain.fetch_error = error
    with pytest.raises(type(error)):
        await auditor.check(WALLET, 110, chain.balance)
    chain.fetch_error = None
    assert (await auditor.check(WALLET, 120, chain.balance)).transferred_lamports == 400


@pytest.mark.parametrize(
    "error", [RpcError("not on your plan", 403), BadReply("odd"), Unavailable("403")]
)
async def test_a_refusal_that_lasts_does_not_hold_the_anchor_for_ever(auditor, chain, error):
    chain.fetch_error = error
    for slot in (110, 120):
        chain.land(slot, 400, slot=slot)
        for _ in range(MAX_REFUSED_CHECKS):
            with pytest.raises(type(error)):
                await auditor.check(WALLET, slot, chain.balance)
        assert (await auditor.check(WALLET, slot, chain.balance)).unexplained_lamports == 400


async def test_a_check_waits_for_a_transaction_that_is_listed_but_not_served(auditor, chain):
    chain.land(1, -1_005_000)
    chain.land(2, 1_000_000, signer=OTHER_WALLET)
    chain.unserved.add(signature(2))
    with pytest.raises(Behind):
        await auditor.check(WALLET, 110, chain.balance)
    chain.unserved.clear()
    audited = await auditor.check(WALLET, 120, chain.balance)
    assert (audited.unexplained_lamports, audited.transferred_lamports) == (0, -5_000)


async def test_what_is_booked_during_a_search_is_not_also_unexplained(ledger, auditor, chain):
    async def no_history(*_, **__):
        await enter(ledger, booked(1, slot=101))
        raise RpcError("no history", -32011)

    chain.land(1, 15_000)
    chain.land(2, 400)
    chain.signatures_for = no_history
    assert (await auditor.check(WALLET, 110, chain.balance)).unexplained_lamports == 400


async def test_a_check_is_written_whole_or_not_at_all(ledger, auditor, chain, tmp_path):
    await enter(ledger, booked(1, Outcome.UNKNOWN))
    chain.land(1, 15_000)
    chain.land(2, 400)
    await ledger.transact(
        lambda db: db.execute(
            "CREATE TEMP TRIGGER fail BEFORE INSERT ON anchors BEGIN SELECT raise(FAIL, 'no'); END"
        ).close()
    )
    before = read_report(tmp_path)
    with pytest.raises(LedgerError):
        await auditor.check(WALLET, 110, chain.balance)
    assert len(chain.fetched) == 2
    assert read_report(tmp_path) == before


async def test_an_anchor_at_an_impossible_slot_is_replaced(ledger, chain):
    chain.list_error = RpcError("no history", -32011)
    auditor = auditor_of(ledger, chain)
    await auditor.check(WALLET, 10_000_100, START)
    await auditor.check(WALLET, 100, START)
    await enter(ledger, booked(1))
    assert (await auditor.check(WALLET, 110, START - 5_000)).unpaid_lamports == 20_000


@pytest.mark.parametrize(("slot", "balance"), [(130, START), (110, 0)])
async def test_one_wrong_reply_is_never_recorded(ledger, auditor, tmp_path, slot, balance):
    await enter(ledger, booked(1, slot=120))
    true = Audited(WALLET, 131, START + 15_000)
    audited = await auditor.check(WALLET, slot, balance, read_again=lambda: asyncio.sleep(0, true))
    assert audited == true
    assert read_report(tmp_path).total.unexplained_lamports == 0


async def test_a_deposit_is_stored_with_its_signature_and_slot(ledger, auditor, chain):
    chain.land(1, 400, slot=105)
    await auditor.check(WALLET, 110, chain.balance)
    query = "SELECT signature, slot FROM transfers"
    stored = await ledger.transact(lambda db: [tuple(row) for row in db.execute(query)])
    assert stored == [(bytes(signature(1)), 105)]


async def test_history_is_not_paged_past_the_anchor(auditor, chain):
    for number in range(1_001):
        chain.land(number, 0, slot=100)
    chain.land(2_000, 0)
    chain.land(2_001, 400)
    audited = await auditor.check(WALLET, 110, chain.balance)
    assert (audited.transferred_lamports, chain.pages) == (400, 1)
