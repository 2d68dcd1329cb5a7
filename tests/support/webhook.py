"""A web server on loopback that keeps what it is sent."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web


class Webhook:
    def __init__(self):
        self.address = ""
        self.status = 200
        self.requests = []  # the path and the body of each that was answered with 200
        self.refused = 0

    def bodies(self, path):
        return [json.loads(body) for each, body in self.requests if each == path]

    async def handle(self, request):
        if "hang" in request.path:
            await asyncio.Event().wait()
        if self.status == 200:
            self.requests.append((request.path, await request.text()))
        else:
            self.refused += 1
        return web.Response(status=self.status)


@asynccontextmanager
async def webhook():
    hook = Webhook()
    runner = web.ServerRunner(web.Server(hook.handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    hook.address = f"127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield hook
    finally:
        await runner.cleanup()
