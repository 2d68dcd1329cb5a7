"""Restores, lost folders and a standby: the books and the limits follow the chain."""

import asyncio
import csv
import shutil
from functools import partial
from types import SimpleNamespace

import pytest
from solders.account import Account
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.keys.fuses import fuse_keys
from cranker.ledger.journal import entries
from cranker.ledger.storage import database
from cranker.localnet.accounts import rent_exempt_lamports
from cranker.localnet.handle import SOL
from cranker.model.actions import Deliver
from cranker.model.status import Status, StatusRequest
from tests.daemon.scene import SINGLE, two_turns_a_slot
from tests.simulation import strangers
from tests.support.daemon import TOTALS

pytestmark = two_turns_a_slot
COLD = Keypair.from_seed(bytes([9]) * 32).pubkey()


async def status(daemon):
    await daemon.until(lambda: daemon.events("serving_metrics"))
    return await daemon.ask("status", Status, StatusRequest())


async def catches_up(scene, daemon):
    """Until its books are the chain's. Returns its report."""

    async def equal():
        report, books = await daemon.report(), await scene.books()
        return not report["catching_up"] and {key: report[key] for key in TOTALS} == books.totals()

    await asyncio.sleep(5)
    async with asyncio.timeout(300):
        while not await equal():  # noqa: ASYNC110 (a report is too dear for every tick)
            await asyncio.sleep(10)
    await asyncio.sleep(6)  # for the audit that hands the engine its limits
    return await daemon.report()


def stored_fall(daemon):
    path = database.ledger_path(daemon.variables["state_dir"])
    return database.read(path, lambda db: entries.recover(db, 0)).own.below_peak_lamports


async def counted_fall(daemon):
    """As the running engine has it, once what it holds for unsettled transactions is free."""
    await asyncio.sleep(90)
    [total] = [each for each in (await status(daemon)).limits if each.setting.endswith("MAX_LOSS")]
    return total.limit_lamports - total.room_lamports


async def exported(daemon):
    return list(csv.DictReader((await daemon.command("export"))[1].splitlines()))


async def earn_then_lose(scene, net):
    """So that the books end well below their peak."""
    run = await scene.open_endless()
    await scene.wins(60)
    await net.add_rival("front-runner")
    await scene.daemon.until(lambda: scene.daemon.limits.total_fall_lamports >= 10_000)
    await net.cancel_run(run)
    await scene.quiet()


async def test_a_restore_ends_as_if_nothing_had_been_lost(scene, net, tmp_path):
    daemon = await scene.start(payout=COLD, working_balance="10 SOL")
    run = await scene.open_endless()
    await scene.wins(20)
    await daemon.command("backup", str(tmp_path / "copy"))
    await net.fund(scene.wallet, SOL)
    await daemon.until(lambda: daemon.events("paid_out"))
    await net.cancel_run(run)
    await earn_then_lose(scene, net)
    whole, _ = await scene.close_books()
    rows, fall = await exported(daemon), stored_fall(daemon)

    await asyncio.sleep(60)
    assert (await daemon.command("restore", str(tmp_path / "copy")))[0] == 0
    await daemon.start()

    async def part_way():
        history = (await status(daemon)).history
        return history.catching_up and history.waiting_transactions and history.fetched_transactions

    await daemon.until(part_way)
    await scene.restart()  # it goes on where it was
    report = await catches_up(scene, daemon)

    for name in ("deposits", "withdrawals", "unexplained"):
        assert report[f"{name}_lamports"] == whole[f"{name}_lamports"]
    assert (
        await counted_fall(daemon)
        == stored_fall(daemon)
        == fall
        == daemon.limits.total_fall_lamports
        > 0
    )
    facts = ("signature", "kind", "slot", "lamports", "run", "turns", "payee")
    assert sorted([r[k] for k in facts] for r in await exported(daemon)) == sorted(
        [r[k] for k in facts] for r in rows
    )
    assert (await status(daemon)).ok and not daemon.events("wallet_withdrawal")


