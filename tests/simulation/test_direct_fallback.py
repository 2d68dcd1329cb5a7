"""Turns sent straight to the leaders, and by RPC where that cannot be done."""

import pytest

from cranker.ledger.reports.report import Grouping, read_report
from tests.daemon.scene import two_turns_a_slot

pytestmark = pytest.mark.localnet(leaders_rotate=True, takes_quic=True, slot_s=0.12)


def turns_won_by_route(daemon):
    groups = read_report(daemon.variables["state_dir"], by=Grouping.ROUTE).groups
    return {route: totals.turns_won for route, totals in groups.items() if totals.turns_won}


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ({"udp_blocked": True}, "no answer over UDP"),
        ({"unlisted_leaders": 1.0}, "announces no QUIC address"),
        ({"disabled_methods": ["getSlotLeaders", "getClusterNodes"]}, "getSlotLeaders"),
    ],
    ids=["udp", "addresses", "methods"],
)
@two_turns_a_slot
async def test_where_it_cannot_work_turns_go_by_rpc_with_one_log_line(scene, net, faults, cause):
    await net.set_faults(**faults)
    run = await scene.open_endless()
    daemon = await scene.start()
    await daemon.until(lambda: daemon.events("direct_unavailable"))
    await scene.wins(20)
    await daemon.ready()
    await net.cancel_run(run)

    await scene.close_books()
    [line] = daemon.events("direct_unavailable")
    assert cause in line["problem"]
    assert turns_won_by_route(daemon).keys() == {"plain"}


async def test_turned_off_it_knows_the_leaders_and_dials_none(scene, net):
    await scene.open_endless()
    daemon = await scene.start(direct="off")
    await scene.wins(20)
    assert await scene.calls("getSlotLeaders") == await scene.calls("getClusterNodes") == 1
    assert await scene.count("quic_connections") == 0
    assert not daemon.events("direct_unavailable")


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
