"""An endpoint's websocket connections."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from aiohttp import WSMsgType, web

from cranker.clock import monotonic
from cranker.localnet.blocks import Block
from cranker.localnet.cluster import Cluster
from cranker.localnet.rpc import listening
from cranker.localnet.rpc.node import Node, answer, decode_body, encode_body
from cranker.localnet.rpc.params import Refusal, invalid, required
from cranker.localnet.rpc.slips import Slips
from cranker.localnet.rpc.subscriptions import KINDS, Subscription, subscribe

_MAX_MESSAGE_BYTES = 4_096
_MAX_BACKLOG_BYTES = 64 * 1024 * 1024
_MAX_SUBSCRIPTIONS = 10_000  # on one connection


@dataclass(slots=True, eq=False)
class _Connection:
    request: web.BaseRequest
    opened_s: float
    outbox: asyncio.Queue[tuple[float, str]] = field(default_factory=asyncio.Queue)
    backlog_bytes: int = 0
    subscriptions: dict[str, tuple[int, Subscription]] = field(default_factory=dict)


class PubSub:
    def __init__(
        self, cluster: Cluster, node: Callable[[], Node], calls: Counter[str], counts: Counter[str]
    ) -> None:
        self.connections: list[_Connection] = []
        self._node = node
        self._calls = calls
        self._counts = counts
        self._delay_s = cluster.profile.client_delay_s
        self._ids = count()
        self._slips = Slips()
        cluster.on_block.append(self._notify)

    def subscriptions(self) -> Counter[str]:
        return Counter(
            subscription.kind
            for connection in self.connections
            for _, subscription in connection.subscriptions.values()
        )

    async def serve(self, request: web.BaseRequest) -> web.StreamResponse:
        socket = web.WebSocketResponse(max_msg_size=_MAX_MESSAGE_BYTES, compress=False)
        await socket.prepare(request)
        connection = _Connection(request, monotonic())
        self.connections.append(connection)
        self._counts["ws_connections"] += 1
        try:
            async with asyncio.TaskGroup() as tasks:
                writer = tasks.create_task(self._write(connection, socket))
                async for message in socket:
                    if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                        self._receive(connection, message.data)
                writer.cancel()
        finally:
            self.connections.remove(connection)
        return socket

    async def _write(self, connection: _Connection, socket: web.WebSocketResponse) -> None:
        with suppress(ConnectionError):
            while True:
                due_s, text = await connection.outbox.get()
                await asyncio.sleep(max(0.0, due_s - monotonic()))
                await socket.send_str(text)
                connection.backlog_bytes -= len(text)

    def _receive(self, connection: _Connection, body: str | bytes) -> None:
        reply = answer(
            decode_body(body), lambda method, params: self._dispatch(connection, method, params)
        )
        if reply is not None:
            self._post(connection, reply, 2 * self._delay_s)

    def _dispatch(self, connection: _Connection, method: str, params: list[Any]) -> int | bool:
        node, held = self._node(), connection.subscriptions
        kind = method.removesuffix("Subscribe").removesuffix("Unsubscribe")
        if kind == method or kind not in KINDS:
            raise Refusal(-32601, "Method not found")
        self._calls[method] += 1
        if method in node.faults.disabled_methods:
            raise Refusal(-32601, "Method not found")
        if method.endswith("Unsubscribe"):
            wanted = required(params, int)
            for key, (number, _) in held.items():
                if number == wanted:
                    del held[key]
                    return True
            raise invalid("Invalid subscription id.")
        if node.faults.ws_refuse or len(held) >= _MAX_SUBSCRIPTIONS:
            raise Refusal(-32603, "Internal Error: Subscription refused.")
        key = encode_body([kind, params])
        if key not in held:
            held[key] = next(self._ids), subscribe(node, kind, params)
        return held[key][0]

    def _notify(self, _head: Block) -> None:
        node, now_s = self._node(), monotonic()
        life_s = node.faults.ws_drop_after_s
        for connection in self.connections:
            if node.faults.down or (life_s is not None and now_s - connection.opened_s > life_s):
                listening.cut(connection.request)
                continue
            for key, (number, subscription) in list(connection.subscriptions.items()):
                news = subscription.news(node)
                if news and subscription.kind == "signature":
                    del connection.subscriptions[key]
                for result in [] if node.faults.ws_quiet else news:
                    result = self._slips.applied(node.faults, key, result)
                    notification = {
                        "jsonrpc": "2.0",
                        "method": f"{subscription.kind}Notification",
                        "params": {"result": result, "subscription": number},
                    }
                    self._post(connection, notification, self._delay_s)

    def _post(self, connection: _Connection, message: Any, delay_s: float) -> None:
        if connection.backlog_bytes > _MAX_BACKLOG_BYTES:
            listening.cut(connection.request)
            return
        text = encode_body(message)
        connection.backlog_bytes += len(text)
        self._counts["ws_bytes"] += len(text)
        connection.outbox.put_nowait((monotonic() + delay_s, text))
