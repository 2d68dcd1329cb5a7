"""The direct route, against leaders that listen for QUIC."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
import pytest
import structlog
from solders.keypair import Keypair
from structlog.testing import capture_logs

from cranker.chain.errors import Unavailable
from cranker.chain.node import Node
from cranker.chain.pubsub import Subscriptions
from cranker.sending.routes.direct import DirectRoute
from cranker.sending.routes.slots import SlotClock, target_slots
from tests.localnet.client import Client, payment
from tests.support.forks import ForkedLocalnet
from tests.support.waiting import until


@pytest.fixture
async def net(request):
    marker = request.node.get_closest_marker("localnet")
    near = {"leader_spread_s": 0.01, "client_delay_s": 0.002, "slot_s": 0.1}
    near |= marker.kwargs if marker else {}
    async with ForkedLocalnet("public", lost_share=1.0, **near) as net:  # nothing lands by RPC
        yield net


@pytest.fixture
async def rpc(net):
    async with aiohttp.ClientSession() as session:
        yield Client(net, session, net.rpc_url)


@pytest.fixture
def fallbacks():
    configured = structlog.get_config()
    structlog.reset_defaults()
    with capture_logs() as logs:
        yield lambda: [line["problem"] for line in logs if line["event"] == "direct_unavailable"]
    structlog.configure(**configured)


@asynccontextmanager
async def routing(net, staked_key=None, rpc_urls=None, wanted=True):
    async with Node([net.rpc_url]) as node, asyncio.TaskGroup() as group:
        urls = rpc_urls or [net.rpc_url]
        route = DirectRoute(node, urls, staked_key, slot_s=lambda: net.profile.slot_s)
        subscriptions = Subscriptions([net.ws_url])
        subscriptions.on_slots(route.slot_began)
        route.want(wanted)
        tasks = [group.create_task(part.run()) for part in (subscriptions, route)]
        yield route
        for task in tasks:
            task.cancel()


async def payments(rpc, count):
    wallet = await rpc.net.new_wallet()
    signing = (
        rpc.sign(wallet, [payment(wallet, wallet.pubkey(), n)], units=1_000) for n in range(count)
    )
    return await asyncio.gather(*signing)


async def send(route, transactions, **options):
    """`until` returns without yielding, so the route is still usable."""
    await until(lambda: route.usable)
    await route.send([bytes(each) for each in transactions], **options)


async def test_sends_land_under_leader_after_leader_for_two_rpc_calls(net, rpc):
    transactions, windows = await payments(rpc, 6), set()
    async with routing(net) as route:
        for transaction in transactions:
            await send(route, [transaction])
            windows.add((await rpc.confirmed(transaction))["slot"] // 4)
        stats = await net.stats()
    assert len(windows) >= 3
    assert (stats.calls["getSlotLeaders"], stats.calls["getClusterNodes"]) == (1, 1)
    assert stats.calls["sendTransaction"] == stats.counts["quic_refused"] == 0
    assert len(stats.quic_connections) == 1  # one throwaway key

    async def all_closed():
        return not (await net.stats()).quic_connections

    await until(all_closed)


async def test_a_send_to_the_next_leader_alone_waits_for_its_window(net, rpc):
    [transaction] = await payments(rpc, 1)
    async with routing(net) as route:
        await until(lambda: route.usable)
        before = await net.slot()
        await send(route, [transaction], next_leader_only=True)
        assert (await rpc.confirmed(transaction))["slot"] // 4 > before // 4


@pytest.mark.localnet(slot_s=1.0)  # what still waits for a leader whose window is over is dropped
async def test_a_burst_beyond_the_open_streams_all_lands(net, rpc):
    transactions = await payments(rpc, 140)
    async with routing(net, Keypair()) as route:
        await send(route, transactions)

        async def all_arrived():
            return (await net.stats()).counts["quic_streams"] >= 2 * len(transactions)

        await until(all_arrived)
        assert (await net.stats()).counts["quic_throttled"] > 0  # that key has no stake here
        assert (await rpc.confirmed(transactions[0]))["err"] is None


async def test_the_staked_key_is_the_one_that_leaders_see(net):
    key = Keypair()
    async with routing(net, key) as route:
        await until(lambda: route.usable)
        assert set((await net.stats()).quic_connections) == {key.pubkey()}


@pytest.mark.parametrize(
    ("faults", "rpc_urls", "cause"),
    [
        ({"udp_blocked": True}, None, "no answer over UDP"),
        ({"unlisted_leaders": 1.0}, None, "announces no QUIC address"),
        ({"disabled_methods": ["getSlotLeaders"]}, None, "getSlotLeaders"),
        ({"disabled_methods": ["getClusterNodes"]}, None, "getClusterNodes"),
        ({}, ["https://rpc.example"], "is not public"),
    ],
)
async def test_where_it_cannot_work_it_says_so_once(net, fallbacks, faults, rpc_urls, cause):
    await net.set_faults(**faults)
    async with routing(net, rpc_urls=rpc_urls) as route:
        await until(fallbacks)
        await net.wait_slots(9)
        assert not route.usable
        with pytest.raises(Unavailable):
            await route.send([b"a"])
    [problem] = fallbacks()
    assert cause in problem
    assert (await net.stats()).counts["quic_connections"] == 0


async def test_it_notices_when_udp_stops_and_when_it_is_back(net, rpc):
    [transaction] = await payments(rpc, 1)
    async with routing(net) as route:
        await until(lambda: route.usable)
        await net.set_faults(udp_blocked=True)
        await until(lambda: route.handshakes["failed"] and not route.usable)
        await net.clear_faults()
        await until(lambda: route.open_connections >= 5)

        async def landed():
            await send(route, [transaction])
            await net.wait_slots(2)
            return await rpc.status(transaction)

        await until(landed)


async def test_with_nothing_to_turn_it_makes_no_call_and_no_connection(net):
    async with routing(net, wanted=False) as route:
        await net.wait_slots(6)
        stats = await net.stats()
        assert stats.calls["getSlotLeaders"] == stats.counts["quic_connections"] == 0
        route.want(True)
        await until(lambda: route.usable)


@pytest.mark.parametrize(
    ("slot", "next_only", "windows"),
    [
        (100, False, [100, 104]),
        (102, False, [100, 104]),
        (103, False, [100, 104, 108]),
        (100, True, [104]),
        (103, True, [104, 108]),
    ],
)
def test_the_windows_that_a_send_is_for(slot, next_only, windows):
    assert list(target_slots(slot, next_leader_only=next_only)) == windows


@pytest.mark.parametrize(
    ("heard", "now", "slot"),
    [
        ([], 0, None),
        ([(100, 0)], 0.5, 100),
        ([(100, 0)], 5.5, 105),  # a leader skips its window
        ([(100, 0)], 17, None),
        ([(100, 0), (98, 1)], 1.5, 101),  # a node that lags
        ([(9_000, 0), (101, 1), (104, 4)], 4.5, 104),  # one wrong slot is outlived
    ],
)
def test_the_slot_in_progress(heard, now, slot):
    clock = SlotClock()
    for each, at in heard:
        clock.began(each, at, slot_s=1)
    assert clock.slot(now, slot_s=1) == slot
