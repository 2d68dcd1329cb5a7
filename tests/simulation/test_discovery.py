"""Finding runs, and noticing what becomes of them."""

import asyncio
from dataclasses import replace

import pytest

from cranker.curta import RunState
from cranker.localnet.standin.runs import PROMPT, full_budget, run_bytes, turn_cost
from tests.daemon.scene import QUICK, SINGLE, turns_in

NEVER = 3_600


async def test_new_runs_are_found_with_no_scan_due_even_at_an_address_used_before(scene, net):
    await scene.start(scan_interval=NEVER)
    await scene.subscribed()

    await net.set_faults(disabled_methods=["getProgramAccounts"])
    run = await net.open_run()
    await scene.completes(run)
    await net.close_run(run)
    await net.open_run(address=run, seed=1)
    await scene.completes(run)
    await net.close_run(run)

    # Turned in the slot that opens it, a run never matches the subscription's filter.
    await net.clear_faults()
    await asyncio.gather(net.open_run(address=run, seed=2), net.turn_run(run))
    await scene.completes(run)

    # A silence too short to end the connection loses notifications all the same.
    await net.wait_slots(15)
    await net.set_faults(ws_quiet=True)
    unannounced = await net.open_run()
    await net.wait_slots(15)
    await net.clear_faults()
    await scene.completes(unannounced)

    _, books = await scene.close_books()
    assert books.turns_won == 4 * turns_in(QUICK, 2) - 1


async def test_runs_are_dropped_when_they_end_and_taken_up_again_when_funded(scene, net):
    short = 3 * turn_cost(20_000) + 1
    starved = await net.open_run(SINGLE, budget=short)
    await scene.start(scan_interval=1)

    async def turns(run):
        return (await net.run_head(run)).turns

    await scene.at_least(3, lambda: turns(starved))
    for end in (net.cancel_run, net.close_run):  # one at a time, as either fills the wallet's units
        run = await scene.open_endless(opener=await net.new_wallet())
        await scene.at_least(3, lambda run=run: turns(run))
        await end(run)
    await scene.skips(turning=0)
    await scene.quiet()
    sent = await scene.calls("sendTransaction")
    await scene.more(2, lambda: scene.calls("getProgramAccounts"))
    assert await scene.calls("sendTransaction") == sent
    assert await turns(starved) == 3

    await net.fund_run(starved, full_budget(SINGLE, PROMPT, 2) - short)
    await scene.completes(starved)
    await scene.close_books()


@pytest.mark.localnet(slices_notifications=False)
async def test_a_ten_mebibyte_run_is_turned_without_being_streamed(scene, net):
    model = replace(QUICK, name="huge", config=replace(QUICK.config, vocab_size=1_310_000))
    model = replace(model, turn_units=SINGLE.turn_units)
    size = run_bytes(model, PROMPT, 1)
    assert 10 * 2**20 - 8_192 < size <= 10 * 2**20
    await scene.start(scan_interval=NEVER)
    await scene.subscribed()

    await scene.completes(await net.open_run(model, max_tokens=1))

    _, books = await scene.close_books()
    # This node ignores dataSlice in notifications. Only the opening one may carry the account.
    copies = await scene.count("ws_bytes") // (size * 4 // 3)
    assert copies == 1 < len({entry.slot for entry in books.entries})


async def test_among_ten_thousand_runs_the_one_that_pays_is_turned_and_the_rest_cost_no_calls(
    scene, net
):
    await net.place_runs(9_500, state=RunState.COMPLETE)
    await net.place_runs(500, reward=4_000)
    run = await net.open_run()
    await scene.start()
    await scene.completes(run)
    await scene.subscribed()
    await scene.quiet()
    await scene.skips(below_fee=500, turning=0)
    await net.wait_slots(25)

    calls, slot = await scene.calls(), await net.slot()
    slots = await net.wait_slots(75) - slot
    assert await scene.calls() - calls <= slots // 12
    _, books = await scene.close_books()
    assert {entry.run for entry in books.entries if entry.run} == {run}


async def test_a_daemon_that_cannot_scan_says_so_and_is_not_ready(scene, net):
    await net.set_faults(disabled_methods=["getProgramAccounts"])
    run = await net.open_run()
    daemon = await scene.start()

    await daemon.until(lambda: daemon.events("scan_failed"))
    status, why = await daemon.get("/readyz")
    assert (status, "no endpoint can scan" in why) == (503, True)
    assert (await daemon.get("/healthz"))[0] == 200

    await net.clear_faults()
    await daemon.ready()
    await scene.completes(run)
    await scene.close_books()


@pytest.mark.parametrize(
    "fault", [{"ws_quiet": True}, {"ws_refuse": True}, {"disabled_methods": ["programSubscribe"]}]
)
async def test_polling_takes_over_from_a_websocket_that_fails(scene, net, fault):
    await net.set_faults(**fault)
    daemon = await scene.start(scan_interval=NEVER)
    await daemon.ready()

    await scene.completes(await net.open_run(SINGLE, max_tokens=4))

    # Without back-off there would be a connection every third slot.
    assert await scene.count("ws_connections") <= 10
    await scene.close_books()
