"""Starting, refusing to start, stopping, being killed, and the ledger through all of it."""

import asyncio
import random
import resource
import shutil
import sqlite3
from contextlib import closing

import pytest
from solders.pubkey import Pubkey

from cranker.chain.fuses import fuse_keys
from tests.daemon.scene import SINGLE, turns_in, two_turns_a_slot

CACHE_SLOTS = 150
# Without statuses no expiry can be proved, so a blockhash must last as long as a real one.
STATUSLESS = {"slot_s": 0.04, "blockhash_life_blocks": 150}


async def refusal(daemon, **variables):
    """The exit code and the last line of a start that must fail."""
    kept = daemon.variables
    daemon.variables = kept | variables
    code, out, err = await daemon.command("run")
    daemon.variables = kept
    assert "Traceback" not in out + err
    return code, err.splitlines()[-1]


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


async def test_a_start_that_cannot_work_is_refused_in_a_line_that_names_the_cause(scene, net):
    daemon = scene.prepare()
    for variables, named in [
        ({"max_loss": "plenty"}, "CRANKER_MAX_LOSS"),
        ({"keypair": scene.folder / "missing.json"}, "CRANKER_KEYPAIR"),
        ({"program_id": Pubkey.new_unique()}, "CRANKER_PROGRAM_ID"),
        ({"program_id": Pubkey.default()}, "no curta Config"),
    ]:
        code, line = await refusal(daemon, **variables)
        assert (code, named in line) == (2, True), line

    # None of those has tied the folder to anything.
    await daemon.start()
    await scene.completes(await net.open_run())
    code, line = await refusal(daemon)
    assert (code, "another cranker" in line) == (1, True), line
    report, _ = await scene.close_books()

    await net.set_faults(other_genesis=True)
    code, line = await refusal(daemon)
    assert (code, "CRANKER_STATE_DIR" in line) == (2, True), line
    after = await daemon.report()
    # The call that found the other cluster was made, and is booked.
    assert all(after[key] == value for key, value in report.items() if "call" not in key)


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


async def test_sigterm_is_obeyed_while_no_endpoint_answers(scene, net):
    await net.set_faults(hangs=1.0)
    daemon = await scene.start()
    assert (await daemon.get("/readyz"))[0] == 503
    assert await daemon.stop() == 0


async def test_the_books_are_exact_after_repeated_kills_with_turns_in_flight(scene, net):
    chance, tokens = random.Random(7), 20
    run, endless = await asyncio.gather(
        net.open_run(SINGLE, max_tokens=tokens), scene.open_endless()
    )
    await net.set_faults(drop_sends=0.02, lose_send_replies=0.05)
    daemon = await scene.start()
    recoveries = 0
    while recoveries < 4:
        await scene.wins(chance.randint(5, 30))
        await scene.restart()
        [starting] = await daemon.until(lambda: daemon.events("starting"))
        recoveries += starting["unsettled"] > 0
    await net.clear_faults()
    await net.cancel_run(endless)
    await scene.completes(run)

    report, _ = await scene.close_books()
    turns = turns_in(SINGLE, tokens) + (await net.run_head(endless)).turns
    assert (report["turns_won"], report["turns_unknown"]) == (turns, 0)


@pytest.mark.localnet(**STATUSLESS, status_cache_slots=CACHE_SLOTS)
async def test_a_stop_longer_than_the_status_cache_is_settled_by_history_or_reported(scene, net):
    daemon = await scene.start(fuses="off")
    paid = await win_unseen(scene)
    await net.set_faults(drop_sends=1.0)
    journalled = scene.ledger().unsettled_transactions
    dropped = await scene.open_endless()
    await daemon.until(lambda: scene.ledger().unsettled_transactions > journalled)
    await daemon.kill()
    await asyncio.gather(net.cancel_run(paid), net.cancel_run(dropped))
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


async def test_nothing_is_sent_while_the_ledger_cannot_be_written(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(20)

    path = daemon.variables["state_dir"] / "ledger.sqlite3"
    with closing(sqlite3.connect(path, isolation_level=None, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        await scene.halts("ledger")
        [said, *_] = await daemon.until(lambda: daemon.events("ledger_unwritable"))
        assert "write lock" in said["reason"]
        assert (await daemon.get("/readyz"))[0] == 503
        await scene.quiet()
        report = await daemon.report()
        known = report["transactions"] + report["unsettled_transactions"]
        sent = await scene.calls("sendTransaction")
        await net.wait_slots(10)
        assert await scene.calls("sendTransaction") == sent
        assert (await scene.books()).landed <= known

    await scene.wins(20)
    await net.cancel_run(run)
    await scene.close_books()


async def test_a_disk_that_takes_no_more_stops_sending_and_loses_no_booking(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(20)

    pid = daemon.process.pid
    usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, usual[1]))
    await scene.halts("ledger")
    [said, *_] = await daemon.until(lambda: daemon.events("ledger_unwritable"))
    assert "disk" in said["reason"]
    await scene.quiet()
    resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)

    await scene.wins(20)
    await net.cancel_run(run)
    await scene.close_books()


@pytest.mark.localnet(**STATUSLESS)
async def test_a_stop_on_a_full_disk_says_what_the_journal_still_holds(scene, net):
    daemon = await scene.start()
    run = await win_unseen(scene)
    await net.cancel_run(run)
    await scene.shows("cranker_runs", 0, status="turning")
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, 1))
    await net.clear_faults()
    await scene.halts("ledger")
    await scene.quiet()
    assert await daemon.stop() == 0

    [warning], [stopped] = daemon.events("bookings_unwritten"), daemon.events("stopped")
    assert warning["count"] == stopped["unsettled"] == scene.ledger().unsettled_transactions > 0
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
