"""Puts the comparison's requests and subscriptions to a cluster.

`python -m tests.conformance.record` saves real validators' replies as the fixtures.
"""

import asyncio
import json
from collections import deque
from functools import cache
from pathlib import Path

from cranker import curta
from cranker.localnet.standin.program import PROGRAM_ID
from tests.conformance.calls import BASE64, PROCESSED, RAW_REQUESTS, calls, memcmp, sliced
from tests.conformance.fuses import play_fuses
from tests.conformance.handover import FULL_TURNS, Handover
from tests.conformance.scene import MODEL, open_scene, play_turns
from tests.support import real_cluster
from tests.support.validator_rpc import PlainRpc

FIXTURES = Path(__file__).parent / "fixtures" / "agave-4.4.0.jsonl"
HANDOVER = FIXTURES.with_name("agave-4.4.0-handover.json")
NEW_RUNS = [(0, curta.RUN_TAG), (curta.RUN_TURNS_OFFSET, bytes(8))]


class Listener:
    """One websocket for each subscription, so that every frame has a plain cause."""

    def __init__(self, rpc, ws_url, exchanges):
        self._rpc, self._ws_url, self._exchanges = rpc, ws_url, exchanges
        self._sockets, self._notifications = {}, {}

    async def ask(self, name, method, *params, beside=None):
        owner = beside or name
        if beside is None:
            self._sockets[name] = await self._rpc.http.ws_connect(self._ws_url)
            self._notifications[name] = deque()
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        await self._sockets[owner].send_json(request)
        while "id" not in (frame := await self._sockets[owner].receive_json(timeout=60)):
            self._notifications[owner].append(frame)
        self._exchanges[name] = {"method": method, "reply": frame}
        return frame.get("result")

    async def hear(self, subscription, name):
        """The next news. A node may tell of one transaction twice."""
        waiting, socket = self._notifications[subscription], self._sockets[subscription]
        told = [_value(exchange["reply"]) for exchange in self._exchanges.values()]
        frame = None
        while frame is None or _value(frame) in told:
            frame = waiting.popleft() if waiting else await socket.receive_json(timeout=60)
        self._exchanges[name] = {"method": frame["method"], "reply": frame}

    async def close(self):
        for socket in self._sockets.values():
            await socket.close()


def _value(frame):
    result = frame.get("params", {}).get("result", {})
    return result.get("value", result)


async def record(net):
    """Name to {"method", "reply"}, with "status" for HTTP. A fuse's case has an "outcome"."""
    exchanges = {}
    async with PlainRpc(net.rpc_url) as rpc:
        scene = await _record_subscriptions(net, rpc, Listener(rpc, net.ws_url, exchanges))

        async def post(content_type, body):
            headers = {"Content-Type": content_type}
            async with rpc.http.post(net.rpc_url, data=body, headers=headers) as response:
                is_json = response.content_type == "application/json"
                reply = await response.json() if is_json else await response.text()
                return {"status": response.status, "reply": reply}

        for name, (method, *params) in calls(scene, await rpc.slot()).items():
            body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
            exchanges[name] = {"method": method, **await post("application/json", body)}
        for name, request in RAW_REQUESTS.items():
            exchanges[name] = {"method": None, **await post(*request)}
        for name, outcome in (await play_fuses(net, rpc)).items():
            exchanges[name] = {"method": None, "outcome": outcome}
    return exchanges


async def _record_subscriptions(net, rpc, listener):
    new_runs = sliced(curta.RUN_HEADER_BYTES) | {"filters": [memcmp(*each) for each in NEW_RUNS]}
    await listener.ask("subscribe to new runs", "programSubscribe", str(PROGRAM_ID), new_runs)
    scene = await open_scene(net, rpc)
    await listener.hear("subscribe to new runs", "new run")

    run, first_turn = str(scene.run), str(scene.turn(0).signatures[0])
    await listener.ask("subscribe to the run", "accountSubscribe", run, BASE64)
    await listener.ask("subscribe to logs", "logsSubscribe", {"mentions": [run]}, PROCESSED)
    await listener.ask("subscribe to a turn", "signatureSubscribe", first_turn, PROCESSED)
    await play_turns(scene, rpc)
    await listener.hear("subscribe to the run", "run changed")
    await listener.hear("subscribe to logs", "logs of a win")
    await listener.hear("subscribe to logs", "logs of a failure")
    await listener.hear("subscribe to a turn", "turn landed")

    slots = "subscribe to slots"
    number = await listener.ask(slots, "slotSubscribe")
    await listener.hear(slots, "slot began")
    await listener.ask("unsubscribe", "slotUnsubscribe", number, beside=slots)
    await listener.ask("unsubscribe again", "slotUnsubscribe", number, beside=slots)
    await listener.ask("subscribe to a bad address", "programSubscribe", "nonsense", BASE64)
    await listener.ask("subscribe to two logs", "logsSubscribe", {"mentions": [run, run]})
    await listener.ask("subscribe to nothing known", "nothingSubscribe")
    await listener.close()
    return scene


def recorded_handover():
    return json.loads(HANDOVER.read_text())


@cache
def recorded():
    entries = map(json.loads, FIXTURES.read_text().splitlines())
    return {entry.pop("name"): entry for entry in entries}


async def _save(ports):
    async with real_cluster.RealCluster(ports) as net, PlainRpc(net.rpc_url) as rpc:
        async with real_cluster.RealCluster(ports, near=True) as near:
            exchanges = await record(near)
        _write(exchanges)
        near_leaders = (await net.identities())[:1]
        outcomes = await Handover(net, rpc, real_cluster.HOLDING_SLOTS, near_leaders).play()
    HANDOVER.write_text(json.dumps(outcomes, indent=1) + "\n")
    print(f"{HANDOVER}: {len(outcomes)} outcomes")


def _write(exchanges):
    lines = (json.dumps({"name": name, **exchange}) for name, exchange in exchanges.items())
    FIXTURES.write_text("\n".join(lines) + "\n")
    print(f"{FIXTURES}: {len(exchanges)} replies")


if __name__ == "__main__":
    if real_cluster.BINARY is None:
        raise SystemExit(real_cluster.NO_BINARY)
    with real_cluster.running([MODEL, FULL_TURNS]) as started:
        asyncio.run(_save(started))
