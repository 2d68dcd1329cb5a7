"""The limits and the books rest on what is really held, whatever a node or a clock says."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from cranker.clock import unix_time
from cranker.engine.tuning import UNPAID_OPENERS
from cranker.ledger.ledger import Ledger
from cranker.ledger.storage.database import ledger_path
from cranker.model.records import Outcome
from tests.daemon.scene import two_turns_a_slot, worst_fall
from tests.ledger.samples import booked, enter

either_signer = pytest.mark.parametrize("fuses", ["on", "off"])


async def fall(scene):
    return worst_fall((await scene.books()).entries)


async def stops_sending(scene):
    """Wait for 25 blocks in which nothing of ours lands."""

    async def still():
        before = await scene.books()
        await scene.blocks(25)
        return (await scene.books()).totals() == before.totals()

    await scene.daemon.until(still)


@either_signer
@pytest.mark.parametrize("no_history", [False, True])
async def test_fees_far_above_their_quotes_stay_within_the_limit(scene, net, fuses, no_history):
    limit = 2_000_000
    await net.set_faults(resource_fee=240, stale_fee_quotes=True, no_history=no_history)
    await scene.open_endless()
    daemon = await scene.start(max_loss=limit, fuses=fuses)
    await daemon.until(
        lambda: daemon.events("books_corrected") + daemon.events("balance_unexplained")
    )
    await stops_sending(scene)
    assert 0 < await fall(scene) <= limit


@either_signer
async def test_dust_does_not_hide_unpaid_turns_on_a_node_with_no_history(scene, net, fuses):
    limit = 500_000
    await net.set_faults(no_history=True)
    await scene.open_endless_for(UNPAID_OPENERS)
    await scene.start(max_loss=limit, fuses=fuses)
    await scene.wins(20)

    async def dust():
        while True:
            await net.fund(scene.wallet, 1)

    dusting = asyncio.create_task(dust())
    try:
        await net.set_faults(withhold_rewards=True)
        await scene.halts("unpaid")
        await stops_sending(scene)
    finally:
        dusting.cancel()
    assert 0 < await fall(scene) <= limit


@either_signer
async def test_an_anchor_at_a_wrong_slot_does_not_hide_unpaid_turns(scene, net, fuses):
    """As an earlier release stored it."""
    limit = 500_000
    daemon = await scene.start(max_loss=limit, fuses=fuses)
    await daemon.ready()
    await daemon.stop()
    with closing(sqlite3.connect(ledger_path(daemon.variables["state_dir"]))) as db, db:
        assert db.execute("UPDATE anchors SET slot = slot + 10000000").rowcount == 1
    await net.set_faults(withhold_rewards=True)
    await scene.open_endless_for(UNPAID_OPENERS)
    await daemon.start()
    await scene.halts("unpaid")
    await stops_sending(scene)
    assert 0 < await fall(scene) <= limit


@pytest.mark.parametrize(("jump_s", "fuses"), [(3_700, "on"), (-3_700, "off")])
async def test_a_spent_hourly_limit_stays_spent_when_the_clock_jumps(scene, jump_s, fuses):
    daemon = scene.prepare(max_loss_per_hour=150_000, fuses=fuses)
    async with Ledger(daemon.variables["state_dir"], lambda _: None) as ledger:
        await enter(ledger, *(booked(n, Outcome.LOST, at=ledger.clock()) for n in range(30)))
    daemon.clock.booted_at += jump_s
    await scene.open_endless()
    await daemon.start()
    await scene.halts("hourly_loss_limit")
    with closing(sqlite3.connect(ledger_path(daemon.variables["state_dir"]))) as db:
        [(lost_at,)] = db.execute("SELECT max(last_at) FROM results")
    assert lost_at - unix_time() == pytest.approx(jump_s, abs=600), "the clock did not jump"
    assert not (await scene.books()).entries


@either_signer
@pytest.mark.parametrize("fault", [{"hidden_statuses": 1 / 8}, {"never_confirmed": True}])
async def test_the_books_are_exact_though_statuses_fail(scene, net, fuses, fault):
    await net.set_faults(**fault)
    run = await scene.open_endless()
    daemon = await scene.start(fuses=fuses)
    await scene.wins(40)
    await net.cancel_run(run)
    await scene.close_books(corrected="hidden_statuses" in fault)
    assert bool(daemon.events("statuses_unconfirmed")) == ("never_confirmed" in fault)


@pytest.mark.parametrize("mishap", ["overwritten", "deleted"])
async def test_a_ledger_that_is_tampered_with_stops_sending_and_catches_up_after_a_restart(
    scene, net, mishap, tmp_path
):
    run = await scene.open_endless()
    daemon = await scene.start()
    path, backup = ledger_path(daemon.variables["state_dir"]), tmp_path / "backup"
    await scene.wins(10)
    with closing(sqlite3.connect(path)) as db:
        db.execute("VACUUM INTO ?", (str(backup),))
    await scene.wins(10)
    shutil.copy(backup, path) if mishap == "overwritten" else path.unlink()
    await scene.halts("ledger")
    [said] = await daemon.until(lambda: daemon.events("ledger_unwritable"))
    assert mishap in said["reason"]
    await stops_sending(scene)

    assert await daemon.stop() == 0
    await daemon.start()
    await scene.wins(10)
    await net.cancel_run(run)
    await daemon.until(lambda: scene.ledger().catching_up_lamports is None)
    await scene.close_books()


@pytest.mark.parametrize(("fuses", "no_history"), [("on", False), ("on", True), ("off", True)])
@two_turns_a_slot
async def test_a_withdrawal_is_told_and_stays_outside_the_limits(scene, net, fuses, no_history):
    half = await net.balance(scene.wallet) // 2
    await net.set_faults(no_history=no_history)
    await scene.open_endless()
    daemon = await scene.start(max_loss=500_000, fuses=fuses)
    await scene.wins(10)
    await net.withdraw(scene.wallet, half)
    await scene.shows("cranker_withdrawn_lamports_total", half + 5_000)
    await daemon.until(lambda: daemon.events("wallet_withdrawal"))
    _, status, _ = await daemon.command("status")
    assert status.startswith(f"Money was withdrawn: {half + 5_000:,} lamports")
    await scene.wins(30)
    assert not await daemon.metric("cranker_halted", reason="total_loss_limit")
