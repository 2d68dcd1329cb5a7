"""What rivals and openers do."""

import asyncio

from cranker.localnet.rivals import KINDS
from cranker.localnet.stage import RunOrder
from tests.daemon.scene import SINGLE
from tests.simulation import strangers
from tests.simulation.hazards.spells import ever


async def rival(play, dice):
    kind, price = dice.choice(KINDS), dice.choice((0, 1_000, 8_000, 50_000))
    key = await play.net.add_rival(kind, price)
    try:
        await ever()
    finally:
        await play.net.remove_rival(key)


async def front_running(play, dice):
    """On the runs of so many openers that backing off does not keep the losses small."""
    key = await play.net.add_rival("front-runner")
    try:
        await asyncio.gather(*(strangers.open_bait(play.net) for _ in range(16)))
        await ever()
    finally:
        await play.net.remove_rival(key)


async def many_baits(play, dice):
    """Each blows a fuse, and they come faster than the fuses are free again."""

    async def bait():
        run, _ = await strangers.open_bait(play.net)
        await strangers.cancel(play.net, run)

    await asyncio.gather(*(bait() for _ in range(dice.choice((4, 20)))), return_exceptions=True)


async def pauper(play, dice):
    bait = await strangers.open_bait(play.net, dice.choice((40_000, 40_000, 2_000_000)))
    reward, gift = dice.choice((None, None, 12_000)), dice.choice((0, 0, 200_000))
    await strangers.swap_for_a_pauper(play.net, *bait, reward=reward, gift_lamports=gift)


async def cancellation(play, dice):
    run, _ = await strangers.open_bait(play.net)
    await asyncio.sleep(dice.choice((0, 0.5, 2)))
    await strangers.cancel(play.net, run, dice.choice((0, 0, 7_000, 200_000)))


async def late_copies(play, dice):
    await strangers.delay_copies(play.net, dice, dice.choice((0.1, 1.0)))


async def tickling(play, dice):
    await strangers.tickle(play.net)


async def churning(play, dice):
    await strangers.churn(play.net, SINGLE, new_keys=dice.random() < 0.5)


async def large_runs(play, dice):
    """In one slot, so that a node which streams them whole spends a small call budget."""
    runs = [play.net.stage.open_run(RunOrder(strangers.LARGE, max_tokens=1)) for _ in range(20)]
    await play.net.wait_slots(2)
    for run in runs:
        play.net.stage.close_run(run)
    await ever()
