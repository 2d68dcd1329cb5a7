"""Pausing and reloading a running daemon, where that takes signals or a real socket."""

import json
import signal

import pytest
from solders.keypair import Keypair

from tests.daemon.scene import SINGLE, two_turns_a_slot
from tests.support.commands import refusal, succeeded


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
    assert await scene.count("quic_connections") == 0
    assert "HTTPS_PROXY" in daemon.events("direct_off")[0]["reason"]
    assert "off, because HTTPS_PROXY is set" in (await daemon.command("check"))[1]
