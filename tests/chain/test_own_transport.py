"""Why the daemon does not call nodes through the `solana` package, or read with solders' types.

Each test shows the library's behaviour beside ours. When one fails, that reason has gone.
"""

import pytest
from aiohttp import web
from solana.rpc.async_api import AsyncClient
from solders.signature import Signature

from cranker.chain.errors import BadReply, Behind, RpcError, Unavailable
from cranker.chain.node import Node
from cranker.chain.replies import Failure
from cranker.chain.transport import MAX_REPLY_BYTES
from tests.support.scripted_node import ScriptedNode, in_context

STATUSES, SEND = "getSignatureStatuses", "sendTransaction"
ANY = [Signature.default()]


@pytest.fixture
async def server():
    async with ScriptedNode() as server:
        yield server


@pytest.fixture
async def ours(server):
    async with Node([server.url]) as node:
        yield node


@pytest.fixture
async def theirs(server, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    async with AsyncClient(server.url) as client:
        yield client


def status(**fields):
    entry = {"slot": 1, "confirmations": 1, "confirmationStatus": "confirmed"}
    return lambda _: in_context([entry | fields])


def refusal(code):
    body = {"jsonrpc": "2.0", "id": 0, "error": {"code": code, "message": "no"}}
    return lambda _: web.json_response(body)


async def test_it_reads_a_reply_of_any_size(server, ours, theirs):
    server.script[STATUSES] = lambda _: in_context([None]) | {"pad": " " * MAX_REPLY_BYTES}
    assert (await theirs.get_signature_statuses(ANY)).value == [None]
    with pytest.raises(BadReply, match="larger than the limit"):
        await ours.statuses(ANY)


async def test_by_default_it_sends_again_unseen_by_any_rate_limit(server, ours, theirs):
    def cut(_params):
        server.last_request.transport.close()
        return web.Response()

    server.once(SEND, cut)
    await theirs.send_raw_transaction(b"wire")
    assert server.count(SEND) == 2
    server.once(SEND, cut)
    with pytest.raises(Unavailable):
        await ours.send(b"wire")
    assert server.count(SEND) == 3


@pytest.mark.parametrize(("code", "kind"), [(-32016, Behind), (-32002, RpcError)])
async def test_it_panics_at_an_error_without_its_data(server, ours, theirs, code, kind):
    server.script[STATUSES] = refusal(code)
    with pytest.raises(BaseException, match="missing field") as caught:
        await theirs.get_signature_statuses(ANY)
    assert not isinstance(caught.value, Exception)  # so no supervisor would catch it
    with pytest.raises(kind):
        await ours.statuses(ANY)


async def test_one_unknown_transaction_error_loses_it_the_whole_reply(server, ours, theirs):
    server.script[STATUSES] = status(err="NotYetInvented", status={"Err": "NotYetInvented"})
    with pytest.raises(Exception, match="did not match any variant"):
        await theirs.get_signature_statuses(ANY)
    assert (await ours.statuses(ANY)).value[0].failure == Failure("NotYetInvented")


async def test_it_takes_a_missing_error_for_success(server, ours, theirs):
    server.script[STATUSES] = status(status={"Err": "AccountInUse"})
    assert (await theirs.get_signature_statuses(ANY)).value[0].err is None
    with pytest.raises(BadReply):
        await ours.statuses(ANY)
