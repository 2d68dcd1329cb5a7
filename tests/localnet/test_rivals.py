import asyncio
from dataclasses import replace

import pytest

from cranker.curta import RunState
from cranker.localnet.handle import LocalnetError, RunOrder
from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.runs import PROMPT, full_budget


async def until_turn(net, run, turns):
    async with asyncio.timeout(120):
        while (await net.run_head(run)).turns < turns:
            await net.wait_slots(1)


async def test_an_eager_rival_takes_one_turn_a_slot_of_runs_opened_later(localnet, rpc):
    rival = await localnet.add_rival("eager", price=700)
    run = await localnet.open_run(max_tokens=1)
    await until_turn(localnet, run, 6)
    await localnet.wait_slots(2)
    books = await localnet.books(rival)
    assert (books.turns_won, books.failed, books.fees_lamports) == (6, 0, 6 * 5_980)
    assert all(turns == {rival: 1} for turns in (await localnet.stats()).turns.values())
    history = await rpc.call("getSignaturesForAddress", str(run), {"commitment": "confirmed"})
    assert len(history) == 1 + 6


async def test_a_pipelining_rival_fills_the_account_and_keeps_its_order(localnet):
    full_turns = replace(standin_model("quick"), name="full", turn_units=1_360_000)
    run = await localnet.open_run(full_turns, max_tokens=8)
    rival = await localnet.add_rival("pipelining")
    await until_turn(localnet, run, 48)
    assert max(turns[rival] for turns in (await localnet.stats()).turns.values()) == 8
    assert (await localnet.books(rival)).failed == 0


async def test_a_pipelining_rival_recovers_from_forks_and_an_upgrade(localnet):
    # Half of its budget, so that the run cannot end before the upgrade.
    half = full_budget(standin_model("quick"), PROMPT, 100) // 2
    run = await localnet.open_run(max_tokens=100, budget=half)
    _, rival = await asyncio.gather(localnet.dead_fork(), localnet.add_rival("pipelining"))
    await localnet.upgrade_program()
    assert (await localnet.run_head(run)).turns < 600
    await localnet.fund_run(run, half)
    await until_turn(localnet, run, 600)
    assert (await localnet.books(rival)).turns_won == 600


async def test_an_escalating_rival_raises_its_price_up_to_its_cap(localnet):
    run = await localnet.open_run(max_tokens=3)
    await localnet.add_rival("front-runner")
    rival = await localnet.add_rival("escalating", price=1_000, max_price=5_000)
    await until_turn(localnet, run, 6)
    prices = [entry.price for entry in (await localnet.books(rival)).entries]
    assert prices[:5] == [1_000, 2_000, 4_000, 5_000, 5_000]


async def test_a_front_runner_takes_every_turn_on_its_runs_only(localnet):
    hunted, free = await asyncio.gather(localnet.open_run(), localnet.open_run())
    hunter = await localnet.add_rival("front-runner", runs=[hunted])
    victim = await localnet.add_rival("pipelining")
    await asyncio.gather(until_turn(localnet, hunted, 12), until_turn(localnet, free, 12))
    assert (await localnet.books(hunter)).turns_won == 12
    entries = (await localnet.books(victim)).entries
    assert {entry.run for entry in entries if entry.turns_won} == {free}


async def test_an_opener_cancels_under_a_waiting_turn_and_reopens_the_address(localnet, rpc):
    wallet = await localnet.new_wallet()
    run = await localnet.open_run(cancel_when_waiting=1)
    assert (await rpc.land(await rpc.turn(wallet, run)))["err"]["InstructionError"][1] == {
        "Custom": 6007
    }
    cancelled = await localnet.run_head(run)
    assert cancelled.state is RunState.CANCELLED
    with pytest.raises(LocalnetError, match="closed"):
        await localnet.open_run(address=run)
    await localnet.close_run(run)
    assert await localnet.account(run) is None
    assert await localnet.open_run(address=run, budget=100_000) == run
    await asyncio.gather(localnet.turn_run(run, 2), localnet.fund_run(run, 5))
    reopened = await localnet.run_head(run)
    assert reopened.opened_slot > cancelled.opened_slot
    assert (reopened.turns, reopened.budget_deposited) == (2, 100_005)


async def test_a_steady_opener_replaces_finished_runs_and_closes_old_ones(localnet):
    first = await localnet.keep_runs_open(6, [RunOrder(max_tokens=1)])
    await localnet.add_rival("pipelining")
    async with asyncio.timeout(120):
        while await localnet.account(first[0], 0):
            await localnet.wait_slots(1)
    assert len({entry.run for entry in (await localnet.books()).entries}) > 16
