"""The direct route, against leaders that listen for QUIC."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace

import aiohttp
import pytest
import structlog
from solders.keypair import Keypair
from structlog.testing import capture_logs

from cranker.chain.errors import Unavailable
from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.chain.rpc.node import Node
from cranker.localnet.links import Schedule
from cranker.sending.routes.direct import DirectRoute
from cranker.sending.routes.peer import Peer
from cranker.sending.routes.slots import SlotClock
from tests.localnet.client import Client, payment
from tests.support.waiting import until

NEAR = {"leader_spread_s": 0.01, "client_delay_s": 0.002, "slot_s": 0.1}
pytestmark = pytest.mark.localnet(profile="public", lost_share=1.0, **NEAR)  # nothing lands by RPC


@pytest.fixture
def net(localnet):
    return localnet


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
async def routing(net, staked_key=None, rpc_urls=None, wanted=True, dial=True):
    async with Node([net.rpc_url]) as node, asyncio.TaskGroup() as group:
        urls = rpc_urls or [net.rpc_url]
        route = DirectRoute(node, urls, staked_key, slot_s=lambda: net.profile.slot_s)
        subscriptions = Subscriptions([net.ws_url])
        subscriptions.on_slots(route.slot_began)
        route.want(wanted, dial=dial)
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


async def send(route, transactions):
    """`until` returns without yielding, so the route is still usable."""
    await until(lambda: not route.problem)
    for window in route.windows()[:2]:
        route.send_to(window.first_slot, [bytes(each) for each in transactions])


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


@pytest.mark.localnet(slot_s=1.0)  # what still waits for a leader whose window is over is dropped
async def test_a_burst_beyond_the_open_streams_all_lands(net, rpc):
    transactions = await payments(rpc, 140)
    async with routing(net, Schedule(net.profile, 0).leaders[0].identity) as route:
        await until(lambda: route.interval_s == 0)
        await send(route, transactions)

        async def all_arrived():
            return (await net.stats()).counts["quic_streams"] >= 2 * len(transactions)

        await until(all_arrived)
        assert (await net.stats()).counts["quic_throttled"] > 0  # ports here honour no stake
        assert (await rpc.confirmed(transactions[0]))["err"] is None


async def test_leaders_see_the_given_key_which_without_stake_keeps_to_their_rate(net):
    key = Keypair()
    async with routing(net, key) as route:
        await until(lambda: not route.problem)
        assert set((await net.stats()).quic_connections) == {key.pubkey()}
        assert route.interval_s == 0.005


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
        assert route.problem
        with pytest.raises(Unavailable):
            route.send_to(await net.slot(), [b"a"])
    [problem] = fallbacks()
    assert cause in problem
    assert (await net.stats()).counts["quic_connections"] == 0


async def test_it_notices_when_udp_stops_and_when_it_is_back(net, rpc):
    [transaction] = await payments(rpc, 1)
    async with routing(net) as route:
        await until(lambda: not route.problem)
        await net.set_faults(udp_blocked=True)
        await until(lambda: route.handshakes["failed"] and route.problem)
        await net.clear_faults()
        await until(lambda: route.open_connections >= 3)

        async def landed():
            await send(route, [transaction])
            await net.wait_slots(2)
            return await rpc.status(transaction)

        await until(landed)


@pytest.mark.parametrize("idle", [True, False], ids=["idle", "off"])
async def test_with_nothing_to_send_it_knows_the_leaders_and_dials_none(net, idle):
    async with routing(net, wanted=not idle, dial=idle) as route:
        await until(lambda: {each.client for each in route.windows()} == {"Agave"})
        assert [bool(each.address) for each in route.windows()] == [idle] * 4
        assert route.problem == ("nothing to turn" if idle else "it is off")
        assert (await net.stats()).counts["quic_connections"] == 0
        route.want(True)
        await until(lambda: not route.problem)
        calls = (await net.stats()).calls
        assert calls["getSlotLeaders"] == calls["getClusterNodes"] == 1


@pytest.mark.localnet(slot_s=0.3, leader_delay_s=0.02, leader_spread_s=0.0)
async def test_a_send_to_one_window_lands_in_it(net, rpc):
    [transaction] = await payments(rpc, 1)
    async with routing(net) as route:
        changes = []
        route.on_change(lambda: changes.append(route.windows()))
        await until(lambda: changes and changes[-1] and changes[-1][1].connection)
        window = changes[-1][1]
        route.send_to(window.first_slot, [bytes(transaction)])
        assert (await rpc.confirmed(transaction))["slot"] // 4 == window.first_slot // 4
    leader = Schedule(net.profile, 0).leader(window.first_slot)
    assert window.leader == str(leader.identity.pubkey())
    assert 0.018 < window.one_way_s < 1


@pytest.mark.localnet(mainnet_leaders=True)
async def test_a_leader_that_closes_an_idle_connection_is_dialled_again(net):
    schedule = Schedule(net.profile, 0)
    slot = next(each for each in count(await net.slot()) if schedule.leader(each).idle_close_s < 2)
    async with Node([net.rpc_url]) as node:
        route, numbers = DirectRoute(node, [net.rpc_url], slot_s=lambda: 60), {0}
        route.on_change(lambda: numbers.update(each.connection for each in route.windows()[:1]))
        route.slot_began(slot)
        route.want(True)
        task = asyncio.create_task(route.run())
        await until(lambda: len(numbers) > 2)
        assert route.windows()[0].client == schedule.leader(slot).client.name
        task.cancel()


def test_dials_keep_within_agaves_bucket_and_back_off_from_a_dead_address():
    def dials(answer):
        peer, times = Peer(0.0), []
        for now in (tick / 10 for tick in range(620)):
            if peer.may_dial(now):
                times.append(now)
                peer.dialling()
                assert not peer.may_dial(now + 60)
                answer(peer, now)
        return times

    def close_at_once(peer, now):
        peer.connected(SimpleNamespace(round_trip_s=0.1, end=lambda: None), 1, now)
        peer.close()

    closing, dead = dials(close_at_once), dials(lambda peer, now: peer.failed("refused", now))
    assert (closing[7], len(closing)) == (0.7, 16)
    assert (dead[1], len(dead)) == (0.2, 13)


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
