"""The notices and heartbeats that take minutes or a day to come."""

import asyncio
import json

import pytest

from cranker.localnet.handle import SOL
from cranker.model.status import Status, StatusRequest
from cranker.telemetry.notices import delivery
from tests.support.commands import succeeded

ADDRESSES = {"notify": "json://127.0.0.1/in", "heartbeat_url": "http://127.0.0.1/beat"}


@pytest.fixture
def sent(monkeypatch):
    sent = []

    async def deliver(url, title, body, proxies):
        sent.extend(line.partition(" UTC: ")[2] for line in body.splitlines())

    async def beat(url, proxy):
        sent.append("beat")

    monkeypatch.setattr(delivery, "deliver", deliver)
    monkeypatch.setattr(delivery, "beat", beat)
    return sent


async def test_an_outage_stops_the_heartbeat_and_is_told_with_its_end(scene, sent):
    daemon = await scene.start(**ADDRESSES)
    await asyncio.sleep(130)
    assert sent == ["beat"] * 3
    daemon.set_online(False)
    await asyncio.sleep(120)
    await daemon.until(lambda: sent[-1].startswith("Not ready"))
    sent.clear()
    await asyncio.sleep(300)
    assert sent == []
    daemon.set_online(True)
    await daemon.until(lambda: "Ready again." in sent and "beat" in sent)


async def test_a_summary_comes_once_a_day_whatever_the_restarts(scene, net, sent):
    daemon = await scene.start(notify=ADDRESSES["notify"])
    await scene.completes(await net.open_run(max_tokens=1))
    await scene.quiet()
    await daemon.stop()
    daemon.clock.booted_at += 17 * 3_600  # past midnight
    for _ in range(2):
        await daemon.start()
        await asyncio.sleep(20)
        await daemon.stop()
    [summary] = sent
    profit = (await scene.books()).profit_lamports
    assert f"24 hours: {profit / 1e9:.6f} SOL" in summary and "All is well" in summary


async def test_a_withdrawal_and_a_pause_are_told_once_whatever_the_restarts(scene, net, sent):
    def count(words):
        return sum(words in notice for notice in sent)

    daemon = await scene.start(**ADDRESSES)
    await daemon.until(lambda: count("beat"))
    await net.withdraw(scene.wallet, SOL)
    await daemon.until(lambda: count("1,000,005,000 lamports left"))
    await succeeded(daemon, "pause")
    await daemon.until(lambda: count("Halted (paused)"))
    assert "Paused" in (await succeeded(daemon, "status"))[:60]
    assert "1,000,005,000 lamports left" in await succeeded(daemon, "acknowledge")

    assert await daemon.stop() == 0
    await daemon.start()
    await scene.halts("paused")
    await succeeded(daemon, "resume")
    await daemon.until(lambda: count("No longer halted") and count("acknowledged"))
    assert "withdrawn" not in json.loads(await succeeded(daemon, "status", "--json"))["summary"]
    assert count("Halted (paused)") == count("lamports left") == 1


async def test_a_dry_run_tells_nobody(scene, sent):
    await scene.start(dry_run="on", **ADDRESSES)
    await asyncio.sleep(100)
    assert sent == []


async def test_status_says_why_the_direct_route_is_not_connected(scene):
    daemon = await scene.start()
    await daemon.ready()
    direct = (await daemon.ask("status", Status, StatusRequest())).routes[0]
    assert (direct.state, direct.reason) == ("not connected", "nothing to turn")


async def test_a_standby_says_so_and_has_no_heartbeat_until_it_takes_over(scene, sent):
    await scene.open_endless()
    first = await scene.start()
    await scene.wins(20)
    second = await scene.start(**ADDRESSES)
    await second.until(lambda: sent)
    await first.kill()
    await second.until(lambda: len(sent) == 3)
    assert [notice.partition(":")[0] for notice in sent] == ["Standing by", "beat", "Took over"]
