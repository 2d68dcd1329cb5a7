"""`cranker wallet`, and payouts to a cold address."""

import asyncio
import json
import stat

import pytest
from solders.keypair import Keypair

from cranker.chain.keys.fuses import fuse_keys
from cranker.chain.keys.wallets import read_wallets
from cranker.cli.printing import sol
from tests.support.commands import refusal, succeeded

pytestmark = pytest.mark.localnet(blockhash_life_blocks=25)

SOL = 10**9
FEE = 5_060
PAYOUT_FEE = 5_075  # it has one more instruction
WORKING = SOL // 10


@pytest.fixture
def cold():
    return Keypair().pubkey()


def withdraw(payee, *arguments):
    return "wallet", "withdraw", str(payee), *arguments, "--yes"


def assert_booked(scene, lamports):
    report = scene.ledger()
    total = report.total
    assert (total.withdrawals_lamports, total.unexplained_lamports) == (lamports, 0)
    assert "wallet_withdrawal" not in scene.daemon.output
    assert "Traceback" not in scene.daemon.output


async def test_a_new_key_is_private_never_overwritten_and_shown_with_its_fuses(scene, net):
    operator = scene.prepare()
    address = (await succeeded(operator, "wallet", "new", "keys")).strip()
    file = operator.folder / "keys" / f"{address}.json"
    [key] = read_wallets(file).keypairs
    assert (str(key.pubkey()), stat.S_IMODE(file.stat().st_mode)) == (address, 0o600)
    assert "exists" in await refusal(operator, 2, "wallet", "new", str(file))
    assert read_wallets(file).keypairs == [key]

    await asyncio.gather(net.fund(key, SOL), net.fund(fuse_keys(key)[3], 900_000))
    await net.wait_slots(3)
    shown = json.loads(await succeeded(operator, "wallet", "show", "--json"))["wallets"]
    assert {"address": address, "balance_lamports": SOL, "fuse_lamports": 900_000} in shown
    assert "1.000900000" in await succeeded(operator, "wallet", "show")
    assert "--from" in await refusal(operator, 2, *withdraw(address, "5"))


async def test_all_leaves_enough_for_a_sweep_and_empty_leaves_nothing(scene, net, cold):
    keys = [scene.wallet, *fuse_keys(scene.wallet)]
    await asyncio.gather(*(net.fund(fuse, 900_000) for fuse in keys[1:]))
    await net.wait_slots(3)
    before = sum([await net.balance(key) for key in keys])
    operator = scene.prepare()
    await succeeded(operator, *withdraw(cold, "--all"))
    assert await net.balance(scene.wallet) < SOL // 1_000
    assert "can spare 0" in await refusal(operator, 1, *withdraw(cold, "1"))

    had = await net.balance(cold)
    code, _, preview = await operator.command(*withdraw(cold, "--empty"))
    assert code == 0, preview
    assert sum([await net.balance(key) for key in keys]) == 0
    received = await net.balance(cold)
    assert f"{scene.wallet.pubkey()}  {sol(received - had)} " in preview
    assert received == before + scene.ledger().total.profit_lamports
    assert_booked(scene, received)


async def test_a_mistaken_withdrawal_sends_nothing(scene, net, cold):
    operator, fuse = scene.prepare(), fuse_keys(scene.wallet)[0].pubkey()
    mistakes = [
        (2, "exactly one", withdraw(cold)),
        (2, "not a wallet of", withdraw(cold, "--all", "--from", str(cold))),
        (1, "exempt from rent", withdraw(cold, "1000")),
        (1, "own wallets or fuses", withdraw(fuse, "--all")),
        (1, "belongs to a program", withdraw(net.program_id, "--all")),
        (1, "give --yes", withdraw(cold, "--all")[:-1]),
    ]
    for code, words, arguments in mistakes:
        assert words in await refusal(operator, code, *arguments)
    assert "DRY_RUN" in await refusal(scene.prepare(dry_run=1), 2, *withdraw(cold, "--all"))
    assert "CRANKER_PAYOUT is one of" in await refusal(scene.prepare(payout=fuse), 2, "run")
    assert await scene.calls("sendTransaction") == 0


