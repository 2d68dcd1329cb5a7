"""Puts the comparison's requests and subscriptions to a cluster.

`python -m tests.conformance.record` saves a real validator's replies as the fixtures.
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
from tests.conformance.scene import open_scene, play_turns
from tests.support.validator_process import Validator
from tests.support.validator_rpc import PlainRpc

FIXTURES = Path(__file__).parent / "fixtures" / "agave-4.1.2.jsonl"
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
        waiting = self._notifications[subscription]
        socket = self._sockets[subscription]
        frame = waiting.popleft() if waiting else await socket.receive_json(timeout=60)
        self._exchanges[name] = {"method": frame["method"], "reply": frame}

    async def close(self):
        for socket in self._sockets.values():
            await socket.close()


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

        for name, (method, *params) in calls(scene).items():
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


@cache
def recorded():
    entries = map(json.loads, FIXTURES.read_text().splitlines())
    return {entry.pop("name"): entry for entry in entries}


async def _save():
    async with Validator() as net:
        exchanges = await record(net)
    lines = (json.dumps({"name": name, **exchange}) for name, exchange in exchanges.items())
    FIXTURES.write_text("\n".join(lines) + "\n")
    print(f"{FIXTURES}: {len(exchanges)} replies")


if __name__ == "__main__":
    asyncio.run(_save())
