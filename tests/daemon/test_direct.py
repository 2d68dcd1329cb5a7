"""Turns sent straight to the leaders, and by RPC where that cannot be done."""

import pytest

from cranker.ledger.reports.report import Grouping, read_report

pytestmark = pytest.mark.localnet(leaders_rotate=True, takes_quic=True, slot_s=0.12)


def turns_won_by_route(daemon):
    groups = read_report(daemon.variables["state_dir"], by=Grouping.ROUTE).groups
    return {route: totals.turns_won for route, totals in groups.items() if totals.turns_won}


async def test_it_earns_where_the_node_takes_no_send_and_turns_to_rpc_when_udp_stops(scene, net):
    await net.set_faults(disabled_methods=["sendTransaction"])
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(60)
    assert await daemon.metric("cranker_transactions_total", route="direct") > 0
    assert not daemon.events("direct_unavailable")
    await daemon.ready()

    await net.set_faults(disabled_methods=[], udp_blocked=True)
    await daemon.until(lambda: daemon.events("direct_unavailable"))
    await scene.wins(30)
    await net.cancel_run(run)

    _, books = await scene.close_books()
    assert books.profit_lamports > 0
    assert turns_won_by_route(daemon).keys() == {"direct", "plain"}
    assert len(daemon.events("direct_unavailable")) == 1
