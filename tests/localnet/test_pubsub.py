import asyncio
import base64

import pytest
from aiohttp import WSMsgType

from tests.localnet.client import PROCESSED, request

HEAD = {"encoding": "base64", "dataSlice": {"offset": 0, "length": 384}} | PROCESSED


async def ask(socket, method, *params):
    await socket.send_json(request(method, *params))
    while "id" not in (reply := await socket.receive_json(timeout=60)):
        pass
    return reply.get("result", reply.get("error"))


async def first_of_each(socket, how_many):
    heard = {}
    while len(heard) < how_many:
        message = await socket.receive_json(timeout=60)
        heard.setdefault(message["method"], message["params"]["result"])
    return heard


@pytest.mark.parametrize(
    "sliced", [False, pytest.param(True, marks=pytest.mark.localnet(slices_notifications=True))]
)
async def test_a_turn_reaches_every_kind_of_subscription(localnet, rpc, sliced):
    wallet, run = await asyncio.gather(localnet.new_wallet(), localnet.open_run())
    turn = await rpc.turn(wallet, run)
    async with rpc.session.ws_connect(localnet.ws_url) as socket:
        number = await ask(socket, "accountSubscribe", str(run), HEAD)
        assert await ask(socket, "accountSubscribe", str(run), HEAD) == number
        await ask(socket, "programSubscribe", str(localnet.program_id), HEAD)
        await ask(socket, "logsSubscribe", {"mentions": [str(run)]}, PROCESSED)
        await ask(socket, "signatureSubscribe", str(turn.signatures[0]), PROCESSED)
        await ask(socket, "slotSubscribe")
        await rpc.send(turn)
        heard = await first_of_each(socket, 5)

        account = heard["accountNotification"]["value"]
        assert len(base64.b64decode(account["data"][0])) == (384 if sliced else account["space"])
        assert heard["programNotification"]["value"] == {"pubkey": str(run), "account": account}
        assert heard["logsNotification"]["value"]["signature"] == str(turn.signatures[0])
        assert heard["signatureNotification"]["value"] == {"err": None}
        slots = heard["slotNotification"]
        assert slots["root"] < slots["parent"] < slots["slot"]
        assert await ask(socket, "accountUnsubscribe", number) is True
        assert (await ask(socket, "accountUnsubscribe", number))["code"] == -32602
        assert (await localnet.stats()).subscriptions == {"program": 1, "logs": 1, "slot": 1}


@pytest.mark.real_clock
async def test_a_socket_can_refuse_go_quiet_and_drop(localnet, rpc):
    port = int(localnet.rpc_url.rpartition(":")[2])
    assert localnet.ws_url == f"ws://127.0.0.1:{port + 1}"
    async with rpc.session.ws_connect(localnet.rpc_url) as socket:
        await localnet.set_faults(ws_refuse=True, ws_quiet=True)
        assert (await ask(socket, "slotSubscribe"))["code"] == -32603
        await localnet.set_faults(ws_refuse=False)
        await ask(socket, "slotSubscribe")
        quiet_until = await localnet.wait_slots(3)
        await localnet.set_faults(ws_quiet=False)
        assert (await first_of_each(socket, 1))["slotNotification"]["parent"] > quiet_until
        await localnet.set_faults(ws_drop_after_s=0)
        while (await socket.receive(timeout=60)).type is WSMsgType.TEXT:
            pass
    await localnet.wait_slots(2)
    assert (await localnet.stats()).connections == 0
