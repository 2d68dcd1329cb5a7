"""The ways in which real providers differ from a plain node."""

import asyncio
import json
import signal

from tests.daemon.scene import SINGLE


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
