"""What a provider means by a refusal.

Providers put the same condition in different statuses, codes and words, so all three are read.
"""

import re
from enum import Enum, auto

METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
NO_HISTORY = -32011
BLOCK_NOT_READY = -32014
NO_BLOCK = (-32001, -32004, -32007, -32009, BLOCK_NOT_READY)  # gone, skipped or too new

_SLOT_NOT_REACHED = -32016
_KEY_CAP_CODE = -32615
_THROTTLED_CODES = (429, -32429, -32029)
_NODE_FAULT_CODES = (-32005, -32603)  # unhealthy, internal error
_REFUSED_STATUSES = (402, 403, 405, 410, 501)  # how providers turn down a single method
_REFUSED_CODES = (-32600, METHOD_NOT_FOUND, INVALID_PARAMS, -32010, NO_HISTORY, 401, 404)

_PER_MOMENT = re.compile(r"(per |/ ?)(sec|min|s\b)|\brp[sm]\b")
_THROTTLED = re.compile(r"too many requests|rate.?limit|request limit|throttl")
_QUOTA = re.compile(
    r"quota|credits|allowance|monthly|daily|per (month|day)|max usage|capacity limit"
)
_USED_UP = re.compile(r"exceed|exhaust|spent|reached|\bused\b|out of|insufficient|no more")
_BEHIND = re.compile(r"min(imum)?.?context.?slot.*\breached")
_KEY_CAP = re.compile(r"too many (inputs|accounts|keys|addresses|signatures)|limited to a \d")


class Refusal(Enum):
    QUOTA_SPENT = auto()
    THROTTLED = auto()
    BEHIND = auto()
    NO_BLOCK = auto()
    TOO_MANY_KEYS = auto()
    CALL_REFUSED = auto()  # and would be again
    CALLER_REFUSED = auto()  # a wrong key or URL
    NODE_FAULT = auto()
    OTHER = auto()


def classify(status: int, code: int | None, words: str) -> Refusal:
    """`code` is the JSON-RPC error's, if the body holds one."""
    said = words[:4096].lower()
    throttled = status == 429 or code in _THROTTLED_CODES or _THROTTLED.search(said)
    if _QUOTA.search(said) and (throttled or _USED_UP.search(said)):
        return Refusal.THROTTLED if _PER_MOMENT.search(said) else Refusal.QUOTA_SPENT
    if throttled:
        return Refusal.THROTTLED
    if code == _SLOT_NOT_REACHED or _BEHIND.search(said):
        return Refusal.BEHIND
    if code in NO_BLOCK and ("slot" in said or "block" in said):  # gateways reuse these codes
        return Refusal.NO_BLOCK
    if status == 413 or code == _KEY_CAP_CODE or _KEY_CAP.search(said):
        return Refusal.TOO_MANY_KEYS
    if status in _REFUSED_STATUSES:
        return Refusal.CALL_REFUSED
    if status == 401 or (status == 404 and code is None):
        return Refusal.CALLER_REFUSED
    if status >= 500 or code is None or code in _NODE_FAULT_CODES:
        return Refusal.NODE_FAULT
    return Refusal.CALL_REFUSED if code in _REFUSED_CODES + _REFUSED_STATUSES else Refusal.OTHER
