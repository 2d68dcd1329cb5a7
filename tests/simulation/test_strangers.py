"""What one run, opener or stranger does costs that run at most, and never stops the others."""

import asyncio
import shutil
from random import Random

import pytest

from cranker.engine.tuning import UNPAID_OPENERS
from cranker.localnet.handle import SOL
from tests.daemon.scene import BASE_FEE, SINGLE, two_turns_a_slot, worst_fall
from tests.simulation import strangers

LIMIT = 100_000


async def turns_a_slot(scene, run, slots=25):
    before = (await scene.net.run_head(run)).turns
    await scene.net.wait_slots(slots)
    return ((await scene.net.run_head(run)).turns - before) / slots


async def at_full_speed(scene, **variables):
    """A daemon that turns an honest run, and how fast."""
    honest = await scene.open_endless()
    await scene.start(**variables)
    await scene.wins(20)
    speed = await turns_a_slot(scene, honest, 25)
    assert speed > 2
    return honest, speed


async def lost_on(scene, run):
    return -sum(entry.net_lamports for entry in (await scene.books()).entries if entry.run == run)


async def finish(scene, honest, **allowed):
    assert not scene.daemon.events("sending_halted")
    await scene.net.cancel_run(honest)
    await scene.close_books(**allowed)


@pytest.mark.parametrize("fuses", ["on", "off"])
async def test_a_run_swapped_for_one_with_no_budget_costs_one_fee(scene, net, fuses):
    await scene.start(fuses=fuses)
    await scene.subscribed()
    bait, opener = await strangers.open_bait(net, reward=20_000)
    await strangers.swap_for_a_pauper(net, bait, opener)
    await asyncio.sleep(10)
    honest = await scene.open_endless()
    await scene.wins(20)
    if fuses == "on":
        assert 0 < await lost_on(scene, bait) < 2 * BASE_FEE
    await finish(scene, honest, corrected=fuses == "off")


@pytest.mark.parametrize("no_history", [False, True])
async def test_no_ops_of_a_blown_fuse_are_not_booked_and_stop_nothing(scene, net, no_history):
    await net.set_faults(no_ops=1.0, no_history=no_history)
    bait, _ = await strangers.open_bait(net)
    await scene.start()
    await scene.wins(20)
    await strangers.cancel(net, bait)
    honest = await scene.open_endless()
    await scene.wins(40)
    landed = net.cluster.chain.newest_first(net.cluster.chain.head)
    assert sum(not each.fee_lamports for each in landed) > 3
    await finish(scene, honest)


async def test_a_run_whose_turns_take_more_units_than_rehearsed_spares_the_others(scene, net):
    honest, speed = await at_full_speed(scene)
    costly, _ = await strangers.open_bait(net)
    await strangers.outgrow_the_limit(net, costly)
    await asyncio.sleep(10)
    await net.cancel_run(costly)
    await asyncio.sleep(2)
    assert await turns_a_slot(scene, honest) > 0.9 * speed
    assert await lost_on(scene, costly) < 10 * BASE_FEE
    await finish(scene, honest)


async def test_a_lamport_in_every_slot_to_another_run_costs_no_speed(scene, net):
    honest, speed = await at_full_speed(scene)
    net.spawn(strangers.tickle(net))
    await net.wait_slots(5)
    await net.turn_run(honest)  # so that the line must be judged, and started again
    await net.wait_slots(10)
    assert await turns_a_slot(scene, honest) > 0.95 * speed


@pytest.mark.localnet(epoch_slots=256, account_limit=10_500_000)
async def test_the_limit_holds_when_rent_falls_and_the_run_is_cancelled(scene, net):
    honest, _ = await at_full_speed(scene, max_loss_per_hour=LIMIT)
    await net.change_rent(2_575)
    await scene.wins(20)
    await strangers.cancel(net, honest)
    await scene.close_books()
    assert 0 < scene.daemon.limits.worst_fall_lamports < 4 * BASE_FEE, "the fuse must blow"


@pytest.mark.localnet(epoch_slots=256)
async def test_turning_goes_on_when_rent_rises(scene, net):
    honest, speed = await at_full_speed(scene)
    await net.change_rent(6_960)
    await scene.wins(20)
    assert await turns_a_slot(scene, honest) > 0.9 * speed
    assert not any(entry.funding and entry.failure for entry in (await scene.books()).entries)
    await finish(scene, honest)


@pytest.mark.localnet(epoch_slots=128)
async def test_probing_goes_on_when_rent_rises(scene, net):
    await scene.start(rehearsal="off")
    await scene.completes(await net.open_run(max_tokens=1))
    await net.change_rent(6_960)
    await scene.completes(await net.open_run(max_tokens=1))


