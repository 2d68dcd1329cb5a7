"""`cranker export` and `cranker backup`."""

import csv
import json
import stat

import pytest
import typer
from typer.testing import CliRunner

from cranker.cli.backup import backup
from cranker.cli.book_options import iso
from cranker.cli.export import export
from cranker.cli.report import report
from cranker.ledger.reports.report import Grouping, read_report
from cranker.ledger.retention.rollup import Retention
from cranker.ledger.storage.database import ledger_path
from cranker.model.records import NO_RUN, Outcome, Payout
from tests.ledger.history import START, History
from tests.ledger.samples import (
    DAY,
    NOON,
    RUN,
    WALLET,
    Clock,
    address,
    anchor,
    auditor_of,
    booked,
    enter,
    open_ledger,
    roll_up,
    rows_in,
    signature,
    signed,
)
from tests.ledger.test_formats import format_1  # noqa: F401 (a fixture)

COLD = address(20)
NO_TURN = {"run": NO_RUN, "model": NO_RUN.address, "turn_count": 0, "reward_lamports": 0}


def run(command, folder, *arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, [*map(str, arguments), "--state-dir", str(folder)])


def exported(folder, *options):
    result = run(export, folder, *options)
    assert result.exit_code == 0, result.stderr
    return list(csv.DictReader(result.stdout.splitlines())), result.stderr


@pytest.fixture
async def ledger(tmp_path):
    """A day of turns and a withdrawal, and on the next a deposit of 1,234 SOL."""
    clock, node = Clock(NOON - DAY), History()
    async with open_ledger(tmp_path, clock) as ledger:
        await anchor(ledger, 100, balance=START)
        await enter(
            ledger,
            booked(1, at=clock.now, tip_lamports=1_000),
            booked(2, Outcome.LOST, at=clock.now + 1),
            booked(3, Outcome.EXPIRED, at=clock.now + 2),
            booked(4, at=clock.now + 3, payout=Payout(COLD, 2_000_000), **NO_TURN),
        )
        for number, change in ((1, 14_000), (4, -2_005_000), (2, -5_000), (9, 1_234 * 10**9)):
            node.land(number, change)
        clock.now = NOON
        await auditor_of(ledger, node).check(WALLET, 200, node.balance)
        ledger.gained_lamports = node.balance - START
        yield ledger


async def test_rows_name_each_signature_and_add_up_to_the_change_on_chain(ledger, tmp_path):
    rows, warnings = exported(tmp_path)
    assert [(r["time_utc"], r["kind"], r["signature"], r["lamports"], r["sol"]) for r in rows] == [
        ("2025-12-31T12:00:00Z", "turn", str(signature(1)), "14000", "0.000014000"),
        ("2025-12-31T12:00:01Z", "turn", str(signature(2)), "-5000", "-0.000005000"),
        ("2025-12-31T12:00:03Z", "withdrawal_fee", str(signature(4)), "-5000", "-0.000005000"),
        ("2025-12-31T12:00:03Z", "withdrawal", str(signature(4)), "-2000000", "-0.002000000"),
        ("2026-01-01T12:00:00Z", "deposit", str(signature(9)), "1234000000000", "1234.000000000"),
    ]
    assert (rows[0]["run"], rows[3]["payee"], warnings) == (str(RUN.address), str(COLD), "")
    assert sum(int(row["lamports"]) for row in rows) == ledger.gained_lamports
    cut = "2025-12-31T12:00:03"
    assert exported(tmp_path, "--until", cut)[0] + exported(tmp_path, "--since", cut)[0] == rows


async def test_rolled_up_rows_are_read_from_the_archive_and_from_a_backup(ledger, tmp_path):
    before = exported(tmp_path)
    await roll_up(ledger, Retention(bookings=0, transfers=0))
    assert await rows_in(ledger, "bookings") == 1  # the one that never landed
    assert run(backup, tmp_path, tmp_path / "copy").exit_code == 0
    assert exported(tmp_path) == exported(tmp_path / "copy") == before
    assert read_report(tmp_path / "copy") == read_report(tmp_path)


async def test_a_period_that_has_left_the_archive_is_marked_and_still_adds_up(ledger, tmp_path):
    await roll_up(ledger, Retention(bookings=0, transfers=0, archive_days=0))
    assert await rows_in(ledger, "archive") == 0
    rows, warnings = exported(tmp_path)
    assert sum(int(row["lamports"]) for row in rows) == ledger.gained_lamports
    assert [bool(row["rolled_up_until_utc"]) for row in rows] == [True] * 4 + [False]
    assert "from 2025-12-31T12:00:00Z to 2025-12-31T12:00:03Z" in warnings
    assert exported(tmp_path, "--since", "2026-01-01")[1] == ""


