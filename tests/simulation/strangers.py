"""What strangers do to a daemon. Scenarios call these, and seeds draw them."""

import asyncio
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from cranker.chain.keys.fuses import fuse_keys
from cranker.curta import RunState
from cranker.localnet.books import turn_calls
from cranker.localnet.stage import LocalnetError, RunOrder, run_head
from tests.daemon.scene import ENDLESS, ENDLESS_TOKENS, SINGLE

FAILING = replace(SINGLE, name="fails-at-1", failing_turn=1)
# A fifth of the largest run, since the localnet takes its time over each.
LARGE = replace(SINGLE, name="large", config=replace(SINGLE.config, vocab_size=262_000))


def is_running(net, run):
    head = run_head(net.cluster.bank.block, run)
    return head is not None and head.state is RunState.RUNNING


async def before_a_turn(net, run, act):
    """Call `act` with the next transaction that turns `run`, just before a leader runs it."""
    done = asyncio.get_running_loop().create_future()

    def look(parsed, _space):
        if not done.done() and any(call.accounts[1] == run for call in turn_calls(parsed)):
            try:
                done.set_result(act(parsed))
            except LocalnetError as error:
                done.set_exception(error)

    net.cluster.before_execution.append(look)
    try:
        async with asyncio.timeout(60):
            await done
    finally:
        net.cluster.before_execution.remove(look)


async def open_bait(net, reward=40_000):
    """A stranger's run that pays enough to be preferred to others."""
    opener = await net.new_wallet()
    run = await net.open_run(ENDLESS, max_tokens=ENDLESS_TOKENS, reward=reward, opener=opener)
    return run, opener


async def swap_for_a_pauper(net, run, opener, *, reward=None, gift_lamports=0):
    """Close the run under its next turn, and open its address again with a budget of 1.

    With a `reward`, the new run pays that. The gift goes to whoever pays for the turn.
    """

    def swap(parsed):
        if gift_lamports:
            net.stage.pay(net.stage.faucet, parsed.payer, gift_lamports)
        terms = {"reward": reward} if reward else {"budget": 1}
        net.stage.close_run(run)
        net.stage.open_run(RunOrder(ENDLESS, ENDLESS_TOKENS, opener=opener, **terms), run)

    await before_a_turn(net, run, swap)


async def cancel(net, run, gift_lamports=0):
    """Cancel the run under its next turn, after a gift to whoever pays for that."""

    def spring(parsed):
        if gift_lamports:
            net.stage.pay(net.stage.faucet, parsed.payer, gift_lamports)
        if is_running(net, run):
            net.stage.cancel_run(run)

    await before_a_turn(net, run, spring)


async def outgrow_the_limit(net, run):
    """Have the run's turns take just so many more units that the next one's transfer runs out."""

    def grow(parsed):
        cluster = net.cluster
        spare = parsed.terms.compute_limit - cluster.bank.execute(parsed, cluster.faults, {}).units
        extra = spare // len(turn_calls(parsed)) + 1
        cluster.faults = replace(cluster.faults, extra_units=extra, extra_units_runs=[str(run)])

    await before_a_turn(net, run, grow)


async def tickle(net):
    """Add a lamport, in every slot, to a run that looks worth turning and cannot be turned."""
    run = await net.open_run(FAILING, opener=await net.new_wallet())
    while True:
        await net.cluster.next_block()
        if not is_running(net, run):
            return
        net.stage.fund_run(run, 1)


async def churn(net, model, *, new_keys=False):
    """Open a run in every other slot, and close each two slots later."""
    opener = None
    while True:
        if new_keys:
            opener = net.stage.new_key()
            net.stage.pay(net.stage.faucet, opener.pubkey(), 100 * 10**9)
        run = net.stage.open_run(RunOrder(model, max_tokens=1, opener=opener))
        await net.wait_slots(2)
        net.stage.close_run(run)


async def dust(net, wallet, per_slot, *, fuses_too=False):
    """Send a lamport at a time to those of its accounts that exist."""
    keys = [wallet, *(fuse_keys(wallet) if fuses_too else ())]
    while True:
        await net.cluster.next_block()
        held = [key.pubkey() for key in keys if net.cluster.bank.block.balance(key.pubkey())]
        for number in range(per_slot):
            net.stage.pay(net.stage.faucet, held[number % len(held)], 1)


@contextmanager
def sends_held_back(net):
    """Nothing that is sent meanwhile reaches a leader. Yields the calls that would pass it on."""
    cluster, held = net.cluster, []
    forward = cluster.forward
    cluster.forward = lambda parsed, *_, **__: held.append(partial(forward, parsed))
    try:
        yield held
    finally:
        cluster.forward = forward


async def delay_copies(net, dice, share=1.0):
    """Keep a copy of what leaders are sent, and hand it to one of them 30 to 140 slots later."""
    cluster, loop, seen = net.cluster, asyncio.get_running_loop(), set()

    def keep(parsed):
        if parsed.signature not in seen and dice.random() < share:
            loop.call_later(dice.uniform(30, 140) * net.profile.slot_s, cluster.forward, parsed)
        seen.add(parsed.signature)

    net.referee.on_sent.append(keep)
    try:
        await asyncio.Event().wait()
    finally:
        net.referee.on_sent.remove(keep)
