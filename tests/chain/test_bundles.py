import pytest
from aiohttp import web
from solders.pubkey import Pubkey

from cranker.chain.errors import BadReply, RateLimited, RpcError, Unavailable
from cranker.chain.rpc.bundles import BundleEngine
from tests.support.scripted_node import ScriptedNode, error_reply


@pytest.fixture
async def server():
    async with ScriptedNode() as server:
        server.script["sendBundle"] = lambda _: "bundle-id"
        yield server


@pytest.mark.parametrize("path", ["", "/", "/api/v1/bundles"])
async def test_a_bundle_goes_with_the_key_and_within_the_rate(server, path):
    url = f"http://{server.label}{path}?uuid=abc"
    async with BundleEngine(url, key="the-bundle-key", rate=0.1) as engine:
        await engine.send([b"a", b"b"])
        with pytest.raises(RateLimited) as caught:
            await engine.send([b"c"])
    assert 0 < caught.value.retry_after_s <= 10
    assert server.calls == [("sendBundle", [["YQ==", "Yg=="], {"encoding": "base64"}])]
    assert server.last_request.path_qs == "/api/v1/bundles?uuid=abc"
    assert server.last_request.headers["x-jito-auth"] == "the-bundle-key"


async def test_tip_accounts_are_kept_once_they_are_usable(server):
    server.script["getTipAccounts"] = lambda _: [str(Pubkey.default())][: len(server.calls) - 1]
    async with BundleEngine(server.url, rate=100) as engine:
        with pytest.raises(BadReply):
            await engine.tip_accounts()
        assert await engine.tip_accounts() == await engine.tip_accounts() == (Pubkey.default(),)
    assert len(server.calls) == 2


async def test_an_engine_that_is_down_or_busy_says_which(server):
    async with BundleEngine(server.url, rate=100) as engine:
        server.script["sendBundle"] = lambda _: web.Response(status=503)
        with pytest.raises(Unavailable, match="503"):
            await engine.send([b"a"])
        server.script["sendBundle"] = lambda _: web.Response(
            status=429, headers={"Retry-After": "60"}
        )
        for _ in range(2):
            with pytest.raises(RateLimited):
                await engine.send([b"a"])
    assert len(server.calls) == 2


async def test_a_refusal_names_the_method(server):
    server.script["getTipAccounts"] = lambda _: error_reply(-32601)
    async with BundleEngine(server.url, rate=100) as engine:
        with pytest.raises(RpcError, match=r"^getTipAccounts: .*\(code -32601\)$"):
            await engine.tip_accounts()
