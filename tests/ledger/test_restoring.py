"""`cranker restore`."""

import sqlite3
from contextlib import closing

import pytest

from cranker.cli.backup import backup
from cranker.cli.restore import restore
from cranker.ledger.reports.report import read_report
from cranker.ledger.storage.database import ledger_path
from tests.ledger.samples import booked, enter, open_ledger
from tests.ledger.test_export import run
from tests.ledger.test_formats import contents, format_1  # noqa: F401 (a fixture)


@pytest.fixture
async def state(tmp_path):
    """With two turns, and beside it a backup that has one."""
    async with open_ledger(folder := tmp_path / "state") as ledger:
        await enter(ledger, booked(1))
        run(backup, folder, tmp_path / "copy")
        await enter(ledger, booked(2))
    return folder


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if "lock" not in file.name}


def test_it_keeps_the_ledger_that_it_replaces_with_its_log(state, tmp_path):
    (state / "ledger.sqlite3-wal").touch()
    result = run(restore, state, tmp_path / "copy")
    [replaced] = state.glob("replaced.*")
    assert result.exit_code == 0 and str(replaced) in result.stdout
    assert not (state / "ledger.sqlite3-wal").exists()
    assert [read_report(each).total.turns_won for each in (state, replaced)] == [1, 2]


def test_it_makes_the_folder_on_a_new_machine(state, tmp_path):
    assert run(restore, tmp_path / "a/b", tmp_path / "copy").exit_code == 0
    assert read_report(tmp_path / "a/b").total.turns_won == 1


def test_an_older_format_stays_as_it_is_for_its_own_release(state, format_1):  # noqa: F811
    assert run(restore, state, ledger_path(format_1)).exit_code == 0
    assert contents(ledger_path(state)) == contents(ledger_path(format_1))


def from_a_later_release(copy):
    with closing(sqlite3.connect(copy)) as db:
        db.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda copy: copy.unlink(), "there is no file"),
        (lambda copy: copy.write_bytes(b""), "empty"),
        (lambda copy: copy.write_text("time_utc,kind\n" * 999), "corrupt"),
        (lambda copy: copy.write_bytes(copy.read_bytes()[:20_000]), "corrupt"),
        (from_a_later_release, "upgrade cranker"),
    ],
)
def test_a_file_that_is_no_sound_ledger_changes_nothing(state, tmp_path, spoil, said):
    before = files(state)
    spoil(tmp_path / "copy")
    result = run(restore, state, tmp_path / "copy")
    assert result.exit_code and said in result.stderr
    assert files(state) == before


async def test_it_is_refused_while_a_daemon_runs(state, tmp_path):
    async with open_ledger(state):
        assert "stop it first" in run(restore, state, tmp_path / "copy").stderr
    assert read_report(state).total.turns_won == 2