def test_a_format_1_ledger_is_exported_and_copied_as_it_is(format_1):  # noqa: F811
    rows, _ = exported(format_1)
    assert sum(int(row["lamports"]) for row in rows) == 39_000 + 700 - 300 - 2
    (format_1 / "copy").mkdir()
    assert run(backup, format_1, ledger_path(format_1 / "copy")).exit_code == 0
    assert exported(format_1 / "copy")[0] == rows


async def test_a_backup_of_a_ledger_in_use_is_one_private_file_that_restores(ledger, tmp_path):
    await ledger.journal([signed(5)])
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    result = run(backup, tmp_path, elsewhere)
    [copy] = elsewhere.iterdir()
    assert (result.stdout, stat.S_IMODE(copy.stat().st_mode)) == (f"{copy}\n", 0o600)
    books = read_report(tmp_path, by=Grouping.DAY)
    await enter(ledger, booked(6))

    copy.rename(ledger_path(elsewhere))
    async with open_ledger(elsewhere) as restored:
        assert restored.recovered.unsettled == (signed(5),)
    assert read_report(elsewhere, by=Grouping.DAY) == books


@pytest.mark.parametrize(
    ("target", "message"), [("ledger.sqlite3", "exists"), ("no/copy", "not a folder")]
)
async def test_a_backup_refuses_a_bad_target(ledger, tmp_path, target, message):
    result = run(backup, tmp_path, tmp_path / target)
    assert result.exit_code == 2 and message in result.stderr


async def test_a_target_that_cannot_be_made_is_not_blamed_on_the_ledger(ledger, tmp_path):
    result = run(backup, tmp_path, tmp_path / ("x" * 250))
    assert result.exit_code == 1 and "too long" in result.stderr
    assert "ledger" not in result.stderr.replace(str(tmp_path), "")


@pytest.mark.parametrize(("contents", "message"), [(None, "no ledger"), (b"x" * 9_000, "corrupt")])
def test_without_a_sound_ledger_nothing_is_written(tmp_path, contents, message):
    if contents:
        ledger_path(tmp_path).write_bytes(contents)
    files = list(tmp_path.iterdir())
    for result in (run(backup, tmp_path, tmp_path / "copy"), run(export, tmp_path)):
        assert (result.exit_code, result.stdout) == (1, "") and message in result.stderr
    assert list(tmp_path.iterdir()) == files


async def test_several_state_folders_are_added_up_and_each_counts_once(tmp_path):
    a, b, link = tmp_path / "a", tmp_path / "b", tmp_path / "link"
    for folder, numbers in ((a, (1, 3)), (b, (2,))):
        async with open_ledger(folder, Clock(NOON)) as ledger:
            await enter(ledger, *(booked(n, at=NOON + n) for n in numbers))
    link.symlink_to(a)
    others = "--state-dir", a, "--state-dir", link

    both = json.loads(run(report, b, "--json", "--by", "wallet", *others).stdout)
    profit = sum(read_report(folder).total.profit_lamports for folder in (a, b))
    assert (both["turns_won"], both["profit_lamports"]) == (3, profit)
    assert [group["profit_lamports"] for group in both["groups"]] == [profit]
    rows, _ = exported(b, *others)
    assert [row["signature"] for row in rows] == [str(signature(n)) for n in (1, 2, 3)]

    missing = "--state-dir", tmp_path / "missing"
    assert "no ledger at" in run(report, b, *missing).stderr
    assert run(export, b, *missing).exit_code == 1
    refused = run(backup, b, tmp_path / "copy", *others)
    assert refused.exit_code == 2 and "one --state-dir" in refused.stderr


@pytest.mark.parametrize("command", [report, export])
async def test_folders_that_hold_the_same_transactions_are_not_added_up(tmp_path, command):
    a, b = tmp_path / "a", tmp_path / "b"
    for folder, numbers in ((a, (1, 2)), (b, (2, 3))):
        async with open_ledger(folder, Clock(NOON)) as ledger:
            await enter(ledger, *(booked(n, at=NOON + n) for n in numbers))
    refused = run(command, a, "--state-dir", b)
    assert (refused.exit_code, refused.stdout) == (2, "") and "count twice" in refused.stderr
    assert run(command, a, "--state-dir", b, "--since", iso(NOON + 3)).exit_code == 0