@pytest.mark.localnet(account_limit=10_500_000)
@pytest.mark.parametrize("mishap", [None, "no history", "killed", "restored", "folder lost"])
async def test_a_gift_to_a_fuse_that_is_then_spent_is_no_loss(scene, net, tmp_path, mishap):
    bait, _ = await strangers.open_bait(net)
    daemon = await scene.start(max_loss_per_hour=LIMIT, max_loss=LIMIT)
    await scene.wins(40)
    await daemon.command("backup", str(tmp_path / "copy"))
    await net.set_faults(no_history=mishap == "no history")
    await strangers.cancel(net, bait, gift_lamports=200_000)
    if mishap == "killed":
        await daemon.kill()
    await asyncio.sleep(70)
    assert worst_fall((await scene.books()).entries) > LIMIT
    if mishap != "killed":
        assert not daemon.events("sending_halted")
        await daemon.stop()
    if mishap == "restored":
        await daemon.command("restore", str(tmp_path / "copy"))
    if mishap == "folder lost":
        shutil.rmtree(daemon.variables["state_dir"])
    await daemon.start()
    honest = await scene.open_endless()
    await scene.wins(40)
    await net.cancel_run(honest)
    await scene.close_books(unexplained=mishap == "no history")


@pytest.mark.parametrize("paid", [None, LIMIT])
async def test_with_no_history_a_large_reward_that_never_comes_stops_nothing(scene, net, paid):
    await net.set_faults(no_history=True)
    daemon = await scene.start(fuses="off", max_loss=LIMIT)
    await scene.subscribed()
    bait, opener = await strangers.open_bait(net, reward=4 * LIMIT)
    await strangers.swap_for_a_pauper(net, bait, opener, reward=paid)
    await net.close_run(bait)
    await asyncio.sleep(10)
    assert (await daemon.report())["unexplained_lamports"] < -LIMIT
    for _ in range(2):  # the second with the limits that the ledger kept
        async with asyncio.timeout(10):
            await scene.completes(await net.open_run(SINGLE, max_tokens=1))
        assert not daemon.events("sending_halted")
        await daemon.stop()
        await daemon.start()


@pytest.mark.localnet(blockhash_life_blocks=150)
async def test_a_blown_fuses_late_copies_cost_little_speed(scene, net):
    honest, speed = await at_full_speed(scene, max_loss_per_hour=LIMIT)
    net.spawn(strangers.delay_copies(net, Random(0)))
    await scene.wins(40)
    for _ in range(8):
        await net.turn_run(honest)
        assert await turns_a_slot(scene, honest, 10) > 0.8 * speed
    failed = (await scene.books()).failed
    assert failed >= 8, "each turn of the rival's must blow a fuse"
    assert await turns_a_slot(scene, honest, 140) > 0.95 * speed
    assert (await scene.books()).failed == failed, "no fuse is funded while a copy may land"


async def test_turning_starts_when_the_blockhash_call_works_again(scene, net):
    await scene.start()
    await scene.subscribed()
    await net.set_faults(disabled_methods=["getLatestBlockhash"])
    await asyncio.sleep(15)
    await scene.open_endless()
    await scene.more(3, lambda: scene.calls("getLatestBlockhash"))
    await net.clear_faults()
    began = await net.slot()
    await scene.wins(1)
    assert await net.slot() - began < 25


@pytest.mark.parametrize("no_history", [False, True])
async def test_a_flood_of_dust_raises_no_alert(scene, net, no_history):
    daemon = await scene.start()
    await scene.subscribed()
    await net.set_faults(no_history=no_history)
    flood = net.spawn(strangers.dust(net, scene.wallet, per_slot=1))
    await asyncio.sleep(65)
    flood.cancel()
    await asyncio.sleep(130)
    assert not [line for line in daemon.logs if line["level"] != "info"]
    assert not await daemon.metric("cranker_unexplained_lamports_total")
    await scene.close_books(unexplained=no_history)
    assert await scene.held() - 10 * SOL > 300
    await scene.accounts_for_every_lamport()


@two_turns_a_slot
@pytest.mark.parametrize("no_history", [False, True])
@pytest.mark.parametrize("fuses", ["on", "off"])
async def test_runs_swapped_under_many_keys_stop_no_other_run(scene, net, fuses, no_history):
    await net.set_faults(no_history=no_history)
    daemon = await scene.start(fuses=fuses)
    for _ in range(UNPAID_OPENERS + 1):
        for _ in range(UNPAID_OPENERS):
            await net.open_run(SINGLE, max_tokens=1, opener=await net.new_wallet())
        await asyncio.sleep(2)
        await strangers.swap_for_a_pauper(net, *await strangers.open_bait(net))
    await asyncio.sleep(10)
    assert not daemon.events("sending_halted")