async def test_a_transfer_out_that_a_restore_finds_still_warns_and_names_its_payee(
    scene, net, tmp_path
):
    daemon = await scene.start(payout=COLD, working_balance="10 SOL")
    await daemon.ready()
    await daemon.command("backup", str(tmp_path / "copy"))
    await net.fund(scene.wallet, SOL)
    await daemon.until(lambda: daemon.events("paid_out"))
    await scene.completes(await net.open_run(SINGLE, max_tokens=2))
    await scene.close_books()

    shutil.rmtree(daemon.variables["state_dir"])  # with the only record of that payee
    await daemon.command("restore", str(tmp_path / "copy"))
    del daemon.variables["payout"], daemon.variables["working_balance"]
    await daemon.start()
    await catches_up(scene, daemon)
    assert [line["payees"] for line in daemon.events("wallet_withdrawal")] == [[str(COLD)]]
    assert str(COLD) in (await status(daemon)).summary


@pytest.mark.parametrize("known_to", ["the backup", "the former ledger"])
async def test_the_operators_own_withdrawal_that_a_restore_finds_raises_no_alert(
    scene, tmp_path, known_to
):
    daemon, withdraw = await scene.start(), ("wallet", "withdraw", str(COLD), "1 SOL", "--yes")
    await daemon.ready()
    if known_to == "the backup":
        await daemon.command(*withdraw)
    await daemon.command("backup", str(tmp_path / "copy"))
    await daemon.command(*withdraw)
    whole, _ = await scene.close_books()
    if known_to == "the backup":
        database.ledger_path(daemon.variables["state_dir"]).write_text("corrupt" * 999)

    assert (await daemon.command("restore", str(tmp_path / "copy")))[0] == 0
    await daemon.start()
    report = await catches_up(scene, daemon)
    assert report["withdrawals_lamports"] == whole["withdrawals_lamports"] >= SOL
    assert (await status(daemon)).ok and not daemon.events("wallet_withdrawal")


async def test_a_lost_folder_gets_its_last_hour_back_and_the_rest_on_request(scene, net):
    daemon = await scene.start()
    await scene.completes(await net.open_run(SINGLE, max_tokens=2))
    await scene.close_books()
    early = (await scene.books()).turns_won
    await asyncio.sleep(3_700)
    await daemon.start()
    await earn_then_lose(scene, net)
    _, books = await scene.close_books()
    await asyncio.sleep(7_200)  # as if a limit had stopped it

    shutil.rmtree(daemon.variables["state_dir"])
    await daemon.start()
    await asyncio.sleep(30)
    assert daemon.events("wallet_has_past") and (await status(daemon)).history.unbooked_before
    assert (await daemon.report())["turns_won"] == books.turns_won - early
    assert stored_fall(daemon) == daemon.limits.total_fall_lamports

    for _ in range(2):
        await daemon.ask("rebuild", arguments=0.0)
        report = await catches_up(scene, daemon)
        assert report["unexplained_lamports"] == 0
    assert (await status(daemon)).history.unbooked_before is None
    assert await counted_fall(daemon) == stored_fall(daemon) == daemon.limits.total_fall_lamports


async def test_a_lost_folder_gets_its_last_hour_back_from_a_node_that_is_busy_at_first(scene, net):
    daemon = await scene.start()
    await earn_then_lose(scene, net)
    _, books = await scene.close_books()

    shutil.rmtree(daemon.variables["state_dir"])
    await net.set_faults(throttled_methods=["getSignaturesForAddress"])
    await daemon.start()
    await asyncio.sleep(10)
    await net.clear_faults()
    assert (await catches_up(scene, daemon))["turns_won"] == books.turns_won
    assert daemon.events("wallet_has_past")
    assert (await status(daemon)).history.unbooked_before is None  # that was all of it
    assert stored_fall(daemon) == daemon.limits.total_fall_lamports > 0


@pytest.mark.localnet(client_delay_s=0.12)
async def test_a_standby_far_from_its_node_sees_the_other_before_it_sends(scene, net):
    await scene.open_endless()
    await scene.start()
    await scene.wins(20)
    for fuse in fuse_keys(scene.wallet):  # as after long work: each has a history to list
        await net.fund(fuse, 1_000_000)
    second = scene.prepare()
    sends = sends_of(second)
    await second.start()
    await asyncio.sleep(15)
    assert ((await status(second)).halt, sends) == ("standby", [])
    assert second.events("wallet_has_past")


async def test_one_row_says_where_the_nodes_history_has_run_out(scene, net, tmp_path):
    daemon = await scene.start()
    await daemon.ready()
    await daemon.command("backup", str(tmp_path / "copy"))
    await scene.completes(await net.open_run(SINGLE, max_tokens=2))
    _, books = await scene.close_books()

    await daemon.command("restore", str(tmp_path / "copy"))
    await net.set_faults(no_history=True)
    await daemon.start()
    await daemon.ready()
    [row] = await exported(daemon)
    assert (row["kind"], row["outcome"]) == ("unexplained", "no_history")
    assert int(row["lamports"]) == books.profit_lamports


