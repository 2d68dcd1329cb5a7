"""What a fuse relies on, played on any cluster. Balances are given above its own rent minimum."""

import asyncio

from solders.keypair import Keypair
from solders.system_program import transfer
from solders.transaction import Transaction

from cranker import curta
from cranker.localnet.standin.models import REFERENCE_REWARD
from tests.conformance.scene import FEE, MODEL, Scene
from tests.support.validator_rpc import poll

PROFIT = REFERENCE_REWARD - FEE
SLOTS_TO_LAND = 4


def payment(payer, receiver, lamports):
    return transfer(
        {"from_pubkey": payer.pubkey(), "to_pubkey": receiver.pubkey(), "lamports": lamports}
    )


async def play_fuses(net, rpc):
    """Name to outcome: the errors of what landed, and what the fuse and its wallet then hold."""
    rent = await rpc.call("getMinimumBalanceForRentExemption", 0)
    wallet, fuse, outcomes = Keypair(), Keypair(), {}
    run, *_ = await asyncio.gather(
        net.open_run(MODEL.name, max_tokens=1), net.fund(wallet, rent), net.fund(fuse, rent + FEE)
    )
    scene = Scene(run, await rpc.data(run, curta.RUN_HEAD_BYTES), await rpc.blockhash())

    def fused(index, moved=PROFIT, nonce=0):
        turn = scene.instructions(index, fuse.pubkey(), nonce=nonce)
        instructions = [*turn, payment(fuse, wallet, moved)]
        return Transaction.new_signed_with_payer(
            instructions, fuse.pubkey(), [fuse], scene.blockhash
        )

    async def note(name, statuses):
        outcomes[name] = {
            "errors": [status["err"] for status in statuses if status],
            "fuse": await rpc.balance(fuse.pubkey()) - rent,
            "wallet": await rpc.balance(wallet.pubkey()) - rent,
            "turns": (await net.run_head(run)).turns,
        }

    async def land(name, transaction):
        await note(name, [await rpc.land(transaction)])

    async def send_once(name, *transactions, one_lands=False):
        def statuses():
            return rpc.statuses(each.signatures[0] for each in transactions)

        async def one_landed():
            return any(await statuses())

        await asyncio.gather(*map(rpc.send, transactions))
        if one_lands:
            await poll(one_landed)
        await rpc.reach(await rpc.slot() + SLOTS_TO_LAND, "confirmed")
        await note(name, await statuses())

    await land("a fuse that its fee leaves at exactly rent", fused(0))
    await land("a transfer that leaves a fuse under rent", fused(1, REFERENCE_REWARD + 1))

    waiting = fused(1)
    await send_once("a blown fuse", waiting)
    await net.fund(fuse, FEE - 1)
    await send_once("a fuse one lamport short", waiting)
    await net.fund(fuse, 1)
    await land("the same turn once its fuse is refilled", waiting)

    await land("a transfer of more than a fuse holds", fused(2, 2 * rent))
    await net.fund(fuse, FEE)
    stale = [fused(0, nonce=nonce) for nonce in range(1, 9)]
    await send_once("stale turns on one fee", *stale, one_lands=True)
    return outcomes
