"""Calls in the books, and backup, restore and rebuild, with the whole daemon."""

import csv
import shutil
from collections import Counter

from tests.daemon.scene import SINGLE, two_turns_a_slot
from tests.support.commands import refusal, succeeded


async def test_the_books_count_the_calls_that_the_node_saw(scene, net):
    run = await net.open_run(SINGLE, max_tokens=2)
    before = (await net.stats()).calls
    daemon = await scene.start(call_cost=70)
    await scene.completes(run)
    shown_lamports = await daemon.metric("cranker_call_cost_lamports_total")
    report, _ = await scene.close_books()

    seen, counted = (await net.stats()).calls - before, Counter(report["calls_by_method"])
    # A call that the stop cut short may have been counted by one side alone.
    assert (seen - counted).total() + (counted - seen).total() <= 3
    assert 0 < shown_lamports <= report["call_cost_lamports"] == 70 * counted.total()
    assert report["profit_after_calls_lamports"] == report["profit_lamports"] - 70 * report["calls"]
    rows = csv.DictReader((await succeeded(daemon, "export")).splitlines())
    assert sum(int(row["lamports"]) for row in rows) == report["profit_lamports"]


@two_turns_a_slot
async def test_a_backup_beside_a_busy_daemon_is_restored_and_catches_up(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    await daemon.until(lambda: scene.ledger().total.turns_won)
    assert "there is no folder missing" in await refusal(daemon, 2, "backup", "missing/")
    assert not (daemon.folder / "missing").exists()
    await succeeded(daemon, "backup", "books.sqlite3")
    at_most = scene.ledger().total.turns_won
    await daemon.until(lambda: scene.ledger().total.turns_won > at_most)
    await daemon.kill()

    await succeeded(daemon, "restore", "books.sqlite3")
    assert 0 < scene.ledger().total.turns_won <= at_most
    await daemon.start()
    await scene.wins(20)
    await net.cancel_run(run)
    await daemon.until(lambda: scene.ledger().catching_up_lamports is None)
    await scene.close_books()


async def test_a_rebuild_shows_its_cost_asks_and_needs_no_daemon(scene, net):
    daemon = await scene.start()
    await scene.completes(await net.open_run(SINGLE, max_tokens=2))
    _, books = await scene.close_books()
    shutil.rmtree(daemon.variables["state_dir"])

    code, _, asked = await daemon.command("rebuild", "--since", "2d")
    assert code == 1 and "SOL" in asked
    assert not scene.ledger().found
    await succeeded(daemon, "rebuild", "--since", "2d", "--yes")
    assert await daemon.totals() == books.totals()
    rows = list(csv.DictReader((await succeeded(daemon, "export")).splitlines()))
    assert f"lack {len(rows)} transactions" in asked
    assert sum(int(row["lamports"]) for row in rows) == await scene.held()
    assert "shows nothing" in (await daemon.command("rebuild", "--since", "1d"))[2]