async def test_a_loss_since_the_backup_counts_though_the_node_has_no_history(scene, net, tmp_path):
    await net.set_faults(no_history=True)
    daemon = await scene.start(max_loss=150_000)
    await scene.completes(await net.open_run(SINGLE, max_tokens=2))
    await scene.close_books()
    await daemon.command("backup", str(tmp_path / "copy"))
    await net.add_rival("front-runner")
    openers = await asyncio.gather(*(net.new_wallet() for _ in range(24)))
    await asyncio.gather(*(net.open_run(SINGLE, opener=opener) for opener in openers))
    await daemon.start()
    await scene.halts("total_loss_limit")
    await daemon.kill()

    await daemon.command("restore", str(tmp_path / "copy"))
    await daemon.start()
    await asyncio.sleep(60)
    await scene.halts("total_loss_limit")
    assert stored_fall(daemon) == daemon.limits.total_fall_lamports


def sends_of(daemon):
    """The times of its sends, from now on."""
    times, loop = [], asyncio.get_running_loop()
    daemon.observers.append(lambda fact: isinstance(fact, Deliver) and times.append(loop.time()))
    return times


@pytest.mark.parametrize("fuses", ["on", "off"])
async def test_a_second_daemon_stands_by_takes_over_and_both_keep_whole_books(scene, net, fuses):
    run = await scene.open_endless()
    first = await scene.start(fuses=fuses)
    await scene.wins(20)
    second = scene.prepare(fuses=fuses)
    sends = sends_of(second)
    await second.start()
    await asyncio.sleep(45)
    seen = await status(second)
    assert (seen.ok, seen.halt, sends) == (True, "standby", [])
    assert (await second.get("/readyz"))[0] == 200

    await first.kill()
    killed_at = asyncio.get_running_loop().time()
    await second.until(lambda: sends)
    assert sends[0] - killed_at < 30
    await asyncio.sleep(10)
    await first.start()
    await scene.halts("standby")
    await net.cancel_run(run)
    for daemon in (first, second):
        report = await catches_up(scene, daemon)
        assert report["unexplained_lamports"] == report["withdrawals_lamports"] == 0
        assert not daemon.events("wallet_withdrawal")


@pytest.mark.parametrize("seed", range(3))
async def test_of_two_that_start_together_one_goes_on(scene, net, seed):
    daemons = [await scene.start()]
    await asyncio.sleep(seed * 0.13)
    daemons.append(await scene.start())
    await asyncio.sleep(5)
    run = await scene.open_endless()
    await asyncio.sleep(8)
    sends = [sends_of(daemon) for daemon in daemons]
    await asyncio.sleep(25)
    assert sorted(map(bool, sends)) == [False, True]
    assert not any(daemon.events("taking_over") for daemon in daemons)
    assert {(await status(daemon)).halt for daemon in daemons} == {None, "standby"}
    await net.cancel_run(run)
    for daemon in daemons:
        assert (await catches_up(scene, daemon))["unexplained_lamports"] == 0


@pytest.mark.parametrize("deposit", [False, True])
async def test_two_that_fund_the_same_new_fuses_do_not_put_the_rent_at_stake(scene, net, deposit):
    daemons = [await scene.start(max_loss=100_000) for _ in range(2)]
    await asyncio.sleep(5)
    if deposit:  # just ahead of each funding, so that the wallet's balance shows nothing
        pay = partial(net.stage.pay, net.stage.faucet, scene.wallet.pubkey(), SOL)
        net.referee.on_sent.append(lambda sent: sent.payer == scene.wallet.pubkey() and pay())
    await scene.open_endless()
    await scene.wins(10)
    assert [entry.funding for entry in (await scene.books()).entries[:2]] == [True, True]
    assert max([await net.balance(fuse) for fuse in fuse_keys(scene.wallet)]) < 1_000_000
    assert daemons[0].limits.worst_fall_lamports < 100_000


