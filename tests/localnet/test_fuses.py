"""What a fuse relies on: the fee payer's rules, and books that see an operator whole."""

import pytest
from solders.keypair import Keypair
from solders.message import Message
from solders.transaction import VersionedTransaction

from cranker.chain.keys.fuses import fuse_keys
from tests.localnet.client import payment

RENT, REWARD, PRICE = 650_240, 20_000, 1_000
FEE = 5_000 + 1_400
UNDER_RENT = {"InsufficientFundsForRent": {"account_index": 0}}
OUT_OF_UNITS = "ComputationalBudgetExceeded"


async def fused(rpc, fuse, wallet, turn, lamports=REWARD - FEE):
    return await rpc.sign(fuse, [turn, payment(fuse, wallet.pubkey(), lamports)], price=PRICE)


async def test_a_fuse_blows_once_and_its_operator_has_one_set_of_books(localnet, rpc):
    wallet, fuse = await localnet.new_wallet(), Keypair()
    run = await localnet.open_run()
    before = await localnet.balance(wallet)
    await rpc.land(await rpc.sign(wallet, [payment(wallet, fuse.pubkey(), RENT + FEE)]))
    turns = await rpc.turns(fuse, run, 4)
    won, early, behind = [await fused(rpc, fuse, wallet, turns[n]) for n in (0, 2, 1)]
    assert (await rpc.land(won))["err"] is None
    assert await localnet.balance(fuse) == RENT + FEE
    assert (await rpc.land(early))["err"]
    await rpc.send(behind)
    assert await rpc.never_lands(behind)

    sweep = [payment(fuse, wallet.pubkey(), RENT)]
    message = Message.new_with_blockhash(sweep, wallet.pubkey(), await rpc.blockhash())
    assert (await rpc.land(VersionedTransaction(message, [wallet, fuse])))["err"] is None
    books = await localnet.books(wallet)
    assert books.profit_lamports == await localnet.balance(wallet) - before
    assert (books.turns_won, books.rewards_lamports) == (1, REWARD)
    assert (books.landed, books.failed, books.funding_lamports) == (2, 1, 15_000)
    assert books.wasted_lamports == FEE + 15_000
    assert [entry.run for entry in books.entries] == [None, run, run, None]

    await localnet.withdraw(wallet, 10**6)
    assert (await localnet.books(wallet)).totals() == books.totals()


async def test_what_waits_behind_a_blown_fuse_is_dropped_free_at_execution(localnet, rpc):
    wallet, fuse = await localnet.new_wallet(), await localnet.new_wallet(RENT + FEE)
    turns = await rpc.turns(fuse, await localnet.open_run(), 5)
    line = [await fused(rpc, fuse, wallet, turn) for turn in turns[1:]]
    await localnet.set_faults(price_floor=PRICE + 1)
    for transaction in line:
        await rpc.send(transaction)
    await localnet.wait_slots(3)
    await localnet.clear_faults()
    await localnet.wait_slots(3)
    books = await localnet.books(fuse)
    assert (books.landed, books.failed, books.fees_lamports) == (1, 1, FEE)
    assert await localnet.balance(fuse) == RENT


async def test_a_gift_to_a_fuse_and_a_shared_payout_address_join_no_books(localnet, rpc):
    wallet, other = await localnet.new_wallet(), await localnet.new_wallet()
    fuse, cold = fuse_keys(wallet)[0].pubkey(), Keypair().pubkey()
    for payer, to in [(wallet, fuse), (wallet, cold), (other, fuse), (other, cold)]:
        await rpc.land(await rpc.sign(payer, [payment(payer, to, RENT)]))
    books = await localnet.books(wallet)
    assert [entry.signer for entry in books.entries] == [wallet.pubkey()] * 2
    assert (books.rewards_lamports, books.profit_lamports) == (0, -2 * 5_000)


