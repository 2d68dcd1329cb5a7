import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from solders.hash import Hash

from cranker.ledger.history import past
from cranker.ledger.ledger import LedgerError
from cranker.ledger.reports import statement
from cranker.ledger.reports.report import Grouping, read_report
from cranker.ledger.storage import database, schema
from cranker.ledger.storage.database import ledger_path
from cranker.model.records import Backoff, LossHistory, Outcome, Recovered, Route, RunKey
from tests.ledger.samples import (
    DAY,
    NOON,
    RUN,
    U64_MAX,
    WALLET,
    Followed,
    address,
    auditor_of,
    open_ledger,
    signed,
)

FORMAT_1 = Path(__file__).with_name("format_1.sql")


@pytest.fixture
def format_1(tmp_path):
    with closing(sqlite3.connect(ledger_path(tmp_path))) as db:
        db.executescript(FORMAT_1.read_text())
    return tmp_path


def contents(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def add_steps(monkeypatch, *steps):
    monkeypatch.setattr(schema, "STEPS", [*schema.STEPS, *steps])


async def test_a_format_1_ledger_opens_whole(format_1):
    unopened = read_report(format_1, by=Grouping.DAY)
    async with open_ledger(format_1) as ledger:
        assert ledger.recovered == Recovered(
            (signed(9, run=RunKey(address(9), U64_MAX), route=Route.BUNDLE, tip_lamports=1_000),),
            LossHistory(5_000, ((NOON, 14_000), (NOON, -5_000))),
            LossHistory(5_000, ((NOON, -5_000),)),
            audited_slots=((WALLET, 200),),
        )
        await ledger.bind(Hash(bytes([1]) * 32), address(7))
        with pytest.raises(LedgerError, match="belongs to program"):
            await ledger.bind(Hash(bytes([1]) * 32), address(8))
        # With no node, this passes only if the anchor and the bookings after it add up.
        await auditor_of(ledger, None).check(WALLET, 300, 1_000_000 + 14_000 - 5_000)

    report = read_report(format_1, by=Grouping.DAY)
    assert report == unopened
    assert {day: of.profit_lamports for day, of in report.groups.items()} == {
        "2025-12-02": 15_000,
        "2025-12-31": 15_000,
        "2026-01-01": 9_000,
    }
    routes = read_report(format_1, by=Grouping.ROUTE).groups
    assert routes["unrecorded"].profit_lamports == 30_000
    total = report.total
    assert total.turns == {Outcome.WON: 4, Outcome.LOST: 1, Outcome.UNKNOWN: 1}
    assert (total.tips_lamports, total.unknown_lamports) == (1_000, 5_000)
    assert (total.deposits_lamports, total.withdrawals_lamports) == (700, 300)
    assert total.unexplained_lamports == -2


@pytest.mark.parametrize("found", [2, 3])
async def test_a_later_format_opens_whole(tmp_path, monkeypatch, found):
    """The figures are those that release 0.2.0 reads from it in format 2."""
    with (
        closing(sqlite3.connect(path := ledger_path(tmp_path))) as db,
        monkeypatch.context() as old,
    ):
        db.executescript(FORMAT_1.with_name("format_2.sql").read_text())
        old.setattr(schema, "STEPS", schema.STEPS[:found])
        schema.migrate(db, 2)

    def books():
        rows = database.read(path, lambda db: list(statement.lines(db, None, None)))
        opening = database.read(path, lambda db: statement.opening_balance(db, None))
        return read_report(tmp_path, by=Grouping.DAY), rows, opening

    unopened, stored, fuse = books(), contents(path), address(11)
    async with open_ledger(tmp_path) as ledger:
        assert ledger.recovered == Recovered(
            (signed(9, fuse=fuse, transfers=((WALLET, 15_000),)),),
            LossHistory(15_000, ((NOON - 2, 15_000), (NOON - 1, -5_000))),
            LossHistory(5_000, ((NOON, -5_000),)),
            (Backoff(*RUN, strikes=1, struck_at=NOON, until=NOON + 60),),
            ((WALLET, 200),),
        )
        query = "SELECT lamports FROM transfers WHERE noticed_at"
        warned = await ledger.transact(lambda db: [row[0] for row in db.execute(query)])
        assert books() == unopened
        # With no node, this passes only if the anchor and the bookings after it add up.
        followed = Followed(ledger)
        await auditor_of(ledger, None, followed).check(WALLET, 300, 955_000, {fuse: 895_000})
        assert followed.audited_slots == {WALLET: 300}
        edge = await ledger.transact(lambda db: past.unbooked(db, WALLET))

    report, rows, opening = books()
    assert {day: of.profit_lamports for day, of in report.groups.items()} == {
        "2025-12-02": -25_000,
        "2025-12-31": 15_000,
        "2026-01-01": 0,
    }
    total = report.total
    assert (total.deposits_lamports, total.withdrawals_lamports, total.calls) == (700, 50_300, 4)
    assert opening + sum(row.lamports for row in rows) == 955_000 + 895_000
    assert warned == [300]
    assert edge[1] < NOON - 30 * DAY
    assert contents(tmp_path / f"ledger.format-{found}.sqlite3") == stored


async def test_an_upgrade_takes_its_steps_in_order_after_a_backup(format_1, monkeypatch):
    before, report = contents(ledger_path(format_1)), read_report(format_1)
    earlier_backup = format_1 / "ledger.format-1.sqlite3"
    earlier_backup.write_bytes(b"from an earlier upgrade")
    add_steps(monkeypatch, ("CREATE TABLE notes (text)",), ("INSERT INTO notes VALUES ('second')",))

    assert read_report(format_1) == report
    assert contents(ledger_path(format_1)) == before

    for _ in range(2):
        async with open_ledger(format_1):
            pass
    found, dump = contents(ledger_path(format_1))
    assert found == len(schema.STEPS)
    assert sum("'second'" in line for line in dump) == 1
    assert read_report(format_1) == report
    assert contents(format_1 / "ledger.format-1.2.sqlite3") == before
    assert earlier_backup.read_bytes() == b"from an earlier upgrade"


async def test_an_upgrade_that_fails_changes_nothing(format_1, monkeypatch):
    before = contents(ledger_path(format_1))
    add_steps(monkeypatch, ("DROP TABLE bookings",), ("DELETE FROM nowhere",))
    with pytest.raises(LedgerError, match="nowhere"):
        async with open_ledger(format_1):
            pass
    assert contents(ledger_path(format_1)) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version = 99", "has format 99.*upgrade cranker"),
        ("PRAGMA application_id = 0", "not a cranker ledger"),
    ],
)
async def test_a_newer_or_foreign_database_is_refused_untouched(format_1, change, message):
    with closing(sqlite3.connect(ledger_path(format_1))) as db:
        db.execute(change)
    before = ledger_path(format_1).read_bytes()
    with pytest.raises(LedgerError, match=message):
        async with open_ledger(format_1):
            pass
    with pytest.raises(LedgerError, match=message):
        read_report(format_1)
    assert ledger_path(format_1).read_bytes() == before
