"""The direct route alone, before mainnet's mix of leaders."""

import asyncio
from collections import Counter

import pytest

from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.chain.rpc.node import Node
from cranker.localnet.links import Schedule
from cranker.model.constants import LEAD_SLOTS
from cranker.sending.routes.direct import DirectRoute

pytestmark = pytest.mark.localnet(profile="mainnet", slot_s=0.2, client_delay_s=0.02, seed=1)


@pytest.fixture
async def route(net):
    async with Node([net.rpc_url]) as node:
        route = DirectRoute(node, [net.rpc_url], slot_s=lambda: 0.2)
        subscriptions = Subscriptions([net.ws_url])
        subscriptions.on_slots(route.slot_began)
        tasks = [asyncio.create_task(part.run()) for part in (subscriptions, route)]
        yield route
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@pytest.mark.parametrize("unlisted", [0.0, 0.25])
async def test_each_leader_is_connected_by_the_time_that_it_is_given_turns(net, route, unlisted):
    await net.set_faults(unlisted_leaders=unlisted)
    route.want(True)
    await net.wait_slots(20)
    schedule, looks, misses = Schedule(net.profile, 1), Counter(), Counter()
    for _ in range(1_600):
        await asyncio.sleep(0.05)
        slot = await net.slot() + 1
        for window in route.windows():
            if window.address and window.first_slot - slot in (LEAD_SLOTS, LEAD_SLOTS + 1):
                closes = schedule.leader(window.first_slot).idle_close_s < 2
                looks[closes] += 1
                misses[closes] += not window.connection
    for closes in (False, True):
        assert misses[closes] < 0.01 * looks[closes]
    stats = await net.stats()
    assert stats.counts["quic_refused"] == 0
    assert stats.calls["getClusterNodes"] <= (8 if unlisted else 1)


async def test_after_an_idle_hour_a_near_leader_is_connected_within_a_slot(net, route):
    await asyncio.sleep(3_600)
    calls = (await net.stats()).calls
    assert calls["getSlotLeaders"] + calls["getClusterNodes"] <= 7
    schedule = Schedule(net.profile, 1)
    route.want(True)
    await asyncio.sleep(0.05)
    near = [w for w in route.windows()[:2] if schedule.leader(w.first_slot).distance_s < 0.01]
    assert near
    assert all(window.connection for window in near)
