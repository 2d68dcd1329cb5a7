import re
import socket
import time

import aiohttp
import pytest
from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.chain.errors import Unavailable
from cranker.chain.streaks import Streak
from cranker.model.events import Stopping, Tick
from cranker.model.reasons import MEANING, Reason
from cranker.model.snapshot import WalletView
from cranker.telemetry.health import SILENCE_LIMIT_S
from cranker.telemetry.server import MetricsError
from tests.support.waiting import until

LOW, FUNDED = WalletView(0, low=True), WalletView(10**9, low=False)


async def get(url):
    async with aiohttp.request("GET", url) as reply:
        return reply.status, await reply.text()


async def test_healthy_while_events_pass(rig):
    async with rig.serving() as url:
        assert await get(f"{url}/healthz") == (503, "the daemon is starting\n")
        rig.saw(Tick())
        assert await get(f"{url}/healthz") == (200, "ok\n")
        rig.now += SILENCE_LIMIT_S + 1
        assert await get(f"{url}/healthz") == (503, "the engine has seen no event for 16 s\n")
        assert "\ncranker_healthy 0.0\n" in (await get(f"{url}/metrics"))[1]
        rig.saw(Tick())
        assert await get(f"{url}/healthz") == (200, "ok\n")


async def test_ready_only_while_scans_succeed(rig):
    async with rig.serving() as url:
        rig.saw(Tick())
        assert await get(f"{url}/readyz") == (503, "the first scan for runs has not finished\n")
        rig.start()
        assert await get(f"{url}/readyz") == (200, "ok\n")
        assert rig.value("cranker_ready") == 1

        rig.telemetry.scan_failed("https://me:pw@rpc.example/k3y?token=s3cret \x1b[2J\nsaid no")
        status, body = await get(f"{url}/readyz")
        assert status == 503
        assert body.startswith("no endpoint can scan for runs: https://rpc.example")
        assert not any(part in body for part in ("me:pw", "k3y", "s3cret", "\x1b", "\nsaid"))
        assert rig.value("cranker_ready") == 0
        assert (await get(f"{url}/healthz"))[0] == 200

        rig.start()
        assert await get(f"{url}/readyz") == (200, "ok\n")


def test_not_ready_while_a_vital_job_keeps_failing(rig, monkeypatch):
    monkeypatch.setattr("cranker.chain.streaks.monotonic", lambda: rig.now)
    sending = Streak("sending")
    rig.telemetry.depend_on(sending)

    def after_failures(count):
        for _ in range(count):
            sending.failed(Unavailable("HTTP 403"))
        rig.start()
        return rig.telemetry.why_unready()

    assert after_failures(4) == []
    assert after_failures(1) == ["sending keeps failing: HTTP 403"]
    sending.worked()
    assert after_failures(0) == []
    assert after_failures(5) != []
    rig.now += 16  # there has been nothing more to send
    assert after_failures(0) == []


@pytest.mark.parametrize(
    ("dry_run", "wallets", "halt", "causes"),
    [
        (False, [LOW, FUNDED], None, []),
        (False, [], None, ["no wallet's balance is known yet"]),
        (False, [LOW], Reason.WALLET_LOW, [MEANING[Reason.WALLET_LOW]]),
        (False, [LOW], Reason.LEDGER, [MEANING[Reason.LEDGER], MEANING[Reason.WALLET_LOW]]),
        (False, [FUNDED], Reason.TOTAL_LOSS_LIMIT, [MEANING[Reason.TOTAL_LOSS_LIMIT]]),
        (True, [LOW], None, []),
        (True, [], None, []),
    ],
)
def test_readiness_needs_funds_and_no_halt(make_rig, dry_run, wallets, halt, causes):
    rig = make_rig(dry_run=dry_run)
    rig.start()
    rig.engine(wallets={Pubkey.new_unique(): wallet for wallet in wallets}, halt=halt)
    assert rig.telemetry.why_unready() == causes


def test_one_healthy_endpoint_is_enough(rig):
    rig.start()
    sick = replace(rig.node.endpoints[0], label="sick.example", healthy=False, problem="HTTP 502")
    rig.node.endpoints.append(sick)
    assert rig.telemetry.why_unready() == []
    rig.node.endpoints = [sick]
    assert rig.telemetry.why_unready() == ["no RPC endpoint is healthy (sick.example: HTTP 502)"]


def test_a_stopping_daemon_is_healthy_but_not_ready(rig):
    rig.start()
    rig.saw(Stopping())
    assert rig.telemetry.why_unhealthy() == []
    assert rig.telemetry.why_unready() == [MEANING[Reason.STOPPING]]


async def test_a_port_in_use_is_one_line_that_names_the_setting(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(MetricsError) as error:
            await rig.telemetry.run("127.0.0.1", port)
    assert str(error.value) == (
        f"CRANKER_METRICS_ADDR: cannot listen on 127.0.0.1:{port} (Address already in use); "
        "set it to a free host:port of this machine"
    )


async def test_a_blocked_loop_shows_as_lag(rig):
    def slow_wakings():
        count = rig.value("cranker_event_loop_lag_seconds_count")
        return count - rig.value("cranker_event_loop_lag_seconds_bucket", le="0.1")

    async with rig.serving():
        rig.start()
        await until(lambda: rig.value("cranker_event_loop_lag_seconds_count"))
        before = slow_wakings()
        time.sleep(0.2)  # noqa: ASYNC251
        await until(lambda: slow_wakings() > before)


def test_an_endpoints_present_fault_comes_before_an_older_scans(rig):
    rig.start()
    rig.telemetry.scan_failed("on another cluster")
    rig.node.endpoints = [replace(rig.node.endpoints[0], healthy=False, problem="quota is spent")]
    assert "quota is spent" in rig.telemetry.why_unready()[0]


@pytest.mark.parametrize("name", ["cranker_healthy", "cranker_rpc_calls_total", "cranker_runs"])
async def test_a_scrape_can_ask_for_one_metric(rig, name):
    async with rig.serving() as url:
        _, whole = await get(f"{url}/metrics")
        _, part = await get(f"{url}/metrics?name[]={name}")
    series = [line for line in part.splitlines() if not line.startswith("#")]
    assert series and series == re.findall(rf"^{name}[ {{].*", whole, re.MULTILINE)
