"""Turns sent straight to the leaders, over real UDP."""

import pytest


@pytest.mark.localnet(leaders_rotate=True, takes_quic=True, slot_s=0.12)
async def test_it_earns_where_the_node_takes_no_send(scene, net):
    await net.set_faults(disabled_methods=["sendTransaction"])
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(20)
    await daemon.until(lambda: daemon.metric("cranker_transactions_total", route="direct"))
    await net.cancel_run(run)
    await scene.close_books()