@pytest.mark.parametrize("lands", [True, False])
async def test_an_interrupted_withdrawal_that_is_typed_again_is_sent_once(scene, net, cold, lands):
    await net.set_faults(drop_sends=0 if lands else 1, disabled_methods=["getSignatureStatuses"])
    operator, command = scene.prepare(), withdraw(cold, "0.02 SOL")
    await operator.start(*command)
    await scene.at_least(1, lambda: net.balance(cold) if lands else scene.calls("sendTransaction"))
    await operator.kill()
    await net.clear_faults()
    code, _, err = await operator.command(*command)
    assert (code, "did land" in err) == (int(lands), lands), err
    assert await net.balance(cold) == SOL // 50
    assert_booked(scene, SOL // 50)


@pytest.mark.localnet(blockhash_life_blocks=60)
async def test_money_leaves_beside_a_busy_daemon_with_no_alert(scene, net, cold):
    before, other = await net.balance(scene.wallet), Keypair().pubkey()
    run = await scene.open_endless()
    daemon = await scene.start(payout=cold, max_loss=500_000)
    [paid] = await daemon.until(lambda: daemon.events("paid_out"))
    await scene.wins(5)
    out = await succeeded(daemon, *withdraw(other, "0.03 SOL"))
    await scene.wins(5)
    await net.cancel_run(run)
    await scene.quiet()

    sent = await net.balance(cold) + await net.balance(other)
    assert await net.balance(cold) == paid["lamports"] > before - WORKING - SOL // 100
    assert await net.balance(other) == 3 * SOL // 100
    assert daemon.events("paid_out")[1]["signature"] == out.split()[-1]
    assert await daemon.metric("cranker_paid_out_lamports_total") == sent
    assert await daemon.metric("cranker_withdrawn_lamports_total") == 0
    assert await daemon.stop() == 0
    assert_booked(scene, sent)
    held = sum([await net.balance(key) for key in (scene.wallet, *fuse_keys(scene.wallet))])
    assert held == before + scene.ledger().total.profit_lamports - sent


@pytest.mark.parametrize("fate", ["landed", "expired", "never_shown"])
async def test_a_payout_is_made_once_though_the_daemon_is_killed(scene, net, cold, fate):
    due = await net.balance(scene.wallet) - WORKING - PAYOUT_FEE
    lost = fate == "expired"
    await net.set_faults(drop_sends=int(lost), disabled_methods=["getSignatureStatuses"])
    daemon = await scene.start(payout=cold, max_loss=100_000)
    await scene.at_least(1, lambda: scene.calls("sendTransaction") if lost else net.balance(cold))
    await daemon.kill()
    assert scene.ledger().unsettled_transactions == 1

    await net.clear_faults()
    if fate == "never_shown":  # only history tells it, and history lags the first audit's statuses
        await net.set_faults(hidden_statuses=1)
    await daemon.start()
    await daemon.until(lambda: daemon.events("paid_out"))
    assert await daemon.stop() == 0
    assert (await net.balance(cold), await net.balance(scene.wallet)) == (due, WORKING)
    assert scene.ledger().total.fees_lamports == PAYOUT_FEE
    assert_booked(scene, due)


async def test_check_shows_the_payout_address_and_a_dry_run_pays_nothing(scene, net, cold):
    daemon = await scene.start(payout=cold, dry_run=1)
    await daemon.until(lambda: daemon.events("serving_metrics"))
    _, out, _ = await daemon.command("check")
    assert str(cold) in out and "holds nothing yet" in " ".join(out.split())
    assert await daemon.metric("cranker_wallet_balance_lamports") > WORKING
    assert await scene.calls("sendTransaction") == 0


async def test_a_paused_daemon_pays_nothing_out_until_it_is_resumed(scene, net, cold):
    daemon = await scene.start()
    await daemon.ready()
    await succeeded(daemon, "pause")
    await scene.restart(payout=cold)

    async def audited():
        return any(s.name == "cranker_wallet_balance_lamports" for s in await daemon.samples())

    await daemon.until(audited)
    await net.wait_slots(10)
    assert await scene.calls("sendTransaction") == 0
    await succeeded(daemon, "resume")
    await daemon.until(lambda: daemon.events("paid_out"), timeout_s=30)
    assert await net.balance(scene.wallet) == WORKING
