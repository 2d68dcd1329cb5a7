"""Accounts that hold money and yet cannot pay a fee."""

import json

import pytest
from solders.account import Account
from solders.pubkey import Pubkey

from cranker.chain.keys.fuses import fuse_keys
from cranker.localnet.handle import SOL
from tests.daemon.scene import two_turns_a_slot
from tests.support.commands import refusal, succeeded

PROGRAM = Pubkey(bytes([7]) * 32)
FAULTS = {"is owned by a program": (b"", PROGRAM), "holds data": (bytes(80), Pubkey.default())}


async def spoil(net, key, data=b"", owner=PROGRAM):
    await net.set_account(key.pubkey(), Account(await net.balance(key), data, owner))


@two_turns_a_slot
@pytest.mark.parametrize("fault", FAULTS)
async def test_the_richer_wallet_is_named_and_left_out(scene, net, fault):
    rich = await net.new_wallet(50 * SOL)
    await spoil(net, rich, *FAULTS[fault])
    run = await scene.open_endless()
    daemon = await scene.start([rich, scene.wallet])
    await scene.wins(5)

    status = json.loads(await succeeded(daemon, "status", "--json"))
    assert not status["ok"] and f"{rich.pubkey()} {fault}" in status["summary"]
    assert status["wallets"][0]["balance_lamports"] == 50 * SOL
    assert [line["account"] for line in daemon.events("account_left_out")] == [str(rich.pubkey())]
    assert not daemon.events("wallet_low")
    line = await refusal(
        daemon,
        1,
        "wallet",
        "withdraw",
        str(Pubkey.new_unique()),
        "--all",
        "--from",
        str(rich.pubkey()),
        "-y",
    )
    assert fault in line
    await net.cancel_run(run)
    await scene.close_books()


@two_turns_a_slot
async def test_a_wallet_that_changes_owner_in_mid_run_gives_way_to_the_next(scene, net):
    rich = await net.new_wallet(50 * SOL)
    await scene.open_endless()
    daemon = await scene.start([rich, scene.wallet])
    await scene.wins(5)
    await spoil(net, rich)

    async def won_by_the_other():
        return (await net.books([scene.wallet], entries=False)).turns_won

    await scene.more(5, won_by_the_other)
    await spoil(net, scene.wallet)
    await scene.halts("wallet_low")
    summary = json.loads(await succeeded(daemon, "status", "--json"))["summary"]
    assert "is owned by a program" in summary and "0.1 SOL" not in summary


async def test_check_names_a_fuse_that_a_program_owns(scene, net):
    fuse = fuse_keys(scene.wallet)[0]
    await net.set_account(fuse.pubkey(), Account(SOL // 100, b"", PROGRAM))
    _, out, _ = await scene.prepare().command("check")
    [line] = [line for line in out.splitlines() if str(fuse.pubkey()) in line]
    assert "warn" in line and "is owned by a program" in line
