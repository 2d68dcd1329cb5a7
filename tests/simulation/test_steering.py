"""Pausing and reloading a running daemon, and a dry run beside it."""

import json

import pytest
from solders.keypair import Keypair

from tests.daemon.scene import SINGLE
from tests.support.commands import refusal, succeeded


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


async def test_endpoints_are_swapped_in_mid_run_unless_they_cannot_serve(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(3)
    second, _ = await net.add_endpoint()
    stranger, _ = await net.add_endpoint()
    await net.set_faults(2, other_genesis=True)
    daemon.variables["rpc_url"] = f"{second},{stranger}"
    assert "on another cluster" in await refusal(daemon, 2, "reload")
    await net.set_faults(2, down=True)
    daemon.variables["rpc_url"] = stranger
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
