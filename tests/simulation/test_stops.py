"""Stops and kills, and the books that the next start finds."""

import asyncio
import shutil

import pytest

from cranker.chain.keys.fuses import fuse_keys
from tests.daemon.scene import SINGLE, two_turns_a_slot

CACHE_SLOTS = 150
# Without statuses no expiry can be proved, so a blockhash must last as long as a real one.
STATUSLESS = {"slot_s": 0.04, "blockhash_life_blocks": 150}


async def win_unseen(scene):
    """Book some turns, then win one whose status cannot be read. Returns its run, still running.

    A pipeline that breaks while statuses cannot be read stays broken, so only a run's first turn
    is sure to be won.
    """
    await scene.completes(await scene.net.open_run(SINGLE))
    await scene.quiet()
    booked = await scene.won()
    await scene.net.set_faults(disabled_methods=["getSignatureStatuses"])
    run = await scene.open_endless()
    await scene.at_least(booked + 1, scene.won)
    return run


@pytest.mark.localnet(**STATUSLESS)
async def test_sigterm_leaves_the_unresolved_in_the_journal_for_the_next_start(scene, net):
    daemon = await scene.start()
    run = await win_unseen(scene)
    expired = (await daemon.report())["turns_expired"]  # behind a gap in the first run
    await daemon.until(lambda: daemon.events("calls_failing"))
    assert await daemon.stop() == 0

    await net.cancel_run(run)
    report = await daemon.report()
    assert report["unsettled_transactions"] == daemon.events("stopped")[0]["unsettled"] > 0
    assert (report["turns_expired"], report["turns_unknown"]) == (expired, 0)
    assert report["turns_won"] < (await scene.books()).turns_won

    await net.clear_faults()
    await daemon.start()
    await scene.close_books()


@pytest.mark.localnet(**STATUSLESS, status_cache_slots=CACHE_SLOTS)
async def test_a_stop_longer_than_the_status_cache_is_settled_by_history_or_reported(scene, net):
    daemon = await scene.start(fuses="off")
    paid = await win_unseen(scene)
    await net.set_faults(drop_sends=1.0)
    await scene.more(3, lambda: scene.count("drop_sends"))
    await daemon.kill()
    await net.cancel_run(paid)
    unsettled = scene.ledger().unsettled_transactions
    await net.wait_slots(CACHE_SLOTS + 10)
    await net.clear_faults()

    # The same journal goes before a node that keeps no history, and one that does.
    forgetful, _ = await net.add_endpoint()
    await net.set_faults(1, no_history=True)
    blind = scene.prepare(rpc_url=forgetful, fuses="off")
    folders = daemon.variables["state_dir"], blind.variables["state_dir"]
    shutil.copytree(*folders, ignore=shutil.ignore_patterns("*.sock"))
    await asyncio.gather(daemon.start(), blind.start())

    report, books = await scene.close_books()
    assert report["turns_unknown"] == 0 < report["turns_expired"]

    await blind.ready()
    await scene.quiet(blind)
    headroom = await blind.metric("cranker_loss_headroom_lamports", limit="total")
    assert await blind.stop() == 0
    report = await blind.report()
    assert report["turns_unknown"] == unsettled > 0
    assert report["turns_won"] < books.turns_won
    assert report["profit_lamports"] + report["unexplained_lamports"] == books.profit_lamports
    assert headroom <= 50_000_000 - report["unknown_lamports"]


@pytest.mark.localnet(**STATUSLESS)
async def test_a_stop_on_a_full_disk_says_what_the_journal_still_holds(scene, net):
    daemon = await scene.start()
    run = await win_unseen(scene)
    await net.cancel_run(run)
    await scene.shows("cranker_runs", 0, status="turning")
    daemon.disk.full = True
    await net.clear_faults()
    await scene.halts("ledger")
    await scene.quiet()
    assert await daemon.stop() == 0

    [warning], [stopped] = daemon.events("bookings_unwritten"), daemon.events("stopped")
    assert warning["count"] == stopped["unsettled"] == scene.ledger().unsettled_transactions > 0
    daemon.disk.full = False
    await daemon.start()
    await scene.close_books()


@two_turns_a_slot
async def test_deposits_and_withdrawals_are_not_profit(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(10)
    await net.fund(scene.wallet, 7_000_000)
    await net.withdraw(scene.wallet, 20_000)  # just a reward's worth, yet no reward is missing
    await daemon.until(lambda: scene.ledger().total.withdrawals_lamports)
    await scene.wins(10)
    await net.cancel_run(run)
    await scene.quiet()
    assert await daemon.stop() == 0

    await net.fund(scene.wallet, 500)
    await daemon.start()
    await daemon.ready()
    report, books = await scene.close_books()
    assert (report["deposits_lamports"], report["withdrawals_lamports"]) == (7_000_500, 25_000)
    balances = [await net.balance(key) for key in (scene.wallet, *fuse_keys(scene.wallet))]
    assert sum(balances) == 10**10 + 6_975_500 + books.profit_lamports
