"""What `status` says of leaders, rivals, shards and accounts that cannot pay."""

import asyncio
import json
import time

import pytest
from solders.account import Account
from solders.pubkey import Pubkey

from cranker.chain.keys.fuses import fuse_keys
from tests.daemon.scene import SINGLE
from tests.support.commands import refusal, succeeded


@pytest.mark.localnet(profile="mainnet-forgetful", seed=1)
async def test_the_costliest_client_is_named_and_the_metrics_agree(scene):
    await scene.open_endless()
    daemon = await scene.start()
    await asyncio.sleep(30)
    await succeeded(daemon, "pause")
    await asyncio.sleep(30)
    clients = json.loads(await succeeded(daemon, "status", "--json"))["clients"]
    assert len(clients) > 1 and 0 < sum(c["landed_turns"] for c in clients) <= await scene.won()
    for each in clients:
        landed = await daemon.metric("cranker_landed_turns_total", client=each["name"])
        assert landed == each["landed_turns"]
    assert f"Leaders that run {clients[0]['name']} cost most" in await succeeded(daemon, "status")


@pytest.mark.localnet(profile="mainnet", seed=1, client_delay_s=0.25)
@pytest.mark.parametrize("price", [2_000, 30_000])
async def test_an_hour_is_explained_as_the_chain_had_it_even_by_a_slow_node(scene, net, price):
    await asyncio.sleep(600)
    daemon = await scene.start()
    await daemon.ready()
    rival = await net.add_rival("pipelining", price=price)
    run = await scene.open_endless()
    await asyncio.sleep(20)
    await net.cancel_run(run)
    await asyncio.sleep(40)
    hours = json.loads(await succeeded(daemon, "report", "--why", "--json"))["hours"]
    assert sum(hour["our_turns"] for hour in hours) == await scene.won()
    theirs = (await net.books(rival)).turns_won
    # It had up to three slots of 14 turns before the daemon heard of the run.
    assert theirs - 3 * 14 <= sum(hour["rival_turns"] for hour in hours) <= theirs
    assert sum(hour["seconds"].get("stopped", 0) for hour in hours) < 70  # it had no books before


async def test_an_idle_shard_says_whose_the_runs_are(scene, net):
    await net.open_run()
    daemon = await scene.start(shard="7/5000")
    await daemon.ready()
    await scene.skips(other_shard=1)
    text = await succeeded(daemon, "status")
    assert "1 run left to other shards by CRANKER_SHARD=7/5000" in text.splitlines()[0]
    assert "not connected: nothing to turn" in text


async def test_a_fuse_that_a_program_owns_is_named_and_gets_nothing(scene, net):
    spoilt = [key.pubkey() for key in fuse_keys(scene.wallet)[:3]]
    for fuse in spoilt:
        await net.set_account(fuse, Account(900_000, b"", Pubkey(bytes([7]) * 32)))
    await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(50)
    assert [await net.balance(fuse) for fuse in spoilt] == [900_000] * 3
    assert f"{spoilt[0]} is owned by a program" in await succeeded(daemon, "status")


async def status_when(daemon, condition):
    async def met():
        status = json.loads(await succeeded(daemon, "status", "--json"))
        return condition(status) and status

    return await daemon.until(met)


async def test_a_rival_that_cannot_be_outbid_is_named_with_its_price(scene, net):
    run = await scene.open_endless()
    rival = await net.add_rival("pipelining", price=30_000)
    daemon = await scene.start(max_price=100)
    await daemon.ready()
    await daemon.until(lambda: daemon.events("run_skipped"))
    status = await status_when(daemon, lambda s: any(each["address"] for each in s["rivals"]))
    [seen] = [each for each in status["rivals"] if each["address"]]
    assert seen["address"] == str(rival) and 29_000 < seen["price_microlamports"] <= 30_001
    assert 0 < seen["turns"] <= (await net.books(rival)).turns_won
    assert seen["rewards_lamports"] == seen["turns"] * (await net.run_head(run)).turn_reward
    text = await succeeded(daemon, "status")
    assert str(rival) in text and "A backed-off run is not watched" in text


async def test_status_agrees_with_the_chain_also_after_a_restart(scene, net):
    daemon = scene.prepare(rpc_url=f"{net.rpc_url}/?api-key=s3cr3t-k3y")
    assert "no daemon is running" in await refusal(daemon, 1, "status")
    await net.place_runs(30, reward=100)
    await daemon.start()
    await scene.completes(await net.open_run(SINGLE))
    await scene.quiet()
    profit = (await scene.books()).profit_lamports
    status = await status_when(daemon, lambda s: s["last_hour"]["profit_lamports"] == profit)
    assert status["ok"] and status["run_counts"] == {"below_fee": 30} and status["rivals"] == []
    assert len(status["runs"]) == 30 and "s3cr3t" not in str(status)

    assert await daemon.stop() == 0
    books, stopped_at = await daemon.report(), int(daemon.clock.time())
    await daemon.start()
    await daemon.ready()
    await succeeded(daemon, "pause")
    status = await status_when(daemon, lambda s: s["paused"])
    assert status["last_day"]["profit_lamports"] == profit > 0
    assert status["last_day"]["profit_after_calls_lamports"] < books["profit_after_calls_lamports"]
    assert status["wallets"][0]["balance_lamports"] == await net.balance(scene.wallet)
    text = await succeeded(daemon, "status")
    assert text.startswith("Paused") and "cranker resume" in text.splitlines()[0]
    since = time.strftime("%H:%M:%S", time.gmtime(status["rivals_since"]))
    assert status["rivals_since"] >= stopped_at and f"on our runs since {since} UTC" in text
    assert "not watched" not in text
    assert "20 more" in text and "below_fee: its reward does not cover the fee" in text
