"""One JSON-RPC request over HTTP: sent once, and read up to a limit.

The `solana` package's client (0.41) cannot stand in for it. It reads a reply of any size, sends
again unseen by any rate limit, and panics at an error without its data. solders' reply types lose
a whole reply to one unknown transaction error, and take a missing error for success.
"""

import asyncio
import os
import ssl
from base64 import b64encode
from collections.abc import Callable, Sequence
from typing import Any, Generic, Self, TypeVar

import aiohttp
import msgspec
from msgspec import Struct
from msgspec.structs import replace
from solders.rpc.requests import Body

from cranker.chain.access import Access
from cranker.chain.errors import ChainError, TooLarge, Unavailable
from cranker.chain.rpc.refusals import result_of

T = TypeVar("T")

MAX_REPLY_BYTES = 4 * 2**20

_PARSE_IN_THREAD_BYTES = 256 * 2**10


class Urgency(Struct, frozen=True):
    patience_s: float  # before a second attempt starts beside a silent first
    deadline_s: float
    repeat_s: float = 0.0  # before the second may go to the endpoint that has the first
    timed: bool = False  # the call is small, so its duration is the endpoint's latency


HOT = Urgency(patience_s=1.0, deadline_s=5.0, timed=True)
SLOW = Urgency(patience_s=3.0, deadline_s=15.0)
# A hang is often one connection's, but a second copy of a download slows the first.
BULK = Urgency(patience_s=10.0, deadline_s=120.0, repeat_s=30.0)


class Request(Struct, Generic[T], frozen=True):
    method: str
    params: list[Any]
    parse: Callable[[object], T]
    urgency: Urgency = HOT
    max_reply_bytes: int = MAX_REPLY_BYTES
    binding: bool = False  # we sign or book by its reply, so the cluster is checked after it
    raw: bool = False  # `parse` gets JSON: decoding megabytes in one call would hold the event loop

    @property
    def commitment(self) -> object:
        options = self.params[-1] if self.params else None
        return options.get("commitment") if isinstance(options, dict) else None

    def at_finalized(self) -> Self:
        *arguments, options = self.params
        return replace(self, params=[*arguments, {**options, "commitment": "finalized"}])


def request_for(
    body: Body,
    parse: Callable[[object], T],
    urgency: Urgency = HOT,
    max_reply_bytes: int = MAX_REPLY_BYTES,
    *,
    binding: bool = False,
) -> Request[T]:
    """One of solders' requests, less the null that it writes for each option that is not set."""
    call = msgspec.json.decode(body.to_json())
    params = [
        {name: value for name, value in each.items() if value is not None}
        if isinstance(each, dict)
        else each
        for each in call.get("params", ())
    ]
    return Request(call["method"], params, parse, urgency, max_reply_bytes, binding)


def open_session() -> aiohttp.ClientSession:
    """A client that never queues one request behind another, and keeps its connections."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=50, ttl_dns_cache=60),
        timeout=aiohttp.ClientTimeout(),  # callers set deadlines
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Content-Type": "application/json"},
    )


async def post(
    session: aiohttp.ClientSession,
    access: Access,
    request: Request[T],
    received: Callable[[int], None] = lambda _bytes: None,
) -> T:
    """`received` is told the size of each piece of the reply."""
    payload = {"jsonrpc": "2.0", "id": 1, "method": request.method, "params": request.params}
    try:
        async with session.post(
            access.url,
            data=msgspec.json.encode(payload),
            headers=access.headers,
            proxy=access.proxy,
            allow_redirects=False,  # one would carry the key in our headers to wherever it points
        ) as response:
            body = await _read(response, request.max_reply_bytes, received)
    except ChainError:
        raise
    except Exception as error:
        # aiohttp's errors quote the URL, so neither their text nor their traceback may travel.
        raise Unavailable(connection_problem(error)) from None

    def parse() -> T:
        retry_after = response.headers.get("Retry-After")
        return request.parse(result_of(response.status, retry_after, body, raw=request.raw))

    return parse() if len(body) < _PARSE_IN_THREAD_BYTES else await asyncio.to_thread(parse)


async def _read(
    response: aiohttp.ClientResponse, max_bytes: int, received: Callable[[int], None]
) -> bytearray:
    body = bytearray()
    if (response.content_length or 0) <= max_bytes:
        async for chunk in response.content.iter_any():
            body += chunk
            received(len(chunk))
            if len(body) > max_bytes:
                break
        else:
            return body
    response.close()
    raise TooLarge(f"the reply is larger than the limit of {max_bytes} bytes")


def connection_problem(error: Exception) -> str:
    """What went wrong, in words that hold nothing of the URL."""
    match error:
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answers HTTP {error.status}"
        case aiohttp.ClientProxyConnectionError():
            return "the proxy cannot be reached"
        case ssl.SSLCertVerificationError():
            return "the TLS certificate cannot be verified"
        case ssl.SSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientConnectorDNSError():
            return "the host name does not resolve"
        case TimeoutError():
            return "no answer in time"
        case OSError(errno=int(number)) if number > 0:
            return os.strerror(number).lower()
        case aiohttp.ClientPayloadError():
            return "the reply was cut short"
        case aiohttp.ServerDisconnectedError():
            return "the connection closed before the reply"
    return f"the connection failed ({type(error).__name__})"


def memcmp_filters(filters: Sequence[tuple[int, bytes]]) -> list[dict[str, object]]:
    return [
        {"memcmp": {"offset": offset, "bytes": b64encode(expected).decode(), "encoding": "base64"}}
        for offset, expected in filters
    ]