async def test_a_fuse_refilled_by_a_turn_counts_for_the_wallet(localnet, rpc):
    wallet, run = await localnet.new_wallet(), await localnet.open_run()
    first, second = fuse_keys(wallet)[:2]
    before = await localnet.balance(wallet)
    await rpc.land(await rpc.sign(wallet, [payment(wallet, first.pubkey(), 2 * RENT + 2 * FEE)]))
    [turn] = await rpc.turns(first, run, 1)
    refill = payment(first, second.pubkey(), RENT + FEE)
    assert (await rpc.land(await rpc.sign(first, [turn, refill], price=PRICE)))["err"] is None
    [turn] = await rpc.turns(second, run, 1)
    assert (await rpc.land(await fused(rpc, second, wallet, turn)))["err"] is None
    books = await localnet.books(wallet)
    held = sum([await localnet.balance(account) for account in (wallet, first, second)])
    assert (books.turns_won, books.fees_lamports) == (2, 5_000 + 2 * FEE)
    assert books.profit_lamports == held - before


async def test_a_payer_that_cannot_pay_on_arrival_does_not_wait_for_funds(localnet, rpc):
    fuse = await localnet.new_wallet(RENT + FEE - 1)
    turn = await rpc.turn(fuse, await localnet.open_run(), price=PRICE)
    await localnet.set_faults(price_floor=PRICE + 1)
    await rpc.send(turn)
    await localnet.wait_slots(3)
    await localnet.fund(fuse, 1)
    await localnet.clear_faults()
    assert await rpc.never_lands(turn)
    assert (await rpc.land(turn))["err"] is None


@pytest.mark.parametrize(
    ("faults", "float_lamports", "moved", "error"),
    [
        ({}, FEE, REWARD + 1, UNDER_RENT),
        ({"withhold_rewards": True}, FEE, REWARD - FEE, UNDER_RENT),
        ({"withhold_rewards": True}, FEE, RENT + 1, {"InstructionError": [3, {"Custom": 1}]}),
        ({"withhold_rewards": True}, FEE + 7, 7, None),
        ({"resource_fee": 100}, 160_000, 100_000, UNDER_RENT),
        ({"resource_fee": 100}, 160_000, 20_000, None),
        ({"extra_units": 1_400_000}, FEE, 7, {"InstructionError": [2, OUT_OF_UNITS]}),
    ],
)
async def test_a_transfer_that_does_not_fit_fails_and_pays(
    localnet, rpc, faults, float_lamports, moved, error
):
    wallet, fuse = await localnet.new_wallet(), await localnet.new_wallet(RENT + float_lamports)
    run = await localnet.open_run(reward=10**6 if moved > RENT else REWARD)
    before = await localnet.balance(wallet)
    await localnet.set_faults(**faults)
    [turn] = await rpc.turns(fuse, run, 1)
    assert (await rpc.land(await fused(rpc, fuse, wallet, turn, moved)))["err"] == error
    books = await localnet.books(wallet)
    assert (await localnet.run_head(run)).turns == books.turns_won == (error is None)
    assert await localnet.balance(wallet) - before == (0 if error else moved)
    gained = await localnet.balance(fuse) - RENT - float_lamports + (0 if error else moved)
    assert gained == books.profit_lamports
    assert books.fees_lamports >= FEE


@pytest.mark.localnet(epoch_slots=8)
async def test_a_payer_that_a_rise_in_rent_leaves_short_makes_a_no_op(localnet, rpc):
    wallet, fuse = await localnet.new_wallet(), await localnet.new_wallet(RENT + FEE)
    [turn] = await rpc.turns(fuse, await localnet.open_run(), 1)
    await localnet.set_faults(no_ops=1.0)
    await localnet.change_rent(6_960)
    assert (await rpc.land(await fused(rpc, fuse, wallet, turn)))["err"] == UNDER_RENT
    assert await localnet.balance(fuse) == RENT + FEE
    assert (await localnet.books(fuse)).landed == 0
