import asyncio
import csv
import json

import pytest
import typer
from typer.testing import CliRunner

from cranker.cli.book_options import parse_moment
from cranker.cli.report import report
from cranker.ledger.errors import LedgerError
from cranker.ledger.reports.report import read_report
from cranker.ledger.retention.rollup import Retention
from cranker.ledger.storage.database import ledger_path
from cranker.model.records import Outcome
from tests.ledger.samples import (
    DAY,
    HOUR,
    MODEL,
    NOON,
    OPENER,
    OTHER_MODEL,
    OTHER_WALLET,
    RUN,
    WALLET,
    anchor,
    booked,
    enter,
    open_ledger,
    roll_up,
    signed,
)

CONTRACT = ["turns_won", "rewards_lamports", "fees_lamports", "tips_lamports", "profit_lamports"]


def run(*arguments, **environment):
    app = typer.Typer()
    app.command()(report)
    return CliRunner().invoke(app, list(map(str, arguments)), env=environment)


@pytest.fixture(autouse=True)
def away_from_any_env_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def books(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state with %20?#")

    async def fill():
        async with open_ledger(folder) as ledger:
            await enter(
                ledger,
                booked(1, at=NOON - DAY),
                booked(2, at=NOON - DAY + 600, turn_count=2, tip_lamports=1_000),
                booked(3, Outcome.LOST, model=OTHER_MODEL, wallet=OTHER_WALLET, sponsored=True),
                booked(4, turn_count=0, reward_lamports=0),
                booked(5, Outcome.UNKNOWN),
            )
            await ledger.journal([signed(6, tip_lamports=1_500)])
            await anchor(ledger, 200)
            await roll_up(ledger, Retention(bookings=0))

    asyncio.run(fill())
    return folder


def test_json_keeps_settles_unknown_unsettled_and_sponsored_apart(books):
    document = json.loads(run("--json", CRANKER_STATE_DIR=str(books)).stdout)
    assert [document[name] for name in CONTRACT] == [3, 40_000, 20_000, 1_000, 19_000]
    assert (document["settles"], document["turns_lost"], document["turns_unknown"]) == (1, 1, 1)
    assert (document["unknown_lamports"], document["unsettled_lamports"]) == (5_000, 6_500)
    assert document["sponsored"]["profit_lamports"] == -5_000


@pytest.mark.parametrize(
    ("by", "profits"),
    [
        ("day", {"2025-12-31": 29_000, "2026-01-01": -10_000}),
        ("hour", {"2025-12-31T12:00Z": 29_000, "2026-01-01T12:00Z": -10_000}),
        ("month", {"2025-12": 29_000, "2026-01": -10_000}),
        ("opener", {str(OPENER): 19_000}),
        ("run", {f"{RUN.address}@50": 19_000}),
        ("model", {str(MODEL): 24_000, str(OTHER_MODEL): -5_000}),
        ("wallet", {str(WALLET): 24_000, str(OTHER_WALLET): -5_000}),
    ],
)
def test_each_grouping_in_each_format(books, by, profits):
    options = ("--state-dir", books, "--by", by)
    document = json.loads(run(*options, "--json").stdout)
    assert document["profit_lamports"] == 19_000
    for rows in (document["groups"], csv.DictReader(run(*options, "--csv").stdout.splitlines())):
        assert {row[by]: int(row["profit_lamports"]) for row in rows} == profits
    table = [line.split() for line in run(*options).stdout.splitlines()[1:]]
    shown = {cells[0]: int(cells[6].replace(".", "")) for cells in table}
    assert shown == profits | {"Total": 19_000}


def test_the_summary_shows_sol_and_lamports_and_leaves_no_files(books):
    files = sorted(books.iterdir())
    lines = [" ".join(line.split()) for line in run("--state-dir", books).stdout.splitlines()]
    assert "Profit 0.000019000 19,000" in lines
    assert "sponsored (0 won) -0.000005000 -5,000" in lines
    assert "Unsettled (1), may cost 0.000006500 6,500" in lines
    assert sorted(books.iterdir()) == files


@pytest.mark.parametrize(
    ("since", "profit", "approximate"),
    [("2026-01-01", -10_000, False), ("2025-12-31T12:05", 19_000, True)],
)
def test_since_says_when_it_is_approximate(books, since, profit, approximate):
    result = run("--state-dir", books, "--since", since, "--json")
    document = json.loads(result.stdout)
    assert (document["profit_lamports"], document["approximate"]) == (profit, approximate)
    assert ("Approximate" in result.stderr) == approximate


@pytest.mark.parametrize(
    ("until", "profit", "approximate"),
    [
        ("2025-12-31T12:00", 0, False),
        ("2025-12-31T12:05", 29_000, True),
        ("2026-01", 29_000, False),
        ("2999-01-01", 19_000, False),
    ],
)
def test_until_stops_just_before_its_time(books, until, profit, approximate):
    result = run("--state-dir", books, "--until", until, "--json")
    document = json.loads(result.stdout)
    assert (document["profit_lamports"], document["approximate"]) == (profit, approximate)
    assert ("Approximate: --until" in result.stderr) == approximate


async def test_one_run_is_reported_with_a_warning_for_days_that_no_longer_tell(tmp_path):
    async with open_ledger(tmp_path) as ledger:
        await enter(
            ledger,
            booked(1, at=NOON - 20 * DAY),
            booked(2, at=NOON - DAY),
            booked(3, Outcome.LOST, run=RUN._replace(opened_slot=70)),
            booked(4, run=RUN._replace(address=MODEL)),
        )
        await anchor(ledger, 200)
        await roll_up(ledger, Retention(bookings=0))

    def of(*options):
        return json.loads(run("--state-dir", tmp_path, "--json", *options).stdout)

    recent = of("--run", RUN.address, "--since", "2025-12-25")
    assert (recent["profit_lamports"], recent["approximate"]) == (10_000, False)
    assert "profit_after_calls_lamports" not in recent
    ever = of("--run", f"{RUN.address}@50")
    assert (ever["profit_lamports"], ever["approximate"]) == (15_000, True)
    assert "no transaction of that run" in run("--state-dir", tmp_path, "--run", WALLET).stderr
    hours = [group["hour"] for group in of("--by", "hour")["groups"]]
    assert hours == ["2025-12-12", "2025-12-31T12:00Z", "2026-01-01T12:00Z"]
    assert {group["opener"] for group in of("--by", "opener")["groups"]} == {
        str(OPENER),
        "older runs",
    }


@pytest.mark.parametrize(
    ("text", "age_s"),
    [
        ("24h", DAY),
        (" 7d ", 7 * DAY),
        ("1.5H", 1.5 * HOUR),
        ("90m", 1.5 * HOUR),
        ("2026", 12 * HOUR),
        ("2026-01", 12 * HOUR),
        ("2026-01-01", 12 * HOUR),
        ("2026-01-01 11:00", HOUR),
        ("2026-01-01T11:00:00Z", HOUR),
        ("2026-01-01T11:00+02:00", 3 * HOUR),
        ("999999999w", NOON),
        ("0001-01-01T00:00+10:00", NOON),
    ],
)
def test_since_is_read_in_utc(text, age_s):
    assert parse_moment(text, NOON) == NOON - age_s


def test_no_ledger_gives_zeros_says_where_it_looked_and_creates_nothing(tmp_path):
    result = run("--json", "--state-dir", tmp_path / "absent")
    assert result.exit_code == 0
    assert [json.loads(result.stdout)[name] for name in CONTRACT] == [0] * 5
    assert str(tmp_path / "absent") in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--csv", "--json"], "choose one"),
        (["--since", "yesterday"], "24h"),
        (["--since", "2026-13-01"], "cannot read"),
        (["--since", "-1d"], "cannot read"),
        (["--since", ""], "cannot read"),
        (["--since", "9999-01-01"], "in the future"),
        (["--until", "soon"], "--until cannot read"),
        (["--since", "1h", "--until", "2h"], "is not after --since"),
        (["--run", "8bSY"], "whole address"),
        (["--run", f"{RUN.address}@x"], "whole address"),
        (["--by", "week"], "week"),
    ],
)
def test_bad_options_exit_2_with_the_cause(options, message):
    result = run(*options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_corrupt_ledger_is_an_error_and_not_zeros(tmp_path):
    ledger_path(tmp_path).write_bytes(b"garbage" * 1_000)
    result = run("--json", "--state-dir", tmp_path)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "corrupt" in result.stderr


def test_a_log_without_its_ledger_is_not_reported_as_empty_books(tmp_path):
    (tmp_path / "ledger.sqlite3-wal").write_bytes(b"entries")
    with pytest.raises(LedgerError, match="it is missing, but its log"):
        read_report(tmp_path)
