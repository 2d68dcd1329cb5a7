"""The one place where a reply's status and body become a result or one of our errors."""

import re
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from cranker.chain.errors import (
    BadReply,
    Behind,
    ChainError,
    NoBlock,
    QuotaSpent,
    RateLimited,
    RpcError,
    TooManyKeys,
    Unavailable,
)
from cranker.chain.keys.secrets import scrub
from cranker.clock import unix_time
from cranker.rpc.refusals import Refusal, classify

MAX_RETRY_AFTER_S = 120.0

_NUMBER = re.compile(r"(?<![\w.-])[1-9]\d{0,2}\b")


class _Envelope(msgspec.Struct):
    result: Any = msgspec.UNSET
    error: Any = None
    message: Any = None  # where a gateway's own refusal has its words


class _RawEnvelope(_Envelope):
    result: msgspec.Raw = msgspec.UNSET  # type: ignore[assignment]


_decode = msgspec.json.Decoder(_Envelope).decode
_decode_raw = msgspec.json.Decoder(_RawEnvelope).decode


def result_of(
    status: int, retry_after: str | None, body: bytes | bytearray, *, raw: bool = False
) -> object:
    """A `raw` result is left as JSON."""
    try:
        reply = _decode_raw(body) if raw else _decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        is_page = body.lstrip()[:1] in (b"<", b"{", b"[")
        reply = _Envelope(message=None if is_page else body[:4096].decode(errors="replace"))
    if reply.error is not None:
        raise _classified(status, retry_after, rpc_error(reply.error))
    if status != 200:
        words = _as_text(reply.message) if isinstance(reply.message, str) else ""
        raise _classified(status, retry_after, None, words)
    if reply.result is msgspec.UNSET:
        raise BadReply("the reply is not JSON-RPC")
    return reply.result


def _classified(
    status: int, retry_after: str | None, error: RpcError | None, words: str = ""
) -> ChainError:
    words = str(error) if error else words
    told = f"HTTP {status}" + (f", {words}" if words else "")
    match classify(status, error.code if error else None, words):
        case Refusal.QUOTA_SPENT:
            return QuotaSpent(f"its quota is spent: {words}", _seconds_in(retry_after))
        case Refusal.THROTTLED:
            reason = "too many requests" + (f": {words}" if words else "")
            return RateLimited(reason, _seconds_in(retry_after))
        case Refusal.BEHIND:
            return Behind("the node has not reached the slot")
        case Refusal.NO_BLOCK if error:
            return NoBlock(words, error.code)
        case Refusal.TOO_MANY_KEYS:
            code = (error and error.code) or status
            refusal = TooManyKeys(words if error else f"refused with {told}", code)
            named = _NUMBER.findall(words.partition("(code ")[0])
            refusal.cap = min(map(int, named), default=None)
            return refusal
        case Refusal.CALLER_REFUSED | Refusal.NODE_FAULT:
            return Unavailable(words if status == 200 else told)
    return error or RpcError(f"refused with {told}", status)


def rpc_error(error: object) -> RpcError:
    """Gateways send errors of every shape, and each must still be told as well as it can be."""
    entry = error if isinstance(error, dict) else {"message": error}
    code, message = entry.get("code"), entry.get("message")
    code = code if type(code) is int and abs(code) < 2**63 else 0
    words = _as_text(message) if isinstance(message, str) else "no message"
    return RpcError(f"{words} (code {code})", code, entry.get("data"))


def _as_text(message: str) -> str:
    # Providers quote the caller's key in their messages. Cutting first could leave half of it.
    words = scrub(message[:4096])[:200].strip()
    return words if words.isprintable() else "".join(c if c.isprintable() else " " for c in words)


def _seconds_in(retry_after: str | None) -> float:
    """Retry-After holds seconds or a date. Zero if it is missing or unreadable."""
    try:
        seconds = float(retry_after or 0)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(retry_after or "").timestamp() - unix_time()
        except (ValueError, OverflowError):
            return 0.0
    return min(seconds, MAX_RETRY_AFTER_S) if seconds > 0 else 0.0
