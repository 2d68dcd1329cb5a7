"""The ways in which providers word each condition."""

import json

import pytest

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
from cranker.chain.rpc.refusals import result_of


def error(code, message):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}})


def raised(status, body):
    with pytest.raises(ChainError) as caught:
        result_of(status, None, body.encode())
    return caught.value


@pytest.mark.parametrize(
    ("status", "body", "kind", "words"),
    [
        (429, "", RateLimited, "too many requests"),
        (429, "<html>Slow down</html>", RateLimited, "too many requests"),
        (429, error(-32007, "15/second limit; add credits"), RateLimited, "15/second"),
        (429, error(429, "Compute units per second exceeded"), RateLimited, "per second"),
        (200, error(-32429, "Later"), RateLimited, "Later"),
        (200, error(-32029, "Later"), RateLimited, "Later"),
        (200, error(-32005, "Rate limit exceeded"), RateLimited, "Rate limit"),
        (503, "Too many requests", RateLimited, "Too many"),
        (403, error(-32000, "Quota per minute exceeded"), RateLimited, "per minute"),
        (429, error(429, "Monthly capacity limit exceeded"), QuotaSpent, "Monthly capacity"),
        (429, "max usage reached", QuotaSpent, "max usage reached"),
        (429, '{"message": "Daily limit\\u001b[2J"}', QuotaSpent, "Daily limit [2J"),
        (402, '{"error": "Out of credits"}', QuotaSpent, "Out of credits"),
        (200, error(-32003, "daily request limit reached"), QuotaSpent, "daily request"),
        (200, error(413, "Data allowance used"), QuotaSpent, "allowance"),
        (413, error(413, "You have used your data allowance"), QuotaSpent, "allowance"),
        (413, "Data allowance used", QuotaSpent, "allowance"),
        (200, error(-32603, "Minimum context slot has not been reached"), Behind, "not reached"),
        (500, error(-32000, "minContextSlot not reached"), Behind, "not reached"),
        (200, error(-32603, "Internal error"), Unavailable, "Internal"),
        (200, error(-32004, "Block not available for slot 7"), NoBlock, "slot 7"),
        (500, error(-32007, "Slot 7 was skipped"), NoBlock, "skipped"),
        (413, error(-32615, "Too large"), TooManyKeys, "Too large"),
        (200, error(-32602, "Too many inputs provided; max 75"), TooManyKeys, "max 75"),
        (200, error(-32602, "Invalid param"), RpcError, "Invalid param"),
        (200, error(-32601, "Method not found"), RpcError, "Method not found"),
        (403, "Upgrade your plan", RpcError, "HTTP 403, Upgrade your plan"),
        (410, error(410, "This call is disabled"), RpcError, "disabled"),
        (200, error(-32016, "Minimum context slot"), Behind, "not reached"),
        (200, error(-32005, "Node is behind by 42 slots"), Unavailable, "behind by 42"),
        (401, error(-32401, "Invalid key"), Unavailable, "HTTP 401, Invalid key"),
        (502, "<html>Bad gateway</html>", Unavailable, "HTTP 502"),
        (200, "<html>Sign in</html>", BadReply, "not JSON-RPC"),
        (200, "{}", BadReply, "not JSON-RPC"),
    ],
)
def test_status_and_body_decide_together(status, body, kind, words):
    found = raised(status, body)
    assert type(found) is kind
    assert words in str(found)
    assert str(found).isprintable()
    assert "<html>" not in str(found)


@pytest.mark.parametrize(
    ("status", "body", "cap"),
    [
        (413, error(-32615, "getMultipleAccounts is limited to a 5 range; see plan v2"), 5),
        (200, error(-32602, "Too many inputs provided; max 75"), 75),
        (200, error(-32602, "Too many accounts: 40, the most is 25"), 25),
        (413, "", None),
    ],
)
def test_a_cap_is_read_from_the_message(status, body, cap):
    assert raised(status, body).cap == cap
