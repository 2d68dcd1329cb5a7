import asyncio
from contextlib import asynccontextmanager

from solders.pubkey import Pubkey
from structlog.testing import capture_logs

from cranker.chain.pubsub import stalls
from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.chain.rpc import slots
from cranker.chain.rpc.node import Node
from tests.support.waiting import until


@asynccontextmanager
async def watched(localnet, overdue_s):
    """A node that only the stall detector reads, and the calls made to it."""
    calls = []
    async with Node([localnet.rpc_url], observe=lambda call: calls.append(call.method)) as node:
        await node.accounts([Pubkey.default()], length=0)
        calls.clear()
        subscriptions = Subscriptions([localnet.ws_url], believes=node.believes)
        parts = subscriptions, stalls.StallDetector(node, subscriptions, overdue_s=overdue_s)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(part.run()) for part in parts]
            await until(lambda: subscriptions.live)
            yield node, calls
            for task in tasks:
                task.cancel()


async def test_an_idle_node_that_sticks_is_found_out_and_taken_back(localnet, monkeypatch):
    monkeypatch.setattr(slots, "STILL_S", 0.5)
    monkeypatch.setattr(stalls, "_GAP_S", 0.1)
    monkeypatch.setattr(stalls, "_SICK_GAP_S", 0.1)
    async with watched(localnet, overdue_s=0.3) as (node, _):
        with capture_logs() as logs:
            await localnet.set_faults(stuck=True)
            await until(lambda: "stands still" in node.endpoints[0].problem)
        assert any("stands still at slot" in line.get("problem", "") for line in logs)
        await localnet.clear_faults()
        await until(lambda: node.endpoints[0].healthy)


async def test_a_node_costs_no_call_until_a_slot_is_overdue(localnet):
    async with watched(localnet, overdue_s=stalls.OVERDUE_S) as (_, calls):
        await localnet.wait_slots(5)
        assert calls == []
