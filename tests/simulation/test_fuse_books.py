"""One set of books for a wallet and its fuses, through kills, gifts, sharing and an upgrade."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from cranker.chain.keys.fuses import fuse_keys
from cranker.engine.tuning import UNPAID_OPENERS
from cranker.ledger.storage import database
from cranker.ledger.storage.rows import read_signed
from cranker.model.records import NO_RUN
from tests.daemon.scene import SINGLE, two_turns_a_slot, worst_fall
from tests.ledger.test_formats import FORMAT_1, contents
from tests.support.daemon import TOTALS
from tests.support.waiting import until

pytestmark = pytest.mark.localnet(blockhash_life_blocks=40)


def ledger_path(scene):
    return database.ledger_path(scene.daemon.variables["state_dir"])


def journalled(scene):
    def orders(db):
        return [read_signed(row).order for row in db.execute("SELECT * FROM journal")]

    return database.read(ledger_path(scene), orders) if ledger_path(scene).exists() else []


def is_funding(order):
    return order.run == NO_RUN


async def end_and_sweep(scene, run):
    await scene.net.cancel_run(run)
    await scene.close_books()
    code, _, err = await scene.daemon.command("wallet", "sweep")
    assert code == 0, err
    assert await scene.held() == await scene.net.balance(scene.wallet)
    assert await scene.daemon.totals() == (await scene.books()).totals()
    await scene.accounts_for_every_lamport()


@pytest.mark.parametrize("lands", [True, False])
async def test_a_kill_during_funding(scene, net, lands):
    await net.set_faults(drop_sends=0 if lands else 1, hidden_statuses=1, no_history=True)
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.at_least(1, lambda: scene.calls("sendTransaction"))
    await daemon.kill()
    assert any(map(is_funding, journalled(scene)))

    await net.clear_faults()
    await daemon.start()
    await scene.wins(20)
    await end_and_sweep(scene, run)


@two_turns_a_slot
async def test_kills_while_blown_fuses_are_funded_again(scene, net):
    run = await scene.open_endless(reward=80_000)
    daemon, signers = await scene.start(), set()

    async def blow_fuses():
        while True:
            await net.wait_slots(4)
            await net.turn_run(run)

    blowing = net.spawn(blow_fuses())

    def kill_at_a_second_funding(sent):
        if sent.payer != scene.wallet.pubkey():
            signers.add(sent.payer)
        elif signers & (funded := {to for _, to, _ in sent.transfers()}):
            signers.difference_update(funded)
            daemon.process.kill()

    net.referee.on_sent.append(kill_at_a_second_funding)
    for _ in range(2):
        await until(lambda: daemon.process.returncode, 300)
        assert any(map(is_funding, journalled(scene)))
        await daemon.start()
    net.referee.on_sent.clear()
    blowing.cancel()
    await scene.wins(10)
    await end_and_sweep(scene, run)
    assert scene.wallet.pubkey() not in {e.signer for e in (await scene.books()).entries if e.run}


async def test_gifts_to_fuses_are_deposits_and_hide_no_unpaid_turn(scene, net):
    gift, limit = 5_000_000, 150_000
    runs = await scene.open_endless_for(UNPAID_OPENERS)
    daemon = await scene.start(max_loss=limit)
    await scene.wins(10)
    await asyncio.gather(*(net.fund(fuse, gift) for fuse in fuse_keys(scene.wallet)))
    await daemon.until(lambda: scene.ledger().total.deposits_lamports == 16 * gift)
    await scene.wins(20)

    await net.set_faults(withhold_rewards=True)
    await scene.halts("unpaid")
    await net.clear_faults()
    await scene.wins(20)
    await asyncio.gather(*map(net.cancel_run, runs))
    await scene.quiet()
    assert await daemon.stop() == 0

    # With those that never turned, and only handed their gifts in.
    books = await net.books([scene.wallet, *fuse_keys(scene.wallet)])
    paid = sum(entry.turns_won for entry in books.entries if entry.net_lamports > 0)
    assert await daemon.totals() == books.totals() | {"turns_won": paid}
    assert scene.ledger().total.unexplained_lamports == scene.ledger().unsettled_transactions == 0
    await scene.accounts_for_every_lamport()
    # Only the fuse that was signing when the gifts came can spend one, and that is no loss.
    assert daemon.limits.worst_fall_lamports <= limit
    assert worst_fall(books.entries) <= limit + gift


@pytest.mark.parametrize("fuses", ["on", "off"])
async def test_a_limit_of_150_000_lets_it_earn_and_holds_through_losses_and_kills(
    scene, net, fuses
):
    limit = 150_000
    runs = await scene.open_endless_for(UNPAID_OPENERS)
    daemon = await scene.start(max_loss=limit, fuses=fuses)
    await scene.wins(60)
    signers = {entry.signer for entry in (await scene.books()).entries if entry.turns_won}
    assert (scene.wallet.pubkey() in signers) == (fuses == "off")

    await net.set_faults(withhold_rewards=True, no_history=True, drop_sends=0.2)
    for _ in range(3):
        await daemon.until(lambda: daemon.metric("cranker_halted"))
        await scene.restart()
    await asyncio.gather(*map(net.cancel_run, runs))
    await scene.quiet()
    assert 0 < worst_fall((await scene.books()).entries) <= limit


async def test_it_earns_from_a_state_folder_in_format_1(scene, net):
    daemon, path = scene.prepare(), ledger_path(scene)
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(FORMAT_1.read_text())
        db.execute("DELETE FROM facts WHERE name IN ('cluster', 'program')")
        anchor = bytes(scene.wallet.pubkey()), await net.slot(), await net.balance(scene.wallet)
        db.execute("INSERT INTO anchors VALUES (?, ?, ?, 0)", anchor)
    stored, before = contents(path), await daemon.report()

    await daemon.start()
    await scene.completes(await net.open_run(SINGLE, max_tokens=4))
    await scene.quiet()
    assert await daemon.stop() == 0
    after, books = await daemon.report(), await scene.books()
    assert {key: after[key] - before[key] for key in TOTALS} == books.totals()
    assert after["unexplained_lamports"] == before["unexplained_lamports"]
    assert books.profit_lamports > 0 and books.funding_lamports > 0
    backup = path.with_name("ledger.format-1.sqlite3")
    assert contents(backup) == stored
    assert [line["backup"] for line in daemon.events("ledger_upgraded")] == [str(backup)]
