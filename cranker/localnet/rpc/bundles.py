"""A block engine with Jito's interface."""

import asyncio
import hashlib
from collections import Counter
from typing import Any

from aiohttp import web

from cranker.clock import monotonic
from cranker.localnet.accounts import Stored, rent_exempt_lamports
from cranker.localnet.books import TIP_ACCOUNTS, tip_lamports
from cranker.localnet.cluster import Cluster
from cranker.localnet.faults import RateLimit
from cranker.localnet.rpc import listening
from cranker.localnet.rpc import params as read
from cranker.localnet.rpc.node import answer, decode_body, error_reply, methods_in
from cranker.localnet.rpc.params import Refusal, invalid

MIN_TIP_LAMPORTS = 1_000
_MAX_TRANSACTIONS = 5
_PATHS = ("/api/v1/bundles", "/api/v1/getTipAccounts")
_METHODS = ("sendBundle", "getTipAccounts")


class BundleEngine:
    def __init__(self, cluster: Cluster) -> None:
        self.calls: Counter[str] = Counter()
        self._cluster = cluster
        # A tip is far too small to open an account with.
        cluster.chain.rooted.update(dict.fromkeys(TIP_ACCOUNTS, Stored(rent_exempt_lamports(0))))
        self._limit = RateLimit()
        self._listener = listening.listen()
        self.url = f"http://{listening.HOST}:{listening.port_of(self._listener)}"

    async def start(self) -> None:
        await listening.serve(self._handle, [self._listener])

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        if request.method != "POST" or request.path not in _PATHS:
            raise web.HTTPNotFound
        calls = decode_body(await listening.body_of(request))
        self.calls.update(name for name in methods_in(calls) if name in _METHODS)
        key = request.headers.get("x-jito-auth") or request.query.get("uuid")
        delay_s = self._cluster.profile.client_delay_s
        await asyncio.sleep(delay_s)
        response = self._respond(calls, key)
        await asyncio.sleep(delay_s)
        return response

    def _respond(self, calls: Any, key: str | None) -> web.Response:
        faults = self._cluster.faults
        if faults.bundles_down:
            return web.Response(status=503, text="no healthy upstream")
        if faults.bundle_key is not None and key != faults.bundle_key:
            return web.json_response(error_reply(Refusal(-32097, "Unknown key"), None), status=401)
        count = max(1, len(methods_in(calls)))
        if not self._limit.allows(count, faults.bundle_rate, monotonic()):
            self._cluster.counts["bundles_rate_limited"] += 1
            return web.json_response(error_reply(Refusal(-32097, "Rate limited"), None), status=429)
        reply = answer(calls, self._dispatch)
        refused = isinstance(reply, dict) and "error" in reply
        return web.json_response(reply, status=400 if refused else 200)

    def _dispatch(self, method: str, params: list[Any]) -> Any:
        if method == "getTipAccounts":
            return [str(address) for address in TIP_ACCOUNTS]
        if method == "sendBundle":
            return self._send(read.required(params, list), read.config_at(params, 1))
        raise Refusal(-32601, "Method not found")

    def _send(self, encoded: list[Any], config: read.Json) -> str:
        if not 1 <= len(encoded) <= _MAX_TRANSACTIONS:
            raise invalid(f"a bundle holds 1 to {_MAX_TRANSACTIONS} transactions")
        bundle = [read.sanitized(read.wire_transaction(each, config)) for each in encoded]
        signatures = [str(parsed.signature) for parsed in bundle]
        if len(set(signatures)) < len(signatures):
            raise invalid("the bundle holds a transaction twice")
        if not all(parsed.is_signed() for parsed in bundle):
            raise invalid("the bundle holds a transaction with a bad signature")
        if sum(map(tip_lamports, bundle)) < MIN_TIP_LAMPORTS:
            raise invalid(f"a bundle must tip at least {MIN_TIP_LAMPORTS} lamports")
        cluster = self._cluster
        if any(cluster.chain.find(parsed.signature, cluster.chain.head) for parsed in bundle):
            raise invalid("bundle contains an already processed transaction")
        # The id confirms receipt only: a bundle that fails here vanishes without a word.
        if cluster.simulator(cluster.chain.head).execute_all(bundle, cluster.faults):
            cluster.forward_bundle(bundle)
        else:
            cluster.counts["bundles_filtered"] += 1
        return hashlib.sha256(",".join(signatures).encode()).hexdigest()
