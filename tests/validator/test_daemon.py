"""The unmodified daemon before real validators."""

import asyncio

import pytest
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.transaction import Transaction

from cranker import curta
from cranker.chain.keys.fuses import fuse_keys
from cranker.curta import ProgramError, RunState
from cranker.localnet.standin import runs
from cranker.localnet.standin.models import REFERENCE_REWARD, standin_model
from cranker.localnet.standin.oracle import upcoming_turns
from tests.support.daemon import Daemon

DEPOSIT = 10**9
EXPIRY_SLOTS = 250  # a blockhash's 150, and time for the daemon to be sure

# What a turn that arrives out of order can meet. Any other failure is the daemon's mistake.
OUT_OF_ORDER = {ProgramError.STALE_TURN, ProgramError.INVALID_STATE}


@pytest.fixture
async def daemon(validator, tmp_path):
    async with Daemon(validator, await validator.new_wallet(DEPOSIT), tmp_path) as started:
        await started.ready()
        yield started
        print(started.output[-20_000:])


async def reach(net, daemon, run, condition):
    async def reached():
        head = await net.run_head(run)
        return condition(head) and head

    return await daemon.until(reached, timeout_s=240)


async def complete(net, daemon, run):
    return await reach(net, daemon, run, lambda head: head.state is RunState.COMPLETE)


async def assert_rehearsed(daemon, turns):
    """A few turns are probed while a large model loads."""
    assert await daemon.metric("cranker_planned_turns_total", planner="rehearsal") > 0.9 * turns
    assert await daemon.metric("cranker_rehearsal_working") == 1


async def all_booked(net, daemon):
    """What a blown fuse left behind stays in flight until it expires, however slow the slots."""
    last_slot = await net.slot() + EXPIRY_SLOTS

    async def none_in_flight():
        assert await net.slot() <= last_slot, "transactions outlived their blockhash"
        return await daemon.metric("cranker_transactions_in_flight") == 0

    await daemon.until(none_in_flight, timeout_s=400)


async def closed_books(net, daemon):
    """Stops the daemon, and checks its books against the validator's history and balances."""
    await all_booked(net, daemon)
    assert await daemon.stop() == 0
    books = await net.books(daemon.wallets)
    print(books.totals(), dict(books.failures))
    assert await daemon.totals() == books.totals()
    [wallet] = daemon.wallets
    held = sum([await net.balance(key) for key in (wallet, *fuse_keys(wallet))])
    assert held - DEPOSIT == books.profit_lamports
    return books


async def test_runs_complete_by_rehearsal_within_our_limits(validator, daemon):
    lengths = {"stories15M": 1, "stories260K": 6, "sections40": 1, "quick": 10}
    opened = [await validator.open_run(name, max_tokens=count) for name, count in lengths.items()]
    turns = sum([(await complete(validator, daemon, run)).turns for run in opened])
    await assert_rehearsed(daemon, turns)

    books = await closed_books(validator, daemon)
    assert (books.turns_won, books.rewards_lamports) == (turns, turns * REFERENCE_REWARD)
    assert books.failures.keys() <= OUT_OF_ORDER
    assert books.profit_lamports > 0
    fuses = {key.pubkey() for key in fuse_keys(daemon.wallets[0])}
    assert {entry.signer for entry in books.entries if entry.turns_won} <= fuses


async def test_a_poor_run_is_left_unstarved_and_finished_once_funded(validator, daemon):
    cost = runs.turn_cost(REFERENCE_REWARD)
    run = await validator.open_run("sections40", max_tokens=1, budget=5 * cost + 1)
    await reach(validator, daemon, run, lambda head: head.turns == 5)
    await validator.wait_slots(5)
    assert (await validator.run_head(run)).state is RunState.RUNNING

    await validator.fund_run(run, 100 * cost)
    head = await complete(validator, daemon, run)
    await validator.close_run(run)
    assert (await closed_books(validator, daemon)).turns_won == head.turns


async def outrun(net, rival, run, count):
    """Sends turns from the head to beyond any pipeline, at prices that nobody would match."""
    head = await net.rpc.data(run, curta.RUN_HEAD_BYTES, "processed")
    turns = upcoming_turns(standin_model("sections40"), run, head, count, cranker=rival.pubkey())
    payer, blockhash = rival.pubkey(), await net.rpc.blockhash()
    for place, turn in enumerate(turns):
        budget = [set_compute_unit_limit(1_400_000), set_compute_unit_price(50_000 - 10 * place)]
        signed = Transaction.new_signed_with_payer([*budget, turn], payer, [rival], blockhash)
        await net.rpc.send(signed)
        await asyncio.sleep(0.005)


async def test_a_rival_causes_stale_turns_and_the_daemon_goes_on(validator, daemon):
    rival = await validator.new_wallet()
    # On this model only an index that has been passed gives StaleTurn, never a future one.
    run = await validator.open_run("sections40", max_tokens=5)
    await reach(validator, daemon, run, lambda head: head.turns >= 5)

    async def beaten():
        await outrun(validator, rival, run, 40)
        await validator.wait_slots(2)
        return await daemon.metric("cranker_turns_total", outcome="lost")

    await daemon.until(beaten)
    head = await complete(validator, daemon, run)
    ours, theirs = await closed_books(validator, daemon), await validator.books(rival)
    assert ours.failures[ProgramError.STALE_TURN] > 0
    assert ours.turns_won + theirs.turns_won == head.turns
    last_win = [max(e.slot for e in books.entries if e.turns_won) for books in (theirs, ours)]
    assert last_win[0] < last_win[1]


async def test_an_upgrade_in_mid_run_is_survived(validator, daemon):
    run = await validator.open_run("stories15M", max_tokens=12)
    await reach(validator, daemon, run, lambda head: head.turns >= 5)
    upgraded_slot = await validator.upgrade_program()
    head = await complete(validator, daemon, run)
    await assert_rehearsed(daemon, head.turns)

    books = await closed_books(validator, daemon)
    assert books.turns_won == head.turns
    won_slots = [entry.slot for entry in books.entries if entry.turns_won]
    assert won_slots[0] < upgraded_slot < won_slots[-1]
    await validator.upgrade_program(1)  # for the tests that follow
