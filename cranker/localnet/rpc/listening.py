"""Loopback sockets, and the HTTP servers on them."""

import socket
from collections.abc import Awaitable, Callable, Iterable

from aiohttp import web

HOST = "127.0.0.1"
MAX_BODY_BYTES = 50 * 1024
_TRIES = 50

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def listen(port: int = 0) -> socket.socket:
    return socket.create_server((HOST, port), backlog=512)


def listen_on_pair(port: int) -> tuple[socket.socket, socket.socket]:
    """Two neighbouring ports; any free ones if `port` is 0."""
    tries_left = 1 if port else _TRIES
    while True:
        first = listen(port)
        try:
            return first, listen(port_of(first) + 1)
        except (OSError, OverflowError):
            first.close()
            tries_left -= 1
            if not tries_left:
                raise


def port_of(listener: socket.socket) -> int:
    return int(listener.getsockname()[1])


async def serve(handler: Handler, listeners: Iterable[socket.socket]) -> None:
    """The servers last as long as the process."""
    runner = web.ServerRunner(web.Server(handler, access_log=None, handler_cancellation=True))
    await runner.setup()
    for listener in listeners:
        await web.SockSite(runner, listener).start()


async def body_of(request: web.BaseRequest) -> bytes:
    body = b""
    while chunk := await request.content.read(MAX_BODY_BYTES):
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, len(body))
    return body


def cut(request: web.BaseRequest) -> web.Response:
    """Drop the connection; the response that this returns goes nowhere."""
    if request.transport:
        request.transport.abort()
    return web.Response()
