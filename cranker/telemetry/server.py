"""The HTTP side: /metrics, /healthz and /readyz."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

Handler = Callable[[web.Request], Awaitable[web.Response]]
Causes = Callable[[], list[str]]


class MetricsError(Exception):
    """The metrics address cannot be served. The message is one line, with the cure."""


@asynccontextmanager
async def serving(
    host: str, port: int, registry: CollectorRegistry, why_unhealthy: Causes, why_unready: Causes
) -> AsyncIterator[str]:
    """Serves for the length of the block, and gives the address that was bound."""
    app = web.Application()
    app.router.add_get("/metrics", make_aiohttp_handler(registry, disable_compression=True))
    app.router.add_get("/healthz", _verdict(why_unhealthy))
    app.router.add_get("/readyz", _verdict(why_unready))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            # asyncio's own text repeats the address. A failed look-up has a negative number.
            number = error.errno or 0
            cause = os.strerror(number) if number > 0 else error.strerror or error
            raise MetricsError(
                f"CRANKER_METRICS_ADDR: cannot listen on {_join(host, port)} ({cause}); "
                "set it to a free host:port of this machine"
            ) from None
        yield _join(*runner.addresses[0][:2])
    finally:
        await runner.cleanup()


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _verdict(why_not: Causes) -> Handler:
    async def handle(_request: web.Request) -> web.Response:
        causes = why_not()
        return web.Response(status=503 if causes else 200, text="\n".join(causes or ["ok"]) + "\n")

    return handle
