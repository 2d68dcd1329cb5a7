"""One JSON-RPC request over HTTP: sent once, read up to a limit, and sorted into our errors."""

import asyncio
import json
import os
import ssl
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Generic, TypeVar

import aiohttp

from cranker.chain.errors import (
    BadReply,
    Behind,
    ChainError,
    RateLimited,
    RpcError,
    TooLarge,
    Unavailable,
)
from cranker.chain.secrets import scrub

T = TypeVar("T")

MAX_REPLY_BYTES = 4 * 2**20
MAX_RETRY_AFTER_S = 120.0
INVALID_PARAMS = -32602

_PARSE_IN_THREAD_BYTES = 256 * 2**10
_SLOT_NOT_REACHED = -32016
_THROTTLED_CODES = (429, -32429)
_NODE_FAULT_CODES = (-32005, -32603)  # unhealthy, internal error
_REFUSED_STATUSES = (402, 403, 405, 410, 413, 501)  # how providers turn down a single method


@dataclass(frozen=True)
class Request(Generic[T]):
    method: str
    params: list[Any]
    parse: Callable[[object], T]
    max_reply_bytes: int = MAX_REPLY_BYTES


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
    url: str,
    request: Request[T],
    headers: Mapping[str, str] | None = None,
) -> T:
    payload = {"jsonrpc": "2.0", "id": 1, "method": request.method, "params": request.params}
    try:
        # A redirect would carry the key in our headers to wherever it points.
        async with session.post(
            url, data=json.dumps(payload).encode(), headers=headers, allow_redirects=False
        ) as response:
            body = await _read(response, request.max_reply_bytes)
    except ChainError:
        raise
    except Exception as error:
        # aiohttp's errors quote the URL, so neither their text nor their traceback may travel.
        raise Unavailable(connection_problem(error)) from None

    def parse() -> T:
        return request.parse(result_of(response.status, response.headers.get("Retry-After"), body))

    return parse() if len(body) < _PARSE_IN_THREAD_BYTES else await asyncio.to_thread(parse)


async def _read(response: aiohttp.ClientResponse, max_bytes: int) -> bytearray:
    body = bytearray()
    if (response.content_length or 0) <= max_bytes:
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > max_bytes:
                break
        else:
            return body
    response.close()
    raise TooLarge(f"the reply is larger than the limit of {max_bytes} bytes")


def connection_problem(error: Exception) -> str:
    """What went wrong, in words that hold nothing of the URL."""
    match error:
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


def decode_json(text: str | bytes | bytearray) -> object:
    """None if it is not JSON, or is nested or numbered beyond reason."""
    try:
        if len(text) < _PARSE_IN_THREAD_BYTES:
            return json.loads(text)
        # The C decoder would hold the GIL throughout; a Python hook lets the event loop in.
        return json.loads(text, object_hook=lambda entry: entry)
    except (ValueError, RecursionError):
        return None


def result_of(status: int, retry_after: str | None, body: bytes | bytearray) -> object:
    reply = decode_json(body)
    error = None
    if isinstance(reply, dict) and reply.get("error") is not None:
        error = rpc_error(reply["error"])

    if status == 429 or (error and error.code in _THROTTLED_CODES):
        raise RateLimited("too many requests", _seconds_in(retry_after))
    if error and error.code == _SLOT_NOT_REACHED:
        raise Behind("the node has not reached the slot")
    if status in _REFUSED_STATUSES:
        raise error or RpcError(f"refused with HTTP {status}", status)
    if status == 401 or status >= 500 or (status != 200 and not error):
        raise Unavailable(f"HTTP {status}" + (f", {error}" if error else ""))
    if error:
        raise Unavailable(str(error)) if error.code in _NODE_FAULT_CODES else error
    if not isinstance(reply, dict) or "result" not in reply:
        raise BadReply("the reply is not JSON-RPC")
    return reply["result"]


def rpc_error(error: object) -> RpcError:
    entry = error if isinstance(error, dict) else {"message": error}
    code, message = entry.get("code"), entry.get("message")
    code = code if type(code) is int and abs(code) < 2**63 else 0
    # Providers quote the caller's key in their messages. Cutting first could leave half of it.
    words = scrub(message[:4096])[:200] if isinstance(message, str) else "no message"
    words = "".join(char if char.isprintable() else " " for char in words)
    return RpcError(f"{words} (code {code})", code, entry.get("data"))


def _seconds_in(retry_after: str | None) -> float:
    """Retry-After holds seconds or a date. Zero if it is missing or unreadable."""
    try:
        seconds = float(retry_after or 0)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(retry_after or "").timestamp() - time.time()
        except (ValueError, OverflowError):
            return 0.0
    return min(seconds, MAX_RETRY_AFTER_S) if seconds > 0 else 0.0


def result_name(error: ChainError) -> str:
    """The `result` of a CallMade that ended in this error."""
    match error:
        case RateLimited():
            return "rate_limited"
        case Behind():
            return "behind"
        case RpcError():
            return "error"
        case BadReply():
            return "bad_reply"
    return "unavailable"
