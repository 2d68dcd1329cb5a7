"""A hazard comes in spells, with calm between. Each lasts until it is cancelled, and cleans up."""

import asyncio
from contextlib import suppress

from cranker.localnet.stage import LocalnetError


async def spells(hazard, play, dice):
    while True:
        await asyncio.sleep(dice.expovariate(1 / 10))
        # A stranger's own transaction may fail, as after a rise in rent.
        with suppress(TimeoutError, LocalnetError):
            async with asyncio.timeout(dice.choice((1, 3, 10, 40))):
                await hazard(play, dice)


async def ever():
    await asyncio.Event().wait()
