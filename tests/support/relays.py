"""Servers on loopback that stand between a client and a node."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web


class Proxy:
    """An HTTP proxy that takes every request to `target`, whatever host it names."""

    def __init__(self, target):
        self.requests = []  # the head of the first on each connection
        self._port = urlsplit(target).port
        self._writers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.close()

    async def _serve(self, reader, writer):
        with suppress(OSError, EOFError):
            head = await reader.readuntil(b"\r\n\r\n")
            self.requests.append(head.decode())
            theirs, onward = await asyncio.open_connection("127.0.0.1", self._port)
            self._writers += [writer, onward]
            if head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                onward.write(head)
            await asyncio.gather(_pour(reader, onward), _pour(theirs, writer))


async def _pour(reader, writer):
    while chunk := await reader.read(2**16):
        writer.write(chunk)
    writer.close()


class Gateway:
    """One URL for whichever node `target` names. A change of node drops no connection."""

    def __init__(self, target):
        self.target = target

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(headers={"Content-Type": "application/json"})
        self._runner = web.ServerRunner(web.Server(self._relay), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    async def _relay(self, request):
        async with self._session.post(self.target, data=await request.read()) as reply:
            return web.Response(status=reply.status, body=await reply.read())
