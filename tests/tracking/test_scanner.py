import asyncio
from types import SimpleNamespace

import pytest
from solders.pubkey import Pubkey

from cranker.chain.errors import Unavailable
from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.chain.rpc.node import Node
from cranker.model.events import Scanned
from cranker.tracking.admission import Admission
from cranker.tracking.budget import CallBudget
from cranker.tracking.scanner import Scanner, scan_interval_s
from tests.support.waiting import until


def everything():
    return Admission(CallBudget(lambda: 10_000, 1, lambda _: None), lambda *_: True)


async def test_a_scan_for_what_was_missed_is_repeated_until_the_node_has_caught_up(localnet):
    events, failures = [], []
    await localnet.wait_slots(3)
    await localnet.set_faults(lag_slots=64)
    run = await localnet.open_run()
    subscriptions = Subscriptions([localnet.ws_url])

    def scans():
        return [event.heads for event in events if isinstance(event, Scanned)]

    async with Node([localnet.rpc_url]) as node, asyncio.TaskGroup() as group:
        scanner = Scanner(
            node,
            subscriptions,
            localnet.program_id,
            interval_s=3_600,
            finished_too=False,
            admission=everything(),
            emit=events.append,
            failed=failures.append,
        )
        tasks = [group.create_task(part.run()) for part in (scanner, subscriptions)]
        await until(lambda: len(scans()) >= 2)
        await localnet.clear_faults()
        await until(lambda: run in scans()[-1])
        for task in tasks:
            task.cancel()
    assert failures == []


async def test_a_failed_scan_is_tried_again_when_an_endpoint_comes_back(monkeypatch):
    monkeypatch.setattr("cranker.chain.retries.backoff_s", lambda *_: 3_600)
    monkeypatch.setattr("cranker.tracking.scanner._LEAST_GAP_S", 0.01)
    events, failures = [], []
    endpoint = SimpleNamespace(label="rpc.example", healthy=False)

    async def program_accounts(*_, **__):
        if not endpoint.healthy:
            raise Unavailable("on another cluster")
        return SimpleNamespace(slot=1, value={})

    scanner = Scanner(
        SimpleNamespace(endpoints=[endpoint], program_accounts=program_accounts),
        Subscriptions([]),
        Pubkey.default(),
        interval_s=3_600,
        finished_too=False,
        admission=everything(),
        emit=events.append,
        failed=failures.append,
    )
    async with asyncio.TaskGroup() as group:
        task = group.create_task(scanner.run())
        await until(lambda: failures)
        endpoint.healthy = True
        await until(lambda: events)
        task.cancel()
    assert failures == ["on another cluster"]


@pytest.mark.parametrize(
    ("set_s", "idle_s", "subscribed", "interval_s"),
    [
        (None, 0, True, 30),
        (None, 120, True, 120),
        (None, 86_400, True, 600),
        (None, 86_400, False, 5),
        (10, 86_400, True, 10),
        (3_600, 0, True, 3_600),
        (1, 0, False, 1),
    ],
)
def test_scans_grow_rare_while_idle_unless_their_interval_is_set(
    set_s, idle_s, subscribed, interval_s
):
    assert scan_interval_s(set_s, idle_s, subscribed=subscribed) == interval_s
