"""What the operator does, at the worst of times."""

import asyncio
from contextlib import suppress

from cranker.chain.errors import ChainError
from cranker.chain.rpc.node import Node
from cranker.control.protocol import Refused
from cranker.treasury import withdrawals
from tests.daemon.scene import SINGLE
from tests.simulation.hazards.spells import ever

_RELOADS = (
    {"max_loss_per_hour": 20_000},
    {"min_profit": 10_000},
    {"max_price": 500},
    {"fuses": "off"},
    {"direct": "off"},
    {"shard": "1/2"},
    {"deny_models": SINGLE.address},
    {"send_rate": 5},
    {"max_loss": "plenty"},
)


async def pause(play, dice):
    marker = play.daemon.variables["state_dir"] / "paused"
    marker.touch()
    try:
        await ever()
    finally:
        marker.unlink()


async def reload(play, dice):
    await play.reload(**dice.choice(_RELOADS))


async def restore(play, dice):
    """Of a backup from before the storm."""
    await play.daemon.kill()
    await play.daemon.command("restore", play.backup)
    if not play.draw.has_history:  # nothing is left that shows where the books peaked
        play.daemon.limits.forget()


async def second_daemon(play, dice):
    """With the same key and new books, until it is killed."""
    other = play.scene.prepare(**play.variables)
    await other.start()
    if not play.draw.has_history:  # which alone tells each what the other has lost
        for each in play.scene.daemons:
            each.limits.excess_lamports[other] = play.variables["max_loss_per_hour"]
    try:
        await ever()
    finally:
        other.process.kill()


async def withdrawal(play, dice):
    """The same signed slip is handed over until the daemon says how it ended."""
    with suppress(ChainError):
        async with Node([play.net.rpc_url]) as node:
            terms = await withdrawals.quote(node, play.wallet, play.cold_wallet)
        slip = withdrawals.sign(play.wallet, terms, dice.randrange(1_000_000, 9_000_000))
        for _ in range(2):
            with suppress(OSError, Refused):
                await play.daemon.ask("withdraw", arguments=slip)
            await asyncio.sleep(dice.uniform(0, 3))
