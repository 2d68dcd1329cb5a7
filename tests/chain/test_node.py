import asyncio
import traceback
from contextlib import suppress

import pytest
from aiohttp import web
from msgspec.structs import replace
from solders.hash import Hash
from solders.pubkey import Pubkey
from structlog.testing import capture_logs

from cranker.chain.access import Access
from cranker.chain.errors import (
    BadReply,
    Behind,
    ChainError,
    RateLimited,
    RpcError,
    Unavailable,
    WrongCluster,
)
from cranker.chain.rpc.node import Node
from cranker.chain.rpc.transport import BULK, MAX_REPLY_BYTES
from tests.support.scripted_node import (
    GENESIS,
    URL_SECRETS,
    ScriptedNode,
    account_json,
    error_reply,
    hang,
    in_context,
)
from tests.support.waiting import until

ADDRESS = Pubkey(bytes([1]) * 32)
OTHER_GENESIS = Hash(bytes([8]) * 32)
READ, SCAN, SEND = "getMultipleAccounts", "getProgramAccounts", "sendTransaction"


@pytest.fixture
async def first():
    async with ScriptedNode(slot=100) as server:
        yield server


@pytest.fixture
async def second():
    async with ScriptedNode(slot=101) as server:
        yield server


@pytest.fixture
async def alone(first):
    async with Node([first.url]) as node:
        yield node


@pytest.fixture
async def pair(first, second):
    async with Node([first.url, second.url]) as node:
        await node.genesis_hash()
        await until(lambda: all(view.slot for view in node.endpoints))
        yield node


async def slot_read(node, **options):
    return (await node.accounts([ADDRESS], length=8, **options)).slot


async def cut_short(server):
    response = web.StreamResponse(headers={"Content-Length": "500"})
    await response.prepare(server.last_request)
    await response.write(b'{"jsonrpc": "2.0", "res')
    server.last_request.transport.close()
    return response


