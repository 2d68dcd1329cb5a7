"""Payments that no node vouches for are made once, and booked as what they are."""

import asyncio
import shutil

import pytest
from solders.keypair import Keypair

from cranker.chain.keys.fuses import fuse_keys
from cranker.localnet.handle import SOL
from tests.simulation.daemon import Command
from tests.support.waiting import until

pytestmark = pytest.mark.localnet(blockhash_life_blocks=150, slot_s=0.4)

AMOUNT = 20_000_000
BLIND = {"hidden_statuses": 1, "no_history": True}
DENYING = {"hidden_statuses": 1, "disabled_methods": ["getTransaction", "getSignaturesForAddress"]}
unvouched = pytest.mark.parametrize("faults", [BLIND, DENYING], ids=["blind", "denying"])


@pytest.fixture
def cold():
    return Keypair().pubkey()


async def operator_of(scene, *, running):
    await scene.net.wait_slots(3)
    if not running:
        return scene.prepare()
    daemon = await scene.start()
    await daemon.ready()
    return daemon


async def withdraw(operator, payee, amount=AMOUNT):
    code, out, err = await operator.command("wallet", "withdraw", payee, amount, "--yes")
    return code, out + err


async def cut_short(scene, operator, payee):
    command = Command(operator, ["wallet", "withdraw", payee, AMOUNT, "--yes"])
    await until(lambda: scene.calls("sendTransaction"))
    await asyncio.sleep(scene.net.profile.client_delay_s)  # a call is counted before it arrives
    command.kill()
    await command.wait()


async def assert_booked(scene, cold):
    await asyncio.sleep(70)
    total = scene.ledger().total
    assert total.withdrawals_lamports == await scene.net.balance(cold) > 0
    assert total.unexplained_lamports == 0
    assert not scene.daemon.events("wallet_withdrawal")


@unvouched
@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("killed", [False, True])
async def test_a_withdrawal(scene, net, cold, faults, running, killed):
    operator = await operator_of(scene, running=running)
    await net.set_faults(**faults)
    if killed:
        await cut_short(scene, operator, cold)
        await asyncio.sleep(200)
    _, said = await withdraw(operator, cold)
    assert ("did land" if killed else "Sent 0.02") in said
    await assert_booked(scene, cold)
    assert await net.balance(cold) == AMOUNT


@unvouched
async def test_a_payout(scene, net, cold, faults):
    await net.set_faults(**faults)
    daemon = await scene.start(payout=cold)
    await daemon.until(lambda: daemon.events("paid_out"))
    await assert_booked(scene, cold)
    assert await net.balance(scene.wallet) == SOL // 10


@unvouched
async def test_a_sweep(scene, net, cold, faults):
    for fuse in fuse_keys(scene.wallet)[:10]:
        await net.fund(fuse, 900_000)
    operator = await operator_of(scene, running=False)
    await net.set_faults(**faults)
    code, said = await withdraw(operator, cold, "--empty")
    assert code == 0, said
    await assert_booked(scene, cold)
    assert await scene.held() == 0


async def test_a_theft_is_not_taken_for_a_withdrawal_that_is_under_way(scene, net, cold):
    daemon = await operator_of(scene, running=True)
    await net.set_faults(**BLIND, drop_sends=1)
    await asyncio.sleep(30)  # so that the next audit falls within its life
    command = asyncio.create_task(withdraw(daemon, cold))
    await until(lambda: scene.calls("sendTransaction"))
    await net.withdraw(scene.wallet, SOL)
    code, said = await command
    assert code == 1 and "not known" in said
    assert daemon.events("wallet_withdrawal") and not daemon.events("paid_out")


@pytest.mark.parametrize("running", [False, True])
async def test_the_advice_to_try_again_can_be_followed(scene, net, cold, running):
    operator = await operator_of(scene, running=running)
    await net.set_faults(no_history=True, drop_sends=1)
    assert "try again" in (await withdraw(operator, cold))[1]
    await net.set_faults(drop_sends=0)
    await asyncio.sleep(10 * running)
    code, said = await withdraw(operator, cold)
    assert (code, await net.balance(cold)) == (0, AMOUNT), said


async def test_books_that_lack_an_interrupted_withdrawal_do_not_disprove_it(scene, net, cold):
    operator = await operator_of(scene, running=False)
    await net.set_faults(**BLIND)
    await cut_short(scene, operator, cold)
    await asyncio.sleep(200)
    await net.fund(scene.wallet, SOL)  # so that balances cannot tell either
    for file in operator.variables["state_dir"].glob("ledger.*"):
        shutil.move(file, operator.folder)
    _, said = await withdraw(operator, cold)
    assert await net.balance(cold) == AMOUNT and "not known" in said
