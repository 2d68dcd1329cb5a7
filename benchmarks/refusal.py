"""A proxy on loopback that passes every call to a node but `sendTransaction`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

_METHOD_NOT_FOUND = {"code": -32601, "message": "Method not found"}


@asynccontextmanager
async def refusing_sends(rpc_url: str) -> AsyncIterator[str]:
    """Yields the proxy's URL. It carries no websocket."""
    async with aiohttp.ClientSession() as session:

        async def relay(request: web.BaseRequest) -> web.Response:
            call = await request.json()
            if call["method"] == "sendTransaction":
                refusal = {"jsonrpc": "2.0", "id": call["id"], "error": _METHOD_NOT_FOUND}
                return web.json_response(refusal)
            async with session.post(rpc_url, json=call) as reply:
                return web.json_response(body=await reply.read(), status=reply.status)

        runner = web.ServerRunner(web.Server(relay), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()
