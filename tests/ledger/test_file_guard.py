"""What operators do to a ledger in use, and whether the daemon's advice then works."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing
from threading import Event

import pytest

from cranker.ledger.ledger import LedgerError
from cranker.ledger.reports.report import read_report
from cranker.ledger.storage import file_guard
from cranker.ledger.storage.database import ledger_path
from tests.ledger.samples import booked, enter, open_ledger, signed

BACKED_UP, ALL = 50, 400


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.execute(statement).fetchall()


def restore_through_sqlite(path, backup):
    with closing(sqlite3.connect(backup)) as source, closing(sqlite3.connect(path)) as target:
        source.backup(target)


async def fill(ledger, backup):
    await enter(ledger, *map(booked, range(BACKED_UP)))
    sql(ledger_path(backup.parent / "state"), f"VACUUM INTO '{backup}'")
    for start in range(BACKED_UP, ALL, 50):
        await enter(ledger, *map(booked, range(start, start + 50)))


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize(
    ("mishap", "said", "kept"),
    [
        (lambda path, backup: shutil.copy(backup, path), "overwritten", BACKED_UP),
        (lambda path, backup: shutil.copy2(backup, path), "overwritten", BACKED_UP),
        (lambda path, backup: backup.rename(path), "moved, deleted or replaced", BACKED_UP),
        (restore_through_sqlite, "another program has written", BACKED_UP),
        (lambda path, backup: path.rename(backup), "moved, deleted or replaced", 0),
        (lambda path, _: path.unlink(), "moved, deleted or replaced", 0),
        (lambda path, _: shutil.rmtree(path.parent), "moved, deleted or replaced", 0),
    ],
)
async def test_writing_stops_and_a_restart_works(tmp_path, monkeypatch, mishap, said, kept, killed):
    monkeypatch.setattr(file_guard, "_COMMITS_PER_CHECKPOINT", 10**6)
    state, backup = tmp_path / "state", tmp_path / "backup"
    async with open_ledger(state) as ledger:
        await fill(ledger, backup)
        mishap(ledger_path(state), backup)
        with pytest.raises(LedgerError, match=said):
            await ledger.journal([signed(ALL)])
        if killed and state.exists():
            state = shutil.copytree(state, tmp_path / "as a kill leaves it")
    async with open_ledger(state) as ledger:
        await enter(ledger, booked(ALL))
    assert read_report(state).total.turns_won == kept + 1


async def test_a_copy_that_arrives_in_mid_commit_is_not_called_corruption(tmp_path):
    state, backup = tmp_path / "state", tmp_path / "backup"

    def meet_the_copy(_):
        shutil.copy(backup, ledger_path(state))
        raise sqlite3.DatabaseError("database disk image is malformed")

    async with open_ledger(state) as ledger:
        await fill(ledger, backup)
        with pytest.raises(LedgerError, match="overwritten"):
            await ledger.transact(meet_the_copy)


async def test_a_ledger_that_was_moved_is_whole_where_it_went(tmp_path):
    state, elsewhere = tmp_path / "state", tmp_path / "elsewhere"
    elsewhere.mkdir()
    async with open_ledger(state) as ledger:
        await fill(ledger, tmp_path / "backup")
        ledger_path(state).rename(ledger_path(elsewhere))
    assert read_report(elsewhere).total.turns_won == ALL


@pytest.mark.parametrize(
    "harmless",
    [os.utime, lambda path: path.chmod(0o600), lambda path: sql(path, "PRAGMA wal_checkpoint")],
)
async def test_what_changes_nothing_stops_nothing(tmp_path, monkeypatch, harmless):
    monkeypatch.setattr(file_guard, "_COMMITS_PER_CHECKPOINT", 3)
    async with open_ledger(tmp_path) as ledger:
        for nonce in range(10):
            await enter(ledger, booked(nonce))
            harmless(ledger_path(tmp_path))
    assert read_report(tmp_path).total.turns_won == 10
    assert sorted(f.name for f in tmp_path.iterdir()) == ["ledger.lock", "ledger.sqlite3"]


async def test_checkpoints_that_meet_ours_stop_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(file_guard, "_COMMITS_PER_CHECKPOINT", 1)
    done = Event()

    def make_checkpoints():
        with closing(sqlite3.connect(ledger_path(tmp_path))) as db:
            while not done.is_set():
                db.execute("PRAGMA wal_checkpoint").fetchall()

    async with open_ledger(tmp_path) as ledger:
        other = asyncio.create_task(asyncio.to_thread(make_checkpoints))
        try:
            for nonce in range(40):
                await enter(ledger, booked(nonce))
        finally:
            done.set()
            await other
    assert read_report(tmp_path).total.turns_won == 40


async def test_the_log_is_used_again_and_does_not_grow(tmp_path, monkeypatch):
    monkeypatch.setattr(file_guard, "_COMMITS_PER_CHECKPOINT", 8)
    async with open_ledger(tmp_path) as ledger:
        for nonce in range(100):
            await enter(ledger, booked(nonce))
        assert (tmp_path / "ledger.sqlite3-wal").stat().st_size < 2**20
