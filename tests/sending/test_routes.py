import pytest

from cranker.chain.errors import RpcError
from cranker.chain.rpc.bundles import BundleEngine
from cranker.chain.rpc.node import Node
from cranker.sending.routes.bundle import BundleRoute
from cranker.sending.routes.rpc import RpcRoute
from tests.support.scripted_node import ScriptedNode, error_reply
from tests.support.waiting import until


async def test_the_rpc_route_costs_a_call_at_each_endpoint():
    async with (
        ScriptedNode() as first,
        ScriptedNode() as second,
        Node([first.url, second.url], send_rate=5) as node,
    ):
        route = RpcRoute(node)
        await node.genesis_hash()
        await until(lambda: route.calls_per_send == 2)
        await route.send([b"a"])
        await until(lambda: first.count("sendTransaction") == second.count("sendTransaction") == 1)
        assert route.interval_s == pytest.approx(0.2, rel=0.05)


async def test_a_bundle_that_has_partly_landed_is_no_failure_of_the_engine():
    async with ScriptedNode() as server, BundleEngine(server.url, rate=100) as engine:
        route = BundleRoute(engine)
        landed = "bundle contains an already processed transaction"
        server.script["sendBundle"] = lambda _: error_reply(-32602, landed, status=400)
        await route.send([b"a"])
        server.script["sendBundle"] = lambda _: error_reply(-32602, "no tip", status=400)
        with pytest.raises(RpcError, match="no tip"):
            await route.send([b"a"])
        assert route.interval_s == pytest.approx(0.01, rel=0.05)
