"""Withdrawals that we sign: one at a time, in the books once, and outside the loss limits."""

from functools import partial

import pytest

from cranker.chain.errors import RpcError
from cranker.ledger.journal import withdrawals
from cranker.ledger.reports.report import read_report
from cranker.model.records import LossHistory, Outcome, Payout
from tests.ledger.history import START, History
from tests.ledger.samples import WALLET, anchor, auditor_of, booked, enter, open_ledger, signed
from tests.ledger.test_export import COLD, NO_TURN

AMOUNT = 4_000_000
PAYOUT = NO_TURN | {"payout": Payout(COLD, AMOUNT)}


async def admitted(ledger, nonce, balance_slot):
    entry = signed(nonce, **PAYOUT)
    return await ledger.transact(
        partial(withdrawals.admit, signed=entry, balance_slot=balance_slot)
    )


@pytest.mark.parametrize(
    ("earlier", "balance_slot", "taken"),
    [
        (None, 200, False),
        (Outcome.WON, 100, False),
        (Outcome.WON, 101, True),
        (Outcome.EXPIRED, 100, True),
        (Outcome.UNKNOWN, 200, False),
    ],
)
async def test_none_is_taken_while_the_balance_may_lack_an_earlier_one(
    tmp_path, earlier, balance_slot, taken
):
    async with open_ledger(tmp_path) as ledger:
        await anchor(ledger, 100)
        assert await admitted(ledger, 1, 100)
        if earlier:
            ledger.book(booked(1, earlier, **PAYOUT))
        assert not await admitted(ledger, 1, balance_slot)
        assert await admitted(ledger, 2, balance_slot) == taken


@pytest.mark.parametrize(
    ("outcome", "landed", "history"),
    [
        (Outcome.WON, True, False),
        (Outcome.UNKNOWN, True, True),
        (Outcome.UNKNOWN, True, False),
        (Outcome.UNKNOWN, False, False),
        (Outcome.EXPIRED, True, True),
    ],
)
async def test_the_audit_books_what_landed_once_and_blames_nobody(
    tmp_path, outcome, landed, history
):
    node = History()
    if landed:
        node.land(1, -AMOUNT - 5_000)
    if not history:
        node.list_error = RpcError("no history", -32011)
    async with open_ledger(tmp_path) as ledger:
        await anchor(ledger, 100, balance=START)
        await enter(ledger, booked(1, outcome, **PAYOUT))
        auditor = auditor_of(ledger, node, lag_waits_s=())
        for slot in (200, 300):
            audit = await auditor.check(WALLET, slot, node.balance)
            assert audit.withdrawn_lamports == audit.unexplained_lamports == 0
    total = read_report(tmp_path).total
    assert (total.withdrawals_lamports, total.fees_lamports) == (landed * AMOUNT, landed * 5_000)
    async with open_ledger(tmp_path) as ledger:
        assert ledger.recovered.own == LossHistory()


async def test_a_theft_beside_a_doubtful_withdrawal_is_still_told(tmp_path):
    node = History()
    node.list_error = RpcError("no history", -32011)
    async with open_ledger(tmp_path) as ledger:
        await anchor(ledger, 100, balance=START)
        await enter(ledger, booked(1, Outcome.UNKNOWN, **PAYOUT))
        audit = await auditor_of(ledger, node, lag_waits_s=()).check(WALLET, 200, 0)
    assert audit.withdrawn_lamports == START - AMOUNT - 5_000
