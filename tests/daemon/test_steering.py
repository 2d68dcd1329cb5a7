"""Pausing and reloading a running daemon, and a dry run beside it."""

import json
import signal

import pytest
from solders.keypair import Keypair

from tests.daemon.scene import SINGLE, two_turns_a_slot
from tests.support.commands import refusal, succeeded
from tests.support.forks import ForkedLocalnet


async def test_a_pause_stops_sending_and_lasts_across_a_crash(scene, net):
    daemon = scene.prepare()
    assert "no daemon is running" in await refusal(daemon, 1, "pause")
    run = await scene.open_endless()
    await daemon.start()
    await scene.wins(3)
    assert "Paused" in await succeeded(daemon, "pause")
    await scene.halts("paused")
    await scene.quiet()
    paid = (await scene.books()).totals()

    await scene.restart()
    await scene.skips(paused=1)
    await scene.blocks(10)
    assert (await scene.books()).totals() == paid

    assert await succeeded(daemon, "resume") == "Resumed.\n"
    await scene.wins(3)
    await scene.restart()
    await scene.wins(3)
    await net.cancel_run(run)
    await scene.close_books()


async def test_limits_lists_and_prices_are_reloaded_whole_or_not_at_all(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start(min_profit="1 SOL")
    await scene.skips(below_fee=1)
    variables, model = daemon.variables, (await net.run_head(run)).model
    variables["min_profit"] = 1_000

    other_key = daemon.folder / "other.json"
    other_key.write_text(json.dumps(list(bytes(Keypair()))))
    other_key.chmod(0o600)
    for bad in ({"max_loss": "much"}, {"dry_run": "on"}, {"keypair": other_key}, {"payout": model}):
        daemon.variables = variables | bad
        line = await refusal(daemon, 2, "reload")
        assert f"CRANKER_{next(iter(bad)).upper()}" in line and "stay in force" in line
    daemon.variables = variables | {"max_los": 5}
    assert (await refusal(daemon, 2, "reload")).endswith("did you mean CRANKER_MAX_LOSS?")
    assert not daemon.events("reloaded") and await scene.won() == 0

    # The same key by another path, as under systemd.
    daemon.variables = variables | {"keypair": variables["keypair"] / "0.json"}
    said = await succeeded(daemon, "reload")
    assert said.startswith("Reloaded. Changed: CRANKER_MIN_PROFIT.\n")
    await scene.wins(3)
    daemon.variables = variables | {"max_loss_per_hour": 1}
    await succeeded(daemon, "reload")
    await scene.halts("hourly_loss_limit")
    daemon.variables = variables | {"deny_models": model, "max_loss_per_hour": "0.01 SOL"}
    await succeeded(daemon, "reload")
    await scene.skips(denied=1)
    await scene.close_books()


async def test_a_hangup_reads_the_env_file_again(scene):
    await scene.open_endless()
    daemon = scene.prepare()
    file = daemon.folder / ".env"
    file.write_text("CRANKER_MIN_PROFIT='1 SOL'\n")
    await daemon.start()
    await scene.skips(below_fee=1)

    file.write_text("CRANKER_MAX_LOS=5\n")
    daemon.process.send_signal(signal.SIGHUP)
    [refused] = await daemon.until(lambda: daemon.events("reload_refused"))
    assert "did you mean CRANKER_MAX_LOSS?" in refused["problem"]
    assert await scene.won() == 0

    file.write_text("CRANKER_MIN_PROFIT=1000\n")
    daemon.process.send_signal(signal.SIGHUP)
    await scene.wins(3)


async def test_endpoints_are_swapped_in_mid_run_unless_they_cannot_serve(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(3)
    second, _ = await net.add_endpoint()
    async with ForkedLocalnet("fast") as stranger:
        daemon.variables["rpc_url"] = f"{second},{stranger.rpc_url}"
        assert "on another cluster" in await refusal(daemon, 2, "reload")
        daemon.variables["rpc_url"] = stranger.rpc_url
    assert "CRANKER_RPC_URL cannot be used" in await refusal(daemon, 2, "reload")

    daemon.variables["rpc_url"] = second
    await succeeded(daemon, "reload")
    await daemon.until(lambda: len(daemon.events("websocket_connected")) == 2)
    await scene.wins(10)
    old_calls = await scene.calls(endpoint=0)
    await scene.wins(10)
    assert await scene.calls(endpoint=0) == old_calls
    await net.cancel_run(run)
    await scene.close_books()


@pytest.mark.localnet(account_limit=4_500_000)  # room for a whole bundle
async def test_a_block_engine_is_taken_up_and_given_up_by_reloads(scene, net):
    await net.set_faults(drop_sends=1.0, bundle_rate=10)
    run = await scene.open_endless()
    daemon = await scene.start()
    await daemon.ready()
    daemon.variables |= {"bundle_url": net.bundle_url, "bundle_rate": 10}
    await succeeded(daemon, "reload")
    await scene.wins(10)
    assert await scene.count("bundles_landed")

    del daemon.variables["bundle_url"]
    await succeeded(daemon, "reload")
    await net.set_faults(drop_sends=0.0)
    await scene.wins(15)
    bundles = await daemon.metric("cranker_rpc_calls_total", method="sendBundle")
    await scene.wins(5)
    assert await daemon.metric("cranker_rpc_calls_total", method="sendBundle") == bundles > 0
    await net.cancel_run(run)
    await scene.close_books()


async def test_a_known_run_is_sponsored_and_settled_after_a_reload(scene, net):
    run = await net.open_run(SINGLE, max_tokens=1, reward=100)
    daemon = await scene.start()
    await scene.skips(below_fee=1)
    model = (await net.run_head(run)).model
    daemon.variables |= {"sponsor_models": model, "sponsor_budget_per_hour": 1_000_000}
    await succeeded(daemon, "reload")
    await scene.completes(run)
    daemon.variables |= {"settle_models": model, "settle_grace": 0}
    await succeeded(daemon, "reload")
    await daemon.until(lambda: daemon.events("run_settled"))


@two_turns_a_slot
async def test_a_dry_run_works_beside_a_daemon_and_leaves_it_alone(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    [serving] = await daemon.until(lambda: daemon.events("serving_metrics"))
    state_dir = daemon.variables["state_dir"]
    dry = await scene.start(dry_run="on", state_dir=state_dir, metrics_addr=serving["address"])
    await dry.ready()
    await scene.shows("cranker_runs", 1, dry, status="dry_run")
    await scene.completes(await net.open_run(SINGLE, max_tokens=1, reward=200_000))
    assert await dry.stop() == 0
    assert [line for line in dry.logs if line["level"] in ("warning", "error")] == []
    assert not list(state_dir.glob("dry-run-*"))

    assert await succeeded(daemon, "resume") == "The daemon was not paused.\n"
    await net.cancel_run(run)
    await scene.close_books()


@two_turns_a_slot
async def test_a_daemon_with_no_socket_is_paused_and_resumed_all_the_same(scene, net):
    await scene.open_endless()
    daemon = scene.prepare()
    (daemon.variables["state_dir"] / "control.sock").mkdir(parents=True)  # so that binding fails
    await daemon.start()
    await scene.wins(3)
    payee = str(Keypair().pubkey())
    for command in (["status"], ["reload"], ["wallet", "withdraw", payee, "1 SOL", "-y"]):
        line = await refusal(daemon, 1, *command)
        assert "no daemon" not in line and str(daemon.process.pid) in line
    assert "Paused" in await succeeded(daemon, "pause")
    await scene.halts("paused")
    await scene.quiet()
    await succeeded(daemon, "resume")
    await scene.wins(3)


async def test_no_reload_loosens_a_limit_because_its_variable_is_absent(scene):
    daemon = await scene.start()
    await daemon.ready()
    variables = daemon.variables

    async def limit():
        return json.loads(await succeeded(daemon, "status", "--json"))["limits"][1][
            "limit_lamports"
        ]

    daemon.variables = variables | {"max_loss": "0.02 SOL"}
    assert "(0.05 SOL) -> 20,000,000 lamports (0.02 SOL)" in await succeeded(daemon, "reload")
    daemon.variables = variables | {"min_profit": 2_000}
    assert "Kept" in await succeeded(daemon, "reload")
    daemon.process.send_signal(signal.SIGHUP)
    await daemon.until(lambda: len(daemon.events("reloaded")) == 3)
    assert await limit() == 20_000_000
    assert "--reset" in await refusal(daemon, 2, "reload", "--reset", "CRANKER_MAX_LOS")
    await succeeded(daemon, "reload", "--reset", "CRANKER_MAX_LOSS")
    assert await limit() == 50_000_000


@pytest.mark.localnet(leaders_rotate=True, takes_quic=True, slot_s=0.12)
async def test_with_a_proxy_no_leader_is_dialled_and_the_log_and_check_say_so(scene):
    await scene.open_endless()
    daemon = scene.prepare()
    daemon.extra_environment["https_proxy"] = "http://127.0.0.1:1"  # the node's URL is http
    await daemon.start()
    await scene.wins(10)
    assert await scene.calls("getClusterNodes") == 0
    assert "HTTPS_PROXY" in daemon.events("direct_off")[0]["reason"]
    assert "off, because HTTPS_PROXY is set" in (await daemon.command("check"))[1]
