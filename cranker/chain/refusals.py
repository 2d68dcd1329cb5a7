"""The one place where a reply's status and body become a result or one of our errors.

Providers put the same condition in different statuses, codes and words, so all three are read.
"""

import re
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from cranker.chain.errors import (
    BadReply,
    Behind,
    ChainError,
    Interrupted,
    QuotaSpent,
    RateLimited,
    RpcError,
    TooManyKeys,
    Unavailable,
)
from cranker.chain.secrets import scrub
from cranker.clock import unix_time

MAX_RETRY_AFTER_S = 120.0
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
NO_HISTORY = -32011

_SLOT_NOT_REACHED = -32016
_KEY_CAP_CODE = -32615
_THROTTLED_CODES = (429, -32429, -32029)
_NODE_FAULT_CODES = (-32005, -32603)  # unhealthy, internal error
_REFUSED_STATUSES = (402, 403, 405, 410, 413, 501)  # how providers turn down a single method

_PER_MOMENT = re.compile(r"(per |/ ?)(sec|min|s\b)|\brp[sm]\b")
_THROTTLED = re.compile(r"too many requests|rate.?limit|request limit|throttl")
_QUOTA = re.compile(r"quota|credits|monthly|daily|per (month|day)|max usage|capacity limit")
_USED_UP = re.compile(r"exceed|exhaust|spent|reached|used up|out of|insufficient|no more")
_KEY_CAP = re.compile(r"too many (inputs|accounts|keys|addresses|signatures)|limited to a \d")
_NUMBER = re.compile(r"(?<![\w.-])[1-9]\d{0,2}\b")


class _Envelope(msgspec.Struct):
    result: Any = msgspec.UNSET
    error: Any = None
    message: Any = None  # where a gateway's own refusal has its words


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def result_of(status: int, retry_after: str | None, body: bytes | bytearray) -> object:
    try:
        reply = _decode_envelope(body)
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
    words, code = (str(error), error.code) if error else (words, 0)
    said = words.lower()
    told = f"HTTP {status}" + (f", {words}" if words else "")
    throttled = status == 429 or code in _THROTTLED_CODES or _THROTTLED.search(said)
    if _QUOTA.search(said) and (throttled or _USED_UP.search(said)):
        if not _PER_MOMENT.search(said):
            return QuotaSpent(f"its quota is spent: {words}", _seconds_in(retry_after))
        throttled = True
    if throttled:
        reason = "too many requests" + (f": {words}" if words else "")
        return RateLimited(reason, _seconds_in(retry_after))
    if code == _SLOT_NOT_REACHED:
        return Behind("the node has not reached the slot")
    if status == 413 or code == _KEY_CAP_CODE or _KEY_CAP.search(said):
        refusal = TooManyKeys(words if error else f"refused with {told}", code or status)
        named = _NUMBER.findall(said.partition("(code ")[0])
        refusal.cap = min(map(int, named), default=None)
        return refusal
    if status in _REFUSED_STATUSES:
        return error or RpcError(f"refused with {told}", status)
    if status == 401 or status >= 500 or not error:
        return Unavailable(told)
    return Unavailable(words) if code in _NODE_FAULT_CODES else error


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


def result_name(error: ChainError) -> str:
    """The `result` of a CallMade that ended in this error."""
    match error:
        case Interrupted():
            return "abandoned"
        case RateLimited():
            return "rate_limited"
        case Behind():
            return "behind"
        case RpcError():
            return "error"
        case BadReply():
            return "bad_reply"
    return "unavailable"
