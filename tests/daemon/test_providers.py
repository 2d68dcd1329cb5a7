"""The ways in which real providers differ from a plain node."""

from tests.daemon.scene import PROFILE, SINGLE
from tests.support.forks import ForkedLocalnet
from tests.support.relays import Gateway, Proxy


async def not_ready_because(daemon, words):
    async def says_so():
        status, body = await daemon.get("/readyz")
        return status == 503 and words in body

    await daemon.until(says_so)


async def said(daemon, event, words):
    await daemon.until(lambda: any(words in line["problem"] for line in daemon.events(event)))


async def test_a_key_in_a_header_and_a_proxy_serve_http_and_websocket(scene, net):
    await net.set_faults(key_header="x-token: k3y-of-the-plan")
    async with Proxy(net.rpc_url) as proxy:
        # Nothing listens on port 1, so only the proxy leads anywhere.
        daemon = scene.prepare(rpc_url="http://127.0.0.1:1", rpc_header="x-token: k3y-of-the-plan")
        daemon.extra_environment = {"HTTP_PROXY": f"http://me:pr0xy-word@{proxy.address}"}
        await daemon.start()
        await scene.subscribed()
        await scene.completes(await net.open_run())
        await scene.close_books()
        code, out, _ = await daemon.command("check")
        assert code == 0, out
        assert {head.split()[0] for head in proxy.requests} == {"POST", "CONNECT"}
        assert all("Proxy-Authorization: Basic" in head for head in proxy.requests)
        for secret in ("k3y-of-the-plan", "pr0xy-word"):
            assert secret not in daemon.output + out

        proxy.requests.clear()
        daemon.variables["rpc_url"] = net.rpc_url
        daemon.extra_environment["NO_PROXY"] = "example.com,127.0.0.1"
        assert (await daemon.command("runs"))[0] == 0
        assert not proxy.requests


async def test_nothing_is_booked_from_a_cluster_that_takes_over_the_url(scene, net):
    async with ForkedLocalnet("fast", seed=1, **PROFILE) as other, Gateway(net.rpc_url) as gateway:
        await other.fund(scene.wallet, 3 * 10**9)
        await other.open_run(SINGLE, max_tokens=100)
        run = await scene.open_endless()
        daemon = await scene.start(rpc_url=gateway.url, ws_url=net.ws_url, scan_interval=1)
        await scene.wins(10)

        gateway.target = other.rpc_url
        await said(daemon, "endpoint_refused", "on another cluster")
        await not_ready_because(daemon, "on another cluster")
        assert (await other.stats()).calls["getGenesisHash"]

        gateway.target = net.rpc_url
        await scene.wins(10)
        await net.cancel_run(run)
        await scene.close_books()
        assert (await other.books(scene.wallet)).entries == []
