import json
import time

from tests.daemon.scene import SINGLE
from tests.support.commands import refusal, started, succeeded


async def status_when(daemon, condition):
    async def met():
        status = json.loads(await succeeded(daemon, "status", "--json"))
        return condition(status) and status

    return await daemon.until(met)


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
    books, stopped_at = await daemon.report(), int(time.time())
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

    async with started(daemon, "status", "--watch", "--json") as watcher:
        assert json.loads(await watcher.stdout.readline())["paused"]
        await daemon.kill()
        assert await watcher.wait() == 1
