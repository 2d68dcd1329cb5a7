"""A JSON-RPC server on loopback that misbehaves in whatever way a test scripts."""

import asyncio
import inspect
from base64 import b64encode

from aiohttp import web
from solders.hash import Hash
from solders.pubkey import Pubkey
from solders.signature import Signature

GENESIS = Hash(bytes([7]) * 32)
URL_SECRETS = ("alice77", "hunter2pass", "path0token", "query0token")


def account_json(data=b"abc", **changes):
    entry = {"lamports": 5, "owner": str(Pubkey.default()), "executable": False}
    return entry | {"data": [b64encode(data).decode(), "base64"], "space": len(data)} | changes


def in_context(value, slot=100):
    return {"context": {"slot": slot}, "value": value}


def error_reply(code, message="no", status=200):
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
    return web.json_response(body, status=status)


async def hang(_params=None):
    await asyncio.Event().wait()


class ScriptedNode:
    """`script[method]`, or `script["*"]`, maps params to a result or to a whole response."""

    def __init__(self, genesis=GENESIS, slot=100):
        self.genesis, self.slot = genesis, slot
        self.script = {}
        self.calls = []
        self.last_request = None

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.label = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = "http://{}:{}@{label}/{}?api-key={}".format(*URL_SECRETS, label=self.label)
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def count(self, method):
        return sum(name == method for name, _ in self.calls)

    def once(self, method, reply):
        def first(params):
            del self.script[method]
            return reply(params)

        self.script[method] = first

    def _usual(self, method, params):
        match method:
            case "getGenesisHash":
                return str(self.genesis)
            case "getMultipleAccounts":
                return in_context([account_json() for _ in params[0]], self.slot)
            case "getProgramAccounts":
                return in_context([], self.slot)
            case "getEpochInfo":
                return {"absoluteSlot": self.slot, "blockHeight": self.slot - 10}
            case "sendTransaction":
                return str(Signature.default())
        return self.slot

    async def _handle(self, request):
        call = await request.json()
        method, params = call["method"], call["params"]
        self.calls.append((method, params))
        self.last_request = request
        scripted = self.script.get(method) or self.script.get("*")
        reply = scripted(params) if scripted else self._usual(method, params)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, web.StreamResponse):
            return reply
        return web.json_response({"jsonrpc": "2.0", "id": call["id"], "result": reply})
