"""What others do to the wallet and its fuses."""

from solders.pubkey import Pubkey

from tests.simulation import strangers
from tests.simulation.hazards.spells import ever


async def dust(play, dice):
    await strangers.dust(play.net, play.wallet, dice.choice((1, 4)), fuses_too=True)


async def deposit(play, dice):
    await play.net.fund(play.wallet, dice.choice((1_000_000, 50_000_000)))


async def emptied_wallet(play, dice):
    """By someone with the key, who puts it back."""
    stage, wallet = play.net.stage, play.wallet.pubkey()
    left_lamports = dice.choice((900_000, 1_500_000, 3_000_000))
    lamports = play.net.cluster.bank.block.balance(wallet) - left_lamports
    stage.pay(play.wallet, play.cold_wallet, max(1, lamports))
    try:
        await ever()
    finally:
        stage.pay(stage.faucet, wallet, max(1, lamports))


async def spoilt_fuses(play, dice):
    """A program owns them, so they can pay no fee."""
    play.assign_fuses(play.net.program_id)
    try:
        await ever()
    finally:
        play.assign_fuses(Pubkey.default())
