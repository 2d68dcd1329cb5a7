"""Calls and bytes are money too."""

import asyncio

import pytest

from cranker.model.constants import BYTES_A_CALL
from tests.daemon.scene import SINGLE, two_turns_a_slot
from tests.simulation import strangers

streams_whole_accounts = pytest.mark.localnet(slices_notifications=False)


async def spent_calls(scene):
    downloaded = await scene.count("ws_bytes") + await scene.count("http_bytes")
    return await scene.calls() + downloaded // BYTES_A_CALL


@pytest.mark.parametrize(
    "_", [pytest.param(0, id="old node", marks=streams_whole_accounts), pytest.param(0, id="new")]
)
async def test_runs_that_open_and_close_cost_a_bounded_amount_and_are_named(scene, net, _):
    budget = 1_000
    daemon = await scene.start(call_budget_per_hour=budget)
    await scene.subscribed()
    net.spawn(strangers.churn(net, strangers.LARGE))
    [warning] = await daemon.until(lambda: daemon.events("call_budget_low"))
    assert warning["opener"] == str(net.stage.opener.pubkey())
    await scene.completes(await net.open_run(SINGLE, opener=await net.new_wallet()))
    assert await spent_calls(scene) < 2 * budget
    before = await spent_calls(scene)
    await asyncio.sleep(30)
    assert await spent_calls(scene) - before < 60
    status = await daemon.ask("status", arguments={})
    assert "CRANKER_CALL_BUDGET_PER_HOUR" in status["summary"]


@streams_whole_accounts
async def test_new_runs_are_taken_up_at_once_again_when_the_budget_has_recovered(scene, net):
    daemon = await scene.start(call_budget_per_hour=1_000)
    churning = net.spawn(strangers.churn(net, strangers.LARGE))
    await daemon.until(lambda: daemon.events("call_budget_low"))
    churning.cancel()
    await asyncio.sleep(1_800)
    assert daemon.events("call_budget_recovered")
    await net.open_run(SINGLE)
    await asyncio.sleep(2)
    assert await scene.won()


async def test_turns_that_pay_spend_none_of_it(scene, net):
    await scene.open_endless()
    daemon = await scene.start(call_budget_per_hour=1_000)
    await scene.at_least(800, scene.calls)
    assert not daemon.events("call_budget_low")


async def test_websocket_bytes_are_counted_in_the_metrics_and_the_books(scene, net):
    daemon = await scene.start()
    await asyncio.sleep(600.1)
    counted = await daemon.metric("cranker_downloaded_bytes_total", transport="websocket")
    assert counted == pytest.approx(await scene.count("ws_bytes"), rel=0.001)
    assert await daemon.metric("cranker_downloaded_bytes_total", transport="http") == (
        await scene.count("http_bytes")
    )
    report, _ = await scene.close_books()
    assert report["calls_by_method"]["websocketData"] == counted // BYTES_A_CALL > 5


async def test_waking_before_the_network_does_makes_few_calls(scene, net):
    await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(10)
    daemon.process.suspend()
    daemon.set_online(False)
    await asyncio.sleep(5)
    daemon.process.wake()
    await asyncio.sleep(1)
    assert await daemon.metric("cranker_rpc_errors_total") < 100


async def test_work_that_never_pays_stops_when_the_budget_is_spent_and_resumes(scene, net):
    await net.set_faults(drop_sends=1.0)
    await scene.open_endless()
    daemon = await scene.start(call_budget_per_hour=1_000)
    await daemon.until(lambda: daemon.events("sending_halted"), 600)
    await scene.halts("call_budget")
    await asyncio.sleep(600)
    assert await spent_calls(scene) < 1_000 + 1_400 * 1_200 / 3_600
    await net.clear_faults()
    await daemon.until(scene.won, 600)
    await scene.wins(50)


@two_turns_a_slot
async def test_a_standby_keeps_to_it_and_books_the_rest_when_it_takes_over(scene, net):
    run = await scene.open_endless()
    first = await scene.start()
    await scene.wins(20)
    url, _ = await net.add_endpoint()
    second = await scene.start(rpc_url=url, call_budget_per_hour=1_000)
    await scene.wins(800)
    assert await scene.calls(endpoint=1) < 400 and not second.events("call_budget_low")

    await first.kill()
    await second.until(lambda: second.events("taking_over"), 30)
    await net.cancel_run(run)
    await asyncio.sleep(60)
    await scene.close_books(second)


async def test_settling_what_it_was_told_to_spends_none_of_it(scene, net):
    for _ in range(60):
        await net.cancel_run(await net.open_run(SINGLE, max_tokens=1))
    daemon = await scene.start(
        call_budget_per_hour=1_000, settle_models=SINGLE.address, settle_grace=0
    )
    await asyncio.sleep(120)
    assert (await scene.books()).landed == 60
    assert not daemon.events("call_budget_low")
