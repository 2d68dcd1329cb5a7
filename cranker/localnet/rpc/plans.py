"""What a provider's plan refuses before any node sees a request, in the ways providers put it."""

from collections.abc import Mapping
from typing import Any

from aiohttp import web

from cranker.localnet.faults import EndpointFaults
from cranker.localnet.rpc.node import error_reply
from cranker.localnet.rpc.params import Refusal

_LISTING_METHODS = ("getMultipleAccounts", "getSignatureStatuses")


def lacks_key(faults: EndpointFaults, headers: Mapping[str, str]) -> bool:
    name, _, key = (faults.key_header or "").partition(": ")
    return bool(name) and headers.get(name) != key


def too_many_requests(faults: EndpointFaults, message: str = "Too many requests") -> web.Response:
    response = _refusal(429, 429, message)
    if faults.retry_after_s is not None:
        response.headers["Retry-After"] = str(faults.retry_after_s)
    return response


def outside_plan(faults: EndpointFaults, call: Any) -> web.Response | None:
    if faults.quota_spent:
        return too_many_requests(faults, "Your monthly quota is spent; it renews on the 1st")
    if faults.data_cap_status:
        return _refusal(faults.data_cap_status, 413, "Data allowance used")
    match call:
        case {"method": str(method)} if method in faults.throttled_methods:
            return too_many_requests(faults)
        case {"method": method, "params": [list(keys), *_]} if method in _LISTING_METHODS:
            if faults.key_cap is not None and len(keys) > faults.key_cap:
                return _refusal(413, -32615, f"{method} is limited to a {faults.key_cap} range")
    return None


def _refusal(status: int, code: int, message: str) -> web.Response:
    return web.json_response(error_reply(Refusal(code, message), None), status=status)
