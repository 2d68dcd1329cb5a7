import asyncio
import json
from contextlib import asynccontextmanager, suppress

import pytest
from solders.pubkey import Pubkey
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from cranker.chain.access import websocket_url
from cranker.chain.pubsub.subscriptions import MAX_FRAME_BYTES, Subscriptions
from tests.support.scripted_node import account_json, in_context
from tests.support.waiting import until

ADDRESS = Pubkey(bytes([1]) * 32)
IDS = {"slotSubscribe": 0, "programSubscribe": 71}


class Server:
    def __init__(self):
        self.refused = set()
        self.sockets = []

    async def handle(self, socket):
        self.sockets.append(socket)
        with suppress(ConnectionClosed):
            async for text in socket:
                request = json.loads(text)
                answer = {"result": IDS[request["method"]]}
                if request["method"] in self.refused:
                    answer = {"error": {"code": -32601, "message": "not on this plan"}}
                await socket.send(json.dumps({"id": request["id"], **answer}))

    async def notify(self, method, result, edit=str):
        frame = json.dumps({"params": {"result": result, "subscription": IDS[method]}})
        await self.sockets[-1].send(edit(frame))

    async def change(self, data, edit=str, **changes):
        value = {"pubkey": str(ADDRESS), "account": account_json(data, **changes)}
        await self.notify("programSubscribe", in_context(value, slot=5), edit)


@asynccontextmanager
async def serving():
    server = Server()
    async with serve(server.handle, "127.0.0.1", 0, close_timeout=0.1) as listener:
        server.url = f"ws://127.0.0.1:{listener.sockets[0].getsockname()[1]}/?key=s3cr3t-key"
        yield server


@pytest.fixture
async def server():
    async with serving() as server:
        yield server


class Heard:
    def __init__(self):
        self.slots, self.accounts, self.connections = [], [], []


@asynccontextmanager
async def listening(*servers, quiet_s=120, **options):
    subscriptions = Subscriptions([each.url for each in servers], quiet_s=quiet_s, **options)
    heard = Heard()
    subscriptions.on_slots(heard.slots.append)
    subscriptions.on_program(ADDRESS, [(0, b"tag")], 10, lambda *a: heard.accounts.append(a))
    subscriptions.on_connected(lambda: heard.connections.append(None))
    async with asyncio.TaskGroup() as group:
        task = group.create_task(subscriptions.run())
        yield subscriptions, heard
        task.cancel()


async def test_unreadable_frames_are_skipped(server):
    async with listening(server) as (subscriptions, heard):
        await until(lambda: heard.connections)
        assert not subscriptions.live
        for junk in ("<html>", b"\xff\xfe", "[" * 99_999, "null", '{"id": 9}', " " * 2**21):
            await server.sockets[-1].send(junk)
        await server.notify("slotSubscribe", {"slot": -1})
        await server.notify("programSubscribe", in_context({"pubkey": "?"}))
        await server.notify("slotSubscribe", {"slot": 4})
        await until(lambda: heard.slots)
        assert (heard.slots, heard.accounts, len(server.sockets)) == ([4], [], 1)
        assert subscriptions.live


@pytest.mark.parametrize("size", [10, 5000, 10 * 2**20])
@pytest.mark.parametrize("edit", [str, lambda frame: frame.replace("/", "\\/")])
async def test_data_is_cut_where_the_node_ignores_the_slice(server, size, edit):
    data = (b"\xff" * 30).ljust(size, b"x")[:size]
    async with listening(server) as (_, heard):
        await until(lambda: heard.connections)
        await server.change(data, edit, space=None)
        [(slot, address, account)] = await until(lambda: heard.accounts)
    assert (slot, address, account.data, account.space) == (5, ADDRESS, data[:10], size)


async def test_one_wrong_slot_is_passed_over_and_a_true_jump_is_followed(server):
    async with listening(server, believes=lambda slot: slot < 5) as (_, heard):
        await until(lambda: heard.connections)
        await server.change(b"x")  # at slot 5
        for slot in (3, 10**7, 4, 900, 901):
            await server.notify("slotSubscribe", {"slot": slot})
        await until(lambda: 901 in heard.slots)
    assert (heard.slots, heard.accounts, len(heard.connections)) == ([3, 4, 901], [], 2)


async def test_a_frame_over_the_limit_is_refused_by_name(server):
    async with listening(server) as (subscriptions, heard):
        await until(lambda: heard.connections)
        with suppress(ConnectionClosed):
            await server.sockets[-1].send(bytes(MAX_FRAME_BYTES + 1))
        await until(lambda: len(heard.connections) == 2)
        assert f"limit of {MAX_FRAME_BYTES}" in subscriptions.problem


async def test_a_closed_socket_is_replaced_by_the_next_url(server):
    async with serving() as other, listening(server, other) as (_, heard):
        await until(lambda: heard.connections)
        await server.sockets[-1].close()
        await until(lambda: len(heard.connections) == 2)
        await other.notify("slotSubscribe", {"slot": 8})
        assert await until(lambda: heard.slots) == [8]


async def test_a_socket_that_brings_no_slots_is_dropped(server):
    async with listening(server, quiet_s=0.2) as (subscriptions, _):
        await until(lambda: len(server.sockets) >= 2)
        assert "no slots" in subscriptions.problem
        assert not subscriptions.live


@pytest.mark.parametrize("refused", IDS)
async def test_an_accepted_subscription_is_kept_when_another_is_refused(server, refused):
    server.refused = {refused}
    async with listening(server) as (subscriptions, heard):
        await until(lambda: heard.connections)
        assert subscriptions.live_methods == IDS.keys() - {refused}
        await server.notify("slotSubscribe", {"slot": 4})
        await server.change(b"x")
        await until(lambda: heard.slots or heard.accounts)
        assert bool(heard.slots) == subscriptions.live == (refused != "slotSubscribe")


async def test_a_url_that_refuses_everything_is_left(server):
    server.refused = set(IDS)
    async with serving() as other, listening(server, other) as (subscriptions, heard):
        await until(lambda: heard.connections)
        assert (len(server.sockets), len(other.sockets)) == (1, 1)
        assert subscriptions.live_methods == IDS.keys()


async def test_the_socket_of_an_endpoint_on_another_cluster_is_not_opened(server):
    async with serving() as other, listening(server, other, admits=(1).__eq__) as (_, heard):
        await until(lambda: heard.connections)
        assert (len(server.sockets), len(other.sockets)) == (0, 1)


@pytest.mark.parametrize(
    ("rpc", "expected"),
    [
        ("http://127.0.0.1:8899", "ws://127.0.0.1:8900"),
        ("https://rpc.example/v2/key?a=b", "wss://rpc.example/v2/key?a=b"),
        ("https://rpc.example:443/", "wss://rpc.example/"),
        ("https://me:pw@[::1]:8443/", "wss://me:pw@[::1]:8444/"),
    ],
)
def test_the_websocket_url_is_derived(rpc, expected):
    assert websocket_url(rpc) == expected