async def endless(server):
    response = web.StreamResponse()
    await response.prepare(server.last_request)
    with suppress(ConnectionError):
        for _ in range(100 * MAX_REPLY_BYTES // 2**20):
            await response.write(b" " * 2**20)
    return response


def too_many(seconds):
    return web.Response(status=429, headers={"Retry-After": str(seconds)})


FAULTS = {
    "5xx": (lambda _: web.Response(status=502, text="<html>Bad gateway</html>"), Unavailable),
    "401": (lambda _: error_reply(-32401, f"bad key {URL_SECRETS[3]}", 401), Unavailable),
    "redirect": (lambda s: web.Response(status=307, headers={"Location": s.url}), Unavailable),
    "html": (lambda _: web.Response(text="<html>Sign in</html>"), BadReply),
    "empty": (lambda _: web.Response(), BadReply),
    "cut short": (cut_short, Unavailable),
    "endless": (endless, BadReply),
    "deep": (lambda _: web.Response(text="[" * 200_000), BadReply),
    "long number": (lambda _: web.Response(text='{"result":' + "9" * 9000 + "}"), BadReply),
    "too few accounts": (lambda _: in_context([]), BadReply),
    "unknown code": (lambda s: error_reply(-32099, f"see {s.url}\x1b[2J"), RpcError),
    "error as text": (lambda _: web.json_response({"error": "nope"}), RpcError),
    "unhealthy without data": (lambda _: error_reply(-32005), Unavailable),
    "behind without data": (lambda _: error_reply(-32016), Behind),
    "429": (lambda _: too_many(60), RateLimited),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_is_one_of_our_errors_and_holds_no_secret(alone, first, fault):
    reply, expected = FAULTS[fault]
    first.script[READ] = lambda _: reply(first)
    with pytest.raises(ChainError) as caught:
        await slot_read(alone)
    assert type(caught.value) is expected
    assert first.label in str(caught.value)
    assert str(caught.value).isprintable()
    printed = "".join(traceback.format_exception(caught.value))
    assert not [secret for secret in URL_SECRETS if secret in printed]


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_fails_over_within_the_call(pair, first, fault):
    first.script[READ] = lambda _: FAULTS[fault][0](first)
    assert await slot_read(pair) == 101


async def test_a_hanging_endpoint_is_passed_over_and_later_returns(pair, first):
    first.script["*"] = hang
    assert await slot_read(pair) == 101
    assert [view.healthy for view in pair.endpoints] == [False, True]
    asked = first.count(READ)
    assert await slot_read(pair) == 101
    assert first.count(READ) == asked

    first.script.clear()

    async def back():
        await slot_read(pair)
        return pair.endpoints[0].healthy

    await until(back)


async def test_one_hung_request_to_a_lone_endpoint_is_asked_again(alone, first):
    first.once(READ, hang)
    assert await slot_read(alone) == 100


async def test_a_call_that_hangs_while_others_are_answered_leaves_the_endpoint_healthy(pair, first):
    first.script[READ] = hang
    read = asyncio.create_task(slot_read(pair))
    await until(lambda: first.count(READ))
    await pair.confirmed_slot()
    assert await read == 101
    assert all(view.healthy for view in pair.endpoints)


async def test_a_crowd_of_reads_keeps_to_the_rate_and_asks_nothing_twice(first):
    async with Node([first.url], request_rate=20) as node:
        await slot_read(node)
        started_at = asyncio.get_running_loop().time()
        assert await asyncio.gather(*(slot_read(node) for _ in range(45))) == [100] * 45
        assert asyncio.get_running_loop().time() - started_at >= 2
    assert first.count(READ) == 46


async def test_new_endpoints_are_taken_only_if_one_answers_and_none_is_astray(alone, first, second):
    await slot_read(alone)
    both = [Access(first.url), Access(second.url)]
    second.genesis = OTHER_GENESIS
    with pytest.raises(WrongCluster, match=second.label):
        await alone.switch(both, None, None)
    second.script["*"] = lambda _: web.Response(status=503)
    with pytest.raises(Unavailable, match=f"^{second.label}: HTTP 503$"):
        await alone.switch(both[1:], None, None)
    assert len(alone.endpoints) == 1

    first.once("getGenesisHash", lambda _: too_many(0.1))
    await alone.switch(both, None, None)
    assert [view.healthy for view in alone.endpoints] == [True, False]


async def test_a_lone_failing_endpoint_is_tried_modestly_and_recovers(alone, first):
    await slot_read(alone)
    first.script["*"] = lambda _: web.Response(status=503)
    with pytest.raises(Unavailable):
        await slot_read(alone)
    assert not alone.endpoints[0].healthy
    assert alone.endpoints[0].problem == "HTTP 503"

    asked = first.count(READ)
    crowd = [asyncio.create_task(slot_read(alone)) for _ in range(30)]
    await until(lambda: first.count(READ) > asked)
    assert first.count(READ) < asked + 10
    first.script.clear()
    assert 100 in await asyncio.gather(*crowd, return_exceptions=True)
    assert alone.endpoints[0].healthy


async def test_an_endpoint_that_is_down_is_named_with_the_cause():
    async with ScriptedNode() as gone:
        pass
    async with Node([gone.url]) as node:
        with pytest.raises(Unavailable, match=f"{gone.label}: connection refused"):
            await node.genesis_hash()


@pytest.mark.parametrize(
    "refusal",
    [lambda _: error_reply(-32601), lambda _: web.Response(status=403, text="Upgrade your plan")],
)
async def test_a_disabled_method_goes_elsewhere_and_leaves_the_endpoint_healthy(
    pair, first, second, refusal
):
    first.script[SCAN] = refusal
    for _ in range(3):
        assert (await pair.program_accounts(ADDRESS, [(0, b"tag")], length=8)).slot == 101
    assert first.count(SCAN) == 1
    assert all(view.healthy for view in pair.endpoints)

    second.script[SCAN] = refusal
    with pytest.raises(RpcError):
        await pair.program_accounts(ADDRESS, [], length=8)


@pytest.mark.parametrize(
    "answer",
    [lambda _: error_reply(-32601), lambda _: web.Response(status=403), lambda _: "no hash"],
    ids=["unknown", "forbidden", "malformed"],
)
async def test_an_endpoint_that_will_not_name_its_cluster_is_told_by_the_method(first, answer):
    first.script["getGenesisHash"] = answer
    with capture_logs() as logs:
        async with Node([first.url]) as node:
            with pytest.raises(Unavailable, match=f"^{first.label}: getGenesisHash: "):
                await node.genesis_hash()
            [view] = node.endpoints
    assert view.problem.startswith("getGenesisHash: ")
    assert [e["problem"] for e in logs if e["event"] == "endpoint_down"] == [view.problem]


async def test_a_refusal_is_no_answer_while_another_endpoint_is_down(pair, first, second):
    first.script[SCAN] = lambda _: error_reply(-32601)
    second.script[SCAN] = lambda _: web.Response(status=500)
    with pytest.raises(Unavailable):
        await pair.program_accounts(ADDRESS, [], length=8)


async def test_a_refusal_does_not_wait_for_an_endpoint_that_has_never_answered(first, second):
    first.script[READ] = lambda _: error_reply(-32601)
    second.script["*"] = lambda _: web.Response(status=503)
    async with Node([first.url, second.url]) as node:
        await node.genesis_hash()
        await until(lambda: node.endpoints[1].problem == "HTTP 503")
        second.script["*"] = hang
        started_at = asyncio.get_running_loop().time()
        with pytest.raises(RpcError):
            await slot_read(node)
        assert asyncio.get_running_loop().time() - started_at < 1


async def test_an_endpoint_that_refuses_everything_is_not_healthy(alone, first):
    await slot_read(alone)
    first.script["*"] = lambda _: web.Response(status=403)
    for call in (slot_read(alone), alone.position(), alone.latest_blockhash(), alone.send(b"x")):
        with pytest.raises(RpcError):
            await call
    assert not alone.endpoints[0].healthy


async def test_the_first_configured_endpoint_names_the_cluster_even_if_slower(first, second):
    second.genesis = OTHER_GENESIS

    async def slowly(_):
        await asyncio.sleep(2)
        return str(GENESIS)

    first.script["getGenesisHash"] = slowly
    with capture_logs() as logs:
        async with Node([first.url, second.url]) as node:
            assert await node.genesis_hash() == GENESIS
            await until(lambda: node.endpoints[1].wrong_cluster)
            await node.send(b"wire")
            assert (node.admits(0), node.admits(1)) == (True, False)
    assert {method for method, _ in second.calls} == {"getGenesisHash"}
    assert [e["endpoint"] for e in logs if e["event"] == "endpoint_refused"] == [second.label]


async def test_a_silent_first_endpoint_leaves_the_choice_to_the_second(first, second):
    first.script["*"] = hang
    second.genesis = OTHER_GENESIS
    async with Node([first.url, second.url]) as node:
        assert await node.genesis_hash() == OTHER_GENESIS


async def test_a_pinned_cluster_outranks_the_order(first, second):
    second.genesis = OTHER_GENESIS
    async with Node([first.url, second.url], genesis=OTHER_GENESIS) as node:
        assert await slot_read(node) == 101
    async with Node([first.url], genesis=OTHER_GENESIS) as node:
        with pytest.raises(WrongCluster, match="another cluster"):
            await slot_read(node)


async def test_a_reply_from_before_min_slot_is_never_returned(alone, first):
    first.once(READ, lambda _: in_context([None], slot=99))
    assert await slot_read(alone, min_slot=100) == 100
    with pytest.raises(Behind):
        await slot_read(alone, min_slot=101)
    assert alone.endpoints[0].healthy


async def test_a_lagging_endpoint_loses_its_place(pair, first):
    first.slot = 50
    await slot_read(pair)
    assert await slot_read(pair) == 101
    assert pair.endpoints[0].lag_slots == 51


async def test_confirmed_becomes_finalized_where_it_is_refused(alone, first):
    first.once("getEpochInfo", lambda _: error_reply(-32602))
    assert (await alone.position()).block_height == 90
    await alone.position()
    asked = [params[0]["commitment"] for method, params in first.calls if method == "getEpochInfo"]
    assert asked == ["confirmed", "finalized", "finalized"]


async def test_a_long_list_of_addresses_is_split(alone, first):
    read = await alone.accounts([ADDRESS] * 250, length=8)
    assert (len(read.value), first.count(READ)) == (250, 3)


async def test_the_parts_of_a_read_can_be_held_to_one_slot(alone, first):
    first.once(READ, lambda params: in_context([None] * len(params[0]), slot=99))
    assert (await alone.accounts([ADDRESS] * 101, length=8, one_slot=True)).slot == 100

    def a_slot_each(params):
        first.slot += 1
        return in_context([None] * len(params[0]), first.slot)

    first.script[READ] = a_slot_each
    with pytest.raises(Behind):
        await alone.accounts([ADDRESS] * 101, length=8, one_slot=True)


async def test_the_largest_account_can_be_downloaded(alone, first):
    data = bytes(range(256)) * 40_960
    first.script[READ] = lambda _: in_context([account_json(data)])
    assert (await alone.accounts([ADDRESS])).value[0].data == data


async def test_a_download_that_hangs_is_asked_for_again_but_not_soon(alone, first, monkeypatch):
    monkeypatch.setattr("cranker.chain.rpc.node.BULK", replace(BULK, patience_s=0.05, repeat_s=0.5))
    clock, asked_at = asyncio.get_running_loop().time, []

    def hangs_once(params):
        asked_at.append(clock())
        return hang(params) if len(asked_at) == 1 else in_context([account_json(b"weights")])

    first.script[READ] = hangs_once
    started_at = clock()
    assert (await alone.accounts([ADDRESS])).value[0].data == b"weights"
    assert len(asked_at) == 2
    assert asked_at[1] - started_at >= 0.5


@pytest.mark.parametrize(
    "failure", [lambda: web.Response(status=503), lambda: error_reply(-32999, "odd")]
)
async def test_a_download_that_hangs_does_not_outwait_an_endpoint_that_has_recovered(
    alone, first, monkeypatch, failure
):
    urgency = replace(BULK, patience_s=0.05, repeat_s=0.1, deadline_s=20)
    monkeypatch.setattr("cranker.chain.rpc.node.BULK", urgency)
    clock, asked_at = asyncio.get_running_loop().time, []

    def hangs_then_fails_then_answers(params):
        asked_at.append(clock())
        if len(asked_at) == 1:
            return hang(params)
        return failure() if len(asked_at) <= 4 else in_context([account_json(b"weights")])

    first.script[READ] = hangs_then_fails_then_answers
    assert (await alone.accounts([ADDRESS])).value[0].data == b"weights"
    assert asked_at[4] - asked_at[3] >= urgency.patience_s


async def test_a_send_reaches_all_and_returns_at_the_first_acceptance(pair, first, second):
    first.script[SEND] = hang
    await pair.send(b"wire")
    assert pair.endpoints[0].healthy  # its time-out had not come yet
    await until(lambda: first.count(SEND))
    sent = (SEND, ["d2lyZQ==", {"encoding": "base64", "skipPreflight": True, "maxRetries": 0}])
    assert sent in first.calls
    assert sent in second.calls


async def test_a_send_whose_reply_is_lost_is_not_repeated(alone, first):
    first.script[SEND] = lambda _: cut_short(first)
    with pytest.raises(Unavailable):
        await alone.send(b"wire")
    assert first.count(SEND) == 1


async def test_a_send_does_not_queue_behind_slow_calls(alone, first):
    first.script[SCAN] = hang
    scans = [asyncio.create_task(alone.program_accounts(ADDRESS, [], length=8)) for _ in range(110)]
    await until(lambda: first.count(SCAN) >= 110)
    await alone.send(b"wire")
    assert not any(scan.done() for scan in scans)
    for scan in scans:
        scan.cancel()


async def test_a_send_over_the_set_rate_is_refused_here(first):
    async with Node([first.url], send_rate=0.1) as node:
        assert 10 < node.send_interval_s < 10.6
        await node.send(b"one")
        with pytest.raises(RateLimited) as caught:
            await node.send(b"two")
        assert 0 < caught.value.retry_after_s <= node.send_interval_s
        assert await slot_read(node) == 100
    assert first.count(SEND) == 1


async def test_retry_after_is_honoured(alone, first):
    first.once(SEND, lambda _: too_many(60))
    for _ in range(2):
        with pytest.raises(RateLimited) as caught:
            await alone.send(b"wire")
        assert 30 < caught.value.retry_after_s <= 60
    assert first.count(SEND) == 1


async def test_a_read_waits_out_a_short_429_and_every_attempt_is_observed(first):
    first.once(READ, lambda _: too_many(0.1))
    seen = []
    async with Node([first.url], observe=seen.append) as node:
        assert await slot_read(node) == 100
    reads = [(call.endpoint_label, call.result) for call in seen if call.method == READ]
    assert reads[:2] == [(first.label, "rate_limited"), (first.label, "ok")]


async def test_closing_leaves_no_task_behind(first, second):
    second.script["*"] = hang
    async with Node([first.url, second.url]) as node:
        await node.send(b"wire")
    frames = [task.get_coro().cr_code.co_filename for task in asyncio.all_tasks()]
    assert not [name for name in frames if "/cranker/chain/" in name]
