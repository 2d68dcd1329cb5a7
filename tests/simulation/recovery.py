"""What must hold once a seed's faults have stopped."""

import asyncio

from cranker.clock import monotonic
from cranker.curta import RunState
from cranker.localnet.handle import SOL
from cranker.localnet.stage import run_head
from tests.daemon.scene import SINGLE
from tests.simulation import strangers
from tests.support.daemon import TOTALS

RECOVERY_S = 900
_AUDITS_S = 150
_LEAST_ROOM_LAMPORTS = 60_000  # of a limit that is not truly reached: it funds a fuse, and more


async def earns_again(play):
    await _cancel_all_runs(play)
    opener = await play.net.new_wallet()
    run = await play.net.open_run(SINGLE, max_tokens=3, reward=50_000, opener=opener)
    give_up_s = monotonic() + RECOVERY_S
    while strangers.is_running(play.net, run) and not _limit_is_reached(play):
        assert monotonic() < give_up_s, f"it does not earn again: {await _verdict(play)}"
        await asyncio.sleep(1)


def _limit_is_reached(play):
    limits = play.daemon.limits
    return (
        min(
            limits.hourly_lamports - limits.hourly_fall_lamports(monotonic()),
            limits.total_lamports - limits.total_fall_lamports,
        )
        < _LEAST_ROOM_LAMPORTS + play.draw.sponsor_budget
    )


async def _verdict(play):
    status = await play.daemon.ask("status", arguments={})
    return status["summary"], status["run_counts"]


async def _cancel_all_runs(play):
    block = play.net.cluster.bank.block
    for address in block.accounts():
        if (head := run_head(block, address)) and head.state is RunState.RUNNING:
            play.net.stage.cancel_run(address)


async def come_to_rest(play):
    await _cancel_all_runs(play)
    await asyncio.sleep(_AUDITS_S)


async def check_books(play):
    assert await play.daemon.stop() == 0, "it does not stop cleanly"
    assert '"exception"' not in play.daemon.output, "it logged a traceback"
    payments = play.net.referee.payments
    assert max(payments.values(), default=0) <= 1, f"a payment landed twice: {payments}"
    report, books = await play.daemon.report(), (await play.scene.books()).totals()
    assert report["unsettled_transactions"] == 0, "transactions are left in the journal"
    await play.scene.accounts_for_every_lamport(10 * SOL * play.draw.wallet_count)
    if not play.books_may_be_blind:
        if "rewards_withheld" in play.draw.hazards:  # the books do not call an unpaid turn won
            books["turns_won"] = report["turns_won"]
        booked = {key: report[key] for key in TOTALS}
        assert booked == books, f"the books say {booked}, and the chain {books}"
        unexplained = report["unexplained_lamports"]
        assert not unexplained, f"{unexplained:,} lamports are unexplained"
