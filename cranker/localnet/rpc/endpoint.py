"""One RPC provider: its HTTP server, its delay, its resends and its faults."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from aiohttp import web
from solders.signature import Signature

from cranker.clock import monotonic
from cranker.localnet.blocks import Block
from cranker.localnet.cluster import Cluster
from cranker.localnet.faults import EndpointFaults, RateLimit
from cranker.localnet.rpc import leaders, listening, plans, reads, sends
from cranker.localnet.rpc.node import (
    Node,
    answer,
    decode_body,
    encode_body,
    methods_in,
)
from cranker.localnet.rpc.params import Refusal
from cranker.localnet.rpc.pubsub import PubSub
from cranker.localnet.rpc.slips import Slips, kind_of, spoilt_block
from cranker.localnet.transactions import Parsed

_METHODS = reads.METHODS | sends.METHODS | leaders.METHODS
_RESEND_INTERVAL_S = 2.0
_MAX_RESENDING = 10_000
_HANG_S = 300
_HTML = "<html><head><title>Just a moment...</title></head><body>Checking…</body></html>"


@dataclass(slots=True)
class _Resending:
    parsed: Parsed
    due_s: float
    retries_left: float
    last_height: int


class Endpoint:
    def __init__(self, cluster: Cluster, index: int, port: int, airdrop: Callable[..., Parsed]):
        self.faults = EndpointFaults()
        self.calls: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.pubsub = PubSub(cluster, self._current_node, self.calls, self.counts)
        self._cluster = cluster
        self._airdrop = airdrop
        self._random = cluster.random(f"endpoint {index}")
        self._requests, self._sends = RateLimit(), RateLimit()
        self._resending: dict[Signature, _Resending] = {}
        self._slips = Slips()
        self._stuck_at: Block | None = None
        self._listeners = listening.listen_on_pair(port)
        self.rpc_url = f"http://{listening.HOST}:{listening.port_of(self._listeners[0])}"
        self.ws_url = f"ws://{listening.HOST}:{listening.port_of(self._listeners[1])}"
        cluster.on_block.append(self._resend)

    async def start(self) -> None:
        await listening.serve(self._handle, self._listeners)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if self.faults.down:
            return listening.cut(request)
        if plans.lacks_key(self.faults, request.headers):
            return web.Response(status=401, text="Missing API key")
        if request.headers.get("Upgrade", "").lower() == "websocket":
            return await self.pubsub.serve(request)
        if request.method == "GET" and request.path == "/health":
            return web.Response(text="ok")
        if request.method != "POST":
            raise web.HTTPMethodNotAllowed(request.method, ["POST", "OPTIONS"])
        if request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType
        calls = decode_body(await listening.body_of(request))
        methods = methods_in(calls)
        self.calls.update(name if name in _METHODS else "unknown" for name in methods)
        delay_s = self._cluster.profile.client_delay_s
        await asyncio.sleep(delay_s)
        response = plans.outside_plan(self.faults, calls)
        if response is None:
            response = await self._turn_away(methods)
        if response is None:
            response = self._answer(calls)
        await asyncio.sleep(delay_s)
        if "sendTransaction" in methods and self._happens("lose_send_replies"):
            return listening.cut(request)
        if self._happens("truncated") and response.text:
            return await self._truncate(request, response.text.encode())
        return response

    async def _turn_away(self, methods: list[str]) -> web.Response | None:
        """What the provider's front door does before any node sees the request."""
        faults, now_s = self.faults, monotonic()
        allowed = self._requests.allows(len(methods), faults.request_rate, now_s)
        sent = methods.count("sendTransaction")
        if not (allowed and self._sends.allows(sent, faults.send_rate, now_s)):
            self.counts["rate_limited"] += 1
            return plans.too_many_requests(faults)
        if self._happens("hangs"):
            await asyncio.sleep(_HANG_S)
            return web.Response(status=504)
        if self._happens("server_errors"):
            return web.Response(status=self._random.choice((500, 502, 503)), text="upstream error")
        if self._happens("html"):
            return web.Response(text=_HTML, content_type="text/html")
        return None

    def _answer(self, calls: Any) -> web.Response:
        lags = self.faults.lag_slots and self._random.random() < self.faults.lag_share
        node = self._node(self.faults.lag_slots if lags else 0)
        self._stuck_at = (self._stuck_at or node.head) if self.faults.stuck else None
        if self._stuck_at:
            node = replace(node, head=self._stuck_at)
        reply = answer(calls, lambda method, params: self._dispatch(node, method, params))
        text = "" if reply is None else encode_body(reply) + "\n"
        self.counts["http_bytes"] += len(text)
        return web.Response(text=text, content_type="application/json")

    def _dispatch(self, node: Node, method: str, params: list[Any]) -> Any:
        if method not in _METHODS or method in self.faults.disabled_methods:
            raise Refusal(-32601, "Method not found")
        if self._happens("unknown_codes"):
            raise Refusal(self._random.choice((-32000, -32099, -31337, 7)), "Something went wrong")
        if self._happens("errors_without_data"):
            if method == "sendTransaction":
                raise Refusal(-32002, "Transaction simulation failed")
            raise self._random.choice(
                (
                    Refusal(-32005, "Node is unhealthy"),
                    Refusal(-32016, "Minimum context slot has not been reached"),
                )
            )
        result = _METHODS[method](node, params)
        if method == "getBlock":
            result = spoilt_block(self.faults, result)
        return self._slips.applied(self.faults, kind_of(method, params), result)

    async def _truncate(self, request: web.BaseRequest, body: bytes) -> web.StreamResponse:
        """Half the time the length is honest, and half the time the connection ends early."""
        part = body[: len(body) // 2]
        if self._random.random() < 0.5:
            return web.Response(body=part, content_type="application/json")
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        response.content_length = len(body)
        await response.prepare(request)
        await response.write(part)
        listening.cut(request)
        return response

    def _current_node(self) -> Node:
        return self._node(0)

    def _node(self, lag_slots: int) -> Node:
        head = self._cluster.chain.head.ancestor(lag_slots)
        renames = self._random.random() < self.faults.unknown_error_names
        return Node(self._cluster, self.faults, head, renames, self._relay, self._airdrop)

    def _happens(self, fault: str) -> bool:
        share: float = getattr(self.faults, fault)
        if share and self._random.random() < share:
            self.counts[fault] += 1
            return True
        return False

    def _relay(self, parsed: Parsed, max_retries: int | None) -> None:
        if parsed.signature in self._resending or not parsed.is_signed():
            return
        self._forward(parsed)
        if max_retries != 0 and len(self._resending) < _MAX_RESENDING:
            cluster = self._cluster
            self._resending[parsed.signature] = _Resending(
                parsed,
                monotonic() + _RESEND_INTERVAL_S,
                max_retries or float("inf"),
                cluster.chain.head.height + cluster.profile.blockhash_life_blocks,
            )

    def _forward(self, parsed: Parsed) -> None:
        # Another cluster's leaders never hear of this one's blockhashes.
        if not self.faults.other_genesis and not self._happens("drop_sends"):
            if most_s := self.faults.send_delay_s:
                delay_s = self._random.uniform(most_s / 3, most_s)
                asyncio.get_running_loop().call_later(delay_s, self._cluster.forward, parsed)
            else:
                self._cluster.forward(parsed)

    def _resend(self, head: Block) -> None:
        now_s = monotonic()
        for signature, entry in list(self._resending.items()):
            landed = self._cluster.chain.find(signature, head.ancestor(1))
            if landed or head.height > entry.last_height or entry.retries_left <= 0:
                del self._resending[signature]
            elif now_s >= entry.due_s:
                entry.due_s = now_s + _RESEND_INTERVAL_S
                entry.retries_left -= 1
                self._forward(entry.parsed)
