"""The ways in which real providers differ from a plain node."""

import asyncio
import json
import signal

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


async def test_a_cap_on_keys_is_learnt_for_every_read(scene, net):
    await net.set_faults(key_cap=5)
    runs = await asyncio.gather(*(net.open_run(SINGLE) for _ in range(6)))
    daemon = await scene.start(await asyncio.gather(*(net.new_wallet() for _ in range(6))))
    await scene.completes(*runs)
    await scene.close_books()
    assert not daemon.events("probing_instead")
    code, out, _ = await daemon.command("check")
    assert code == 0, out


async def test_a_429_for_scans_holds_up_nothing_else(scene, net):
    daemon = await scene.start()
    await scene.subscribed()
    await net.set_faults(throttled_methods=["getProgramAccounts"], retry_after_s=100)
    await net.set_faults(ws_drop_after_s=1)  # which prompts a scan
    await daemon.until(lambda: len(daemon.events("websocket_connected")) > 1)
    await net.set_faults(ws_drop_after_s=None)
    await scene.shows("cranker_rpc_errors_total", 1, kind="rate_limited")
    await scene.shows("cranker_websocket_live", 1)
    scans = await scene.calls("getProgramAccounts")
    await scene.completes(await net.open_run(SINGLE))
    assert await scene.calls("getProgramAccounts") == scans
    await scene.close_books()


async def test_a_spent_quota_is_shown_in_the_providers_words(scene, net):
    await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(5)
    await net.set_faults(quota_spent=True)
    await said(daemon, "endpoint_down", "monthly quota is spent")
    await not_ready_because(daemon, "monthly quota is spent")
    for command in ("check", "runs"):
        code, out, err = await daemon.command(command)
        assert code == 1
        assert "monthly quota is spent" in out + err
    await net.clear_faults()
    await scene.wins(5)


async def test_a_node_that_stays_at_one_slot_is_not_ready(scene, net):
    daemon = await scene.start()
    await scene.subscribed()
    await net.set_faults(stuck=True)
    await scene.open_endless()
    await not_ready_because(daemon, "stands still at slot")
    await said(daemon, "endpoint_down", "stands still at slot")
    await net.clear_faults()
    await daemon.ready()
    await scene.wins(5)


async def test_expired_blockhashes_are_never_signed(scene, net):
    second, _ = await net.add_endpoint()
    await net.set_faults(0, blockhash_lag_slots=64)
    run = await net.open_run(SINGLE)
    daemon = await scene.start()
    await not_ready_because(daemon, "blockhashes have expired")
    await said(daemon, "calls_failing", "blockhashes have expired")
    code, out, _ = await daemon.command("check")
    assert code == 1
    assert "blockhashes have expired" in out
    assert await scene.calls("sendTransaction") == 0

    await scene.restart(rpc_url=f"{net.rpc_url},{second}")
    await scene.completes(run)
    assert await daemon.metric("cranker_turns_total", outcome="expired") == 0
    await scene.close_books()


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


async def test_replies_that_name_a_wrong_slot_change_nothing(scene, net):
    await net.set_faults(wrong_slot_by=10**7)  # even the first replies
    run = await scene.open_endless()
    daemon = await scene.start(scan_interval=1)
    for by in (-400_000, 1_000):
        await scene.wins(15)
        await net.set_faults(wrong_slot_by=by)
    await scene.wins(15)
    await net.cancel_run(run)
    await scene.close_books()

    await net.clear_faults()
    await net.fund(scene.wallet, 777)
    await scene.restart()
    await scene.completes(await net.open_run())
    report, _ = await scene.close_books()
    assert report["deposits_lamports"] == 777
    assert not daemon.events("endpoint_down")


async def test_a_paused_process_blames_nothing_for_its_pause(scene, net):
    await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(10)
    before = len(daemon.logs)
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        await asyncio.sleep(6)  # past the deadlines of reads, sends and the websocket
        await net.set_faults(ws_drop_after_s=0)  # as a node does to a client that is silent
        await net.wait_slots(2)
        await net.clear_faults()
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    await scene.wins(20)
    blame = ("endpoint_down", "websocket_lost", "ledger_unwritable", "calls_failing")
    assert not [json.dumps(line) for line in daemon.logs[before:] if line["event"] in blame]
    assert await daemon.metric("cranker_rpc_errors_total", kind="timeout") == 0