async def test_the_loss_limits_cover_the_two_together(scene, net):
    openers = await asyncio.gather(*(net.new_wallet() for _ in range(40)))
    await asyncio.gather(*(net.open_run(SINGLE, opener=opener) for opener in openers))
    await net.add_rival("front-runner")
    first = await scene.start(max_loss=150_000)
    await first.until(lambda: first.limits.total_fall_lamports >= 50_000)
    second = await scene.start(max_loss=150_000)
    await asyncio.sleep(3)
    await first.kill()
    await second.until(lambda: second.events("taking_over"))
    await scene.shows("cranker_halted", 1, second, reason="total_loss_limit")
    assert first.limits.worst_fall_lamports <= 150_000  # the referee follows the keys


@pytest.mark.localnet(blockhash_life_blocks=150, slot_s=0.4)
@pytest.mark.parametrize("successor", ["a standby", "a new folder"])
@pytest.mark.parametrize(("limit", "fuses"), [(150_000, "on"), (43_000, "off")])
async def test_a_limit_covers_what_a_dead_daemon_had_in_flight(scene, net, successor, limit, fuses):
    first, second = (scene.prepare(max_loss=limit, fuses=fuses) for _ in range(2))
    openers = await asyncio.gather(*(net.new_wallet() for _ in range(32)))
    await scene.open_endless()
    await first.start()
    await scene.wins(20)
    if successor == "a standby":
        await second.start()
        await asyncio.sleep(3)
    with strangers.sends_held_back(net) as in_flight:
        await net.wait_slots(25)
        await first.kill()
        await net.wait_slots(1)
    if successor == "a new folder":
        await second.start()
    await net.add_rival("front-runner")
    await asyncio.gather(*(net.open_run(SINGLE, opener=opener) for opener in openers))
    await net.wait_slots(90)  # their blockhash is then near its end
    lost = first.limits.total_fall_lamports
    for arrive in in_flight:
        arrive()
    await net.wait_slots(8)
    assert 0 < lost < first.limits.total_fall_lamports <= limit
    await second.until(lambda: first.limits.total_fall_lamports > limit - 25_000, timeout_s=400)


@pytest.mark.parametrize(
    ("limit", "fuses", "funded"),
    [(25_000, "on", False), (22_000, "on", True), (33_000, "on", True), (22_000, "off", False)],
)
async def test_a_tight_limit_covers_two_that_both_find_work(scene, net, limit, fuses, funded):
    for fuse in fuse_keys(scene.wallet)[: 8 * funded]:
        ready = Account(rent_exempt_lamports(0) + 10_500, b"", Pubkey.default())
        await net.set_account(fuse.pubkey(), ready)  # a transfer would be a gift
    await net.wait_slots(4)
    daemons = [await scene.start(max_loss=limit, fuses=fuses) for _ in range(2)]
    await asyncio.sleep(5)
    await net.add_rival("front-runner")
    openers = await asyncio.gather(*(net.new_wallet() for _ in range(12)))
    await asyncio.gather(*(net.open_run(SINGLE, opener=opener) for opener in openers))
    await asyncio.sleep(45)
    assert 0 < daemons[0].limits.worst_fall_lamports <= limit


async def test_two_idle_daemons_do_not_both_pay_out(scene, net):
    daemons = [await scene.start(payout=COLD, working_balance="10 SOL")]
    await asyncio.sleep(0.5)
    daemons.append(await scene.start(payout=COLD, working_balance="10 SOL"))
    await asyncio.sleep(5)
    await net.fund(scene.wallet, SOL)
    await asyncio.sleep(200)
    assert SOL - 20_000 < await net.balance(COLD) <= SOL
    for daemon in daemons:
        assert (await status(daemon)).ok


async def test_the_others_payout_is_not_taken_for_one_of_ours_that_expired(scene, net):
    paying = {"payout": COLD, "working_balance": "9 SOL"}
    await net.set_faults(drop_sends=1.0)
    daemon = scene.prepare(direct="off", **paying)
    await daemon.start()
    await daemon.until(lambda: scene.calls("sendTransaction"))
    await daemon.kill()
    await asyncio.sleep(70)
    await net.clear_faults()
    other = await scene.start(**paying)
    await other.until(lambda: net.balance(COLD))
    await net.open_run(SINGLE, max_tokens=1)
    await asyncio.sleep(10)
    await other.stop()
    await daemon.start()
    assert (await catches_up(scene, daemon))["unexplained_lamports"] == 0
    assert not daemon.events("books_corrected")


