from cranker.ledger.history.findings import Findings
from cranker.ledger.journal.entries import Transfer
from cranker.ledger.reports.recent import RecentWithdrawals
from cranker.model.events import Audited
from cranker.model.records import NO_RUN, Payout
from tests.ledger.samples import (
    COLD,
    HOUR,
    NOON,
    OTHER_WALLET,
    WALLET,
    booked,
    enter,
    open_ledger,
    signature,
)


def test_a_withdrawal_is_remembered_for_an_hour():
    recent = RecentWithdrawals()
    for at, wallet, lamports in ((0, WALLET, 5), (10, WALLET, 7), (20, OTHER_WALLET, 0)):
        recent.saw(Audited(wallet, 1, 0, withdrawn_lamports=lamports), at)
    totals = [recent.by_wallet(HOUR + later_s) for later_s in (0, 1, 11)]
    assert totals == [{WALLET: 12}, {WALLET: 7}, {}]


async def test_a_restart_recalls_only_the_withdrawals_that_others_made(tmp_path):
    ours = booked(1, run=NO_RUN, turn_count=0, reward_lamports=0, payout=Payout(OTHER_WALLET, 900))
    moves = ((2, -70, OTHER_WALLET), (3, 5_000, None), (4, -800, COLD))
    found = [
        Transfer(signature(n), 102, lamports, to, NOON - 2 * HOUR) for n, lamports, to in moves
    ]
    recent = RecentWithdrawals()
    async with open_ledger(tmp_path) as ledger:
        await enter(ledger, ours)
        await ledger.transact(
            lambda db: [Findings().book(db, WALLET, e, COLD, NOON) for e in found]
        )
        await ledger.transact(lambda db: recent.recover(db, NOON + 60))
    assert recent.payees == [OTHER_WALLET]
    assert [recent.by_wallet(NOON + s) for s in (60, HOUR + 1)] == [{WALLET: 70}, {}]
