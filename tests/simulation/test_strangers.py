"""What one run, opener or stranger does costs that run at most, and never stops the others."""

import asyncio

import pytest

from cranker.localnet.handle import SOL
from tests.simulation import strangers


async def finish(scene, honest, **allowed):
    assert not scene.daemon.events("sending_halted")
    await scene.net.cancel_run(honest)
    await scene.close_books(**allowed)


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
    await scene.close_books(unexplained=True)
    assert await scene.held() - 10 * SOL > 300
    await scene.accounts_for_every_lamport()