@pytest.mark.parametrize("then_work", [False, True])
async def test_a_deposit_that_the_other_pays_out_between_audits_is_booked(scene, net, then_work):
    daemon = await scene.start(payout=COLD, working_balance="10 SOL")
    await asyncio.sleep(5)
    await net.fund(scene.wallet, SOL)
    other = await scene.start(payout=COLD, working_balance="10 SOL")  # which audits at once
    await asyncio.sleep(20)
    assert await net.balance(scene.wallet) == 10 * SOL and not daemon.events("wallet_transfer")
    await other.kill()
    if then_work:
        await net.open_run(SINGLE, max_tokens=1)
    await asyncio.sleep(60)
    report = await daemon.report()
    assert report["fees_lamports"] == (await scene.books()).fees_lamports > 0
    assert (report["deposits_lamports"], report["unexplained_lamports"]) == (SOL, 0)


async def test_a_filling_disk_is_told_and_fixed_costs_reach_a_report_without_settings(
    scene, monkeypatch
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**8))
    daemon = await scene.start(monthly_cost="31 SOL", archive_days="400 days")
    await daemon.ready()
    await asyncio.sleep(30)
    assert "100 MB left" in (await status(daemon)).summary and daemon.events("disk_filling")
    del daemon.variables["monthly_cost"]
    assert 0 < (await daemon.report())["fixed_cost_lamports"] < SOL // 100


async def test_a_catch_up_keeps_to_half_the_plans_rate_while_the_daemon_earns(scene, net, tmp_path):
    daemon = await scene.start()
    await daemon.ready()
    await daemon.command("backup", str(tmp_path / "copy"))
    await scene.open_endless()
    await scene.wins(600)
    await daemon.kill()
    await asyncio.sleep(30)
    await daemon.command("restore", str(tmp_path / "copy"))

    await scene.restart(rpc_rate=100)  # turning takes or reserves about 30 a second
    await asyncio.sleep(6)
    fetched, won = await scene.calls("getTransaction"), await scene.won()
    await asyncio.sleep(5)
    assert 225 < await scene.calls("getTransaction") - fetched <= 251
    assert await scene.won() > won and (await status(daemon)).history.catching_up


@pytest.mark.parametrize(
    ("new_wallets", "fuses", "dust"), [(0, "on", 0), (1, "on", 0), (0, "on", 60), (0, "off", 60)]
)
async def test_a_lost_folder_sends_nothing_before_it_knows_that_a_limit_is_reached(
    scene, net, new_wallets, fuses, dust
):
    await scene.open_endless_for(12)
    await net.add_rival("front-runner")
    daemon = await scene.start(max_loss_per_hour=60_000, fuses=fuses)
    await scene.halts("hourly_loss_limit")
    await daemon.kill()
    await asyncio.sleep(60)
    dusting = net.spawn(strangers.dust(net, scene.wallet, dust, fuses_too=True))
    await net.wait_slots(2)
    dusting.cancel()
    wallets = [scene.wallet, *[await net.new_wallet() for _ in range(new_wallets)]]
    moved = scene.prepare(wallets, max_loss_per_hour=60_000, fuses=fuses)
    sends = sends_of(moved)
    await moved.start()
    await asyncio.sleep(20)
    assert ((await status(moved)).halt, sends) == ("hourly_loss_limit", [])


@pytest.mark.parametrize("wallet_count", [1, 3])
async def test_a_lost_folder_waits_for_a_past_of_losses_that_is_slow_to_read(
    scene, net, wallet_count
):
    wallets = [scene.wallet, *[await net.new_wallet() for _ in range(wallet_count - 1)]]
    openers = await asyncio.gather(*(net.new_wallet() for _ in range(30)))
    await asyncio.gather(*(net.open_run(SINGLE, opener=opener) for opener in openers))
    await net.add_rival("front-runner")
    daemon = await scene.start(wallets, max_loss=400_000)
    await scene.halts("total_loss_limit")
    await daemon.kill()
    await asyncio.sleep(100)
    moved = scene.prepare(wallets, max_loss=400_000, rpc_rate=8)
    sends = sends_of(moved)
    await moved.start()
    await scene.shows("cranker_halted", 1, moved, reason="catching_up")
    await moved.kill()
    assert "some of the past is not yet" in (await moved.command("report"))[2]
    await moved.start()
    await asyncio.sleep(90)
    assert ((await status(moved)).halt, sends) == ("total_loss_limit", [])
