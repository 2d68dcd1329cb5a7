"""`cranker wallet sweep`, against fuses that the test fills."""

import asyncio

import pytest
from solders.account import Account
from solders.system_program import transfer
from solders.transaction import Transaction

from cranker.chain.keys.fuses import fuse_keys
from cranker.chain.rpc.node import Node
from cranker.ledger.storage.database import locked
from cranker.localnet.handle import SOL
from tests.ledger.samples import address
from tests.support.waiting import until

pytestmark = pytest.mark.localnet(blockhash_life_blocks=25)

HELD = 900_000
SWEEP = ("wallet", "sweep")


async def fill(net, wallet, count):
    await asyncio.gather(*(net.fund(key, HELD) for key in fuse_keys(wallet)[-count:]))


async def in_fuses(net, wallet):
    return sum([await net.balance(key) for key in fuse_keys(wallet)])


def pay(payer, receiver, lamports):
    return transfer(
        {"from_pubkey": payer.pubkey(), "to_pubkey": receiver.pubkey(), "lamports": lamports}
    )


async def test_an_empty_state_folder_is_enough_to_return_every_lamport(scene, net):
    wallets = [scene.wallet, await net.new_wallet()]
    await asyncio.gather(fill(net, wallets[0], 16), fill(net, wallets[1], 1))
    before = sum([await net.balance(wallet) for wallet in wallets])
    await net.set_faults(drop_sends=0.3, lose_send_replies=0.3)

    code, out, err = await scene.prepare(wallets).command(*SWEEP)
    assert code == 0, err
    assert "0.014400000" in out and "0.000900000" in out
    assert [await in_fuses(net, wallet) for wallet in wallets] == [0, 0]
    total = scene.ledger().total
    assert sum([await net.balance(each) for each in wallets]) - before == (
        17 * HELD + total.profit_lamports
    )
    assert 20 * 5_000 <= total.fees_lamports == -total.profit_lamports < 21 * 5_000
    assert total.deposits_lamports == total.withdrawals_lamports == total.unexplained_lamports == 0


@pytest.mark.localnet(blockhash_life_blocks=60)
async def test_funding_that_lands_after_the_start_is_swept_too(scene, net):
    wallet = scene.wallet
    sweeping = asyncio.create_task(scene.prepare().command(*SWEEP))
    await until(lambda: scene.calls("getEpochInfo"))
    async with Node([net.rpc_url]) as node:
        recent = await node.latest_blockhash()
        funding = [pay(wallet, fuse_keys(wallet)[0], HELD)]
        signed = Transaction.new_signed_with_payer(funding, wallet.pubkey(), [wallet], recent.hash)
        await net.wait_slots(5)
        await node.send(bytes(signed))
    code, out, err = await sweeping
    assert code == 0, err
    assert "0.000900000" in out
    assert await in_fuses(net, wallet) == 0


@pytest.mark.parametrize("lands", [True, False])
async def test_the_books_stay_exact_when_a_sweep_is_killed_after_signing(scene, net, lands):
    await fill(net, scene.wallet, 3)
    before = await net.balance(scene.wallet)
    await net.set_faults(drop_sends=0 if lands else 1, disabled_methods=["getSignatureStatuses"])
    daemon = scene.prepare()
    await daemon.start(*SWEEP)
    await scene.at_least(1, lambda: scene.calls("sendTransaction"))
    if lands:
        await scene.at_least(before + 1, lambda: net.balance(scene.wallet))
    await daemon.kill()
    assert scene.ledger().unsettled_transactions == 1

    await net.clear_faults()
    code, _, err = await daemon.command(*SWEEP)
    assert code == 0, err
    report = scene.ledger()
    assert await net.balance(scene.wallet) - before == 3 * HELD + report.total.profit_lamports
    assert report.total.transactions == (1 if lands else 2)
    assert report.unsettled_transactions == report.total.unexplained_lamports == 0


async def test_it_refuses_beside_a_daemon_and_in_a_dry_run(scene, net):
    await fill(net, scene.wallet, 1)
    daemon = scene.prepare()
    with locked(daemon.variables["state_dir"]):
        for command in (SWEEP, ("wallet", "withdraw", str(address(1)), "--empty", "--yes")):
            code, _, err = await daemon.command(*command)
            assert code == 1 and err.startswith("cranker: another cranker")
            assert "stop the daemon" in err and "CRANKER_STATE_DIR" not in err
    code, _, err = await scene.prepare(dry_run=1).command(*SWEEP)
    assert code == 2 and "CRANKER_DRY_RUN" in err
    assert await scene.calls("sendTransaction") == 0


@pytest.mark.localnet(blockhash_life_blocks=50)
async def test_it_refuses_while_a_fuse_signs_for_another_state_folder(scene, net):
    fuse = fuse_keys(scene.wallet)[0]
    await net.fund(fuse, 10**8)
    sweeping = asyncio.create_task(scene.prepare().command(*SWEEP))
    lamports = 0
    while not sweeping.done():
        lamports += 1
        await net.execute([pay(fuse, scene.wallet, lamports)], [fuse])
    code, _, err = await sweeping
    assert code == 1 and "another state folder" in err
    assert await scene.calls("sendTransaction") == 0


async def test_a_wallet_that_cannot_pay_is_told_how_much_it_lacks(scene, net):
    empty = await net.new_wallet(0)
    await asyncio.gather(fill(net, empty, 1), fill(net, scene.wallet, 1))
    code, _, err = await scene.prepare([empty, scene.wallet]).command(*SWEEP)
    assert code == 1
    assert f"{empty.pubkey()} cannot pay" in err
    assert (await in_fuses(net, empty), await in_fuses(net, scene.wallet)) == (HELD, 0)

    await net.fund(empty, int(err.split("send it ")[1].split()[0].replace(",", "")))
    assert (await scene.daemon.command(*SWEEP))[0] == 0
    assert await in_fuses(net, empty) == 0


async def test_a_daemon_takes_over_from_a_sweep_that_was_killed(scene, net):
    await fill(net, scene.wallet, 3)
    await net.set_faults(drop_sends=1)
    daemon = scene.prepare()
    await daemon.start(*SWEEP)
    await scene.at_least(1, lambda: scene.calls("sendTransaction"))
    await daemon.kill()

    await net.clear_faults()
    await daemon.start()
    await scene.completes(await net.open_run())
    await scene.close_books()
    await scene.accounts_for_every_lamport(10 * SOL + 3 * HELD)


async def test_a_fuse_that_a_program_owns_is_named_and_the_rest_are_swept(scene, net):
    await fill(net, scene.wallet, 3)
    stuck = fuse_keys(scene.wallet)[-1].pubkey()
    await net.set_account(stuck, Account(HELD, b"", address(7)))
    code, out, err = await scene.prepare().command(*SWEEP)
    assert code == 0, err
    assert f"{stuck} is owned by a program" in out and "Every fuse" not in out
    assert await in_fuses(net, scene.wallet) == HELD
