import asyncio
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from solders.hash import Hash

from cranker.ledger import ledger as ledger_module
from cranker.ledger.ledger import LedgerError
from cranker.ledger.reports.report import Grouping, read_report
from cranker.ledger.storage import writer
from cranker.ledger.storage.database import ledger_path
from cranker.model.records import Outcome, Recovered, Route, RunKey
from tests.ledger.samples import U64_MAX, address, booked, enter, open_ledger, signed
from tests.support.waiting import until

CLUSTER, OTHER_CLUSTER = Hash(bytes([1]) * 32), Hash(bytes([2]) * 32)

DAEMON = """
import asyncio, itertools, pathlib, sys
from tests.ledger.samples import booked, open_ledger

async def main():
    async with open_ledger(pathlib.Path(sys.argv[1])) as ledger:
        for nonce in itertools.count(1):
            booking = booked(nonce)
            await ledger.journal([booking.signed])
            print(nonce, flush=True)
            if nonce % 2:
                ledger.book(booking)

asyncio.run(main())
"""


async def test_what_was_journalled_and_not_booked_is_recovered_in_order(tmp_path):
    bundled = signed(9, route=Route.BUNDLE, tip_lamports=1_000, sponsored=True, turn_count=3)
    async with open_ledger(tmp_path / "new" / "state") as ledger:
        assert ledger.recovered == Recovered()
        await ledger.journal([bundled, signed(2), signed(1)])
        ledger.book(booked(2))
    async with open_ledger(tmp_path / "new" / "state") as ledger:
        assert ledger.recovered.unsettled == (bundled, signed(1))


async def test_commits_are_synced_to_a_write_ahead_log(tmp_path):
    async with open_ledger(tmp_path) as ledger:
        modes = await ledger.transact(
            lambda db: [
                db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("journal_mode", "synchronous")
            ]
        )
    assert modes == ["wal", 2]


async def test_only_the_first_booking_of_a_transaction_counts(tmp_path):
    async with open_ledger(tmp_path) as ledger:
        await enter(ledger, booked(1, Outcome.LOST), booked(1, Outcome.LOST))
        await enter(ledger, booked(1, Outcome.WON))
    async with open_ledger(tmp_path) as ledger:
        assert ledger.recovered.own.below_peak_lamports == 5_000
        assert ledger.recovered.unsettled == ()
    assert read_report(tmp_path).total.profit_lamports == -5_000


async def test_the_largest_values_in_a_strangers_account_stay_exact(tmp_path):
    run = RunKey(address(9), U64_MAX)
    huge = {"run": run, "first_turn": U64_MAX, "reward_lamports": U64_MAX}
    packed = signed(3, **huge | {"reward_lamports": 5 * U64_MAX})
    async with open_ledger(tmp_path) as ledger:
        await enter(ledger, booked(1, **huge), booked(2, **huge))
        await ledger.journal([packed])
    async with open_ledger(tmp_path) as ledger:
        assert ledger.recovered.unsettled == (packed,)
    groups = read_report(tmp_path, by=Grouping.RUN).groups
    assert groups[f"{run.address}@{U64_MAX}"].profit_lamports == 2 * U64_MAX - 10_000


async def test_kill_9_loses_no_journal_entry_and_frees_the_lock(tmp_path):
    daemon = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", DAEMON, tmp_path),
        stdout=asyncio.subprocess.PIPE,
        cwd=Path(__file__).parents[2],
    )
    try:
        sent = [int(await daemon.stdout.readline()) for _ in range(20)]
        with pytest.raises(LedgerError, match=rf"process {daemon.pid}.*CRANKER_STATE_DIR"):
            async with open_ledger(tmp_path):
                pass
        assert read_report(tmp_path).total.turns_won >= 10
    finally:
        daemon.kill()
        rest, _ = await daemon.communicate()
    sent += map(int, rest.split())

    async with open_ledger(tmp_path) as ledger:
        unsettled = [entry.order.nonce for entry in ledger.recovered.unsettled]
        assert {nonce for nonce in sent if nonce % 2 == 0} <= set(unsettled)
        for nonce in unsettled:
            ledger.book(booked(nonce))
    report = read_report(tmp_path)
    assert report.total.turns_won - len(sent) in (0, 1)  # the last may not have been announced
    assert report.unsettled_transactions == 0


@pytest.mark.parametrize(
    ("cluster", "program", "cure"),
    [(OTHER_CLUSTER, address(1), "CRANKER_RPC_URL"), (CLUSTER, address(2), "CRANKER_PROGRAM_ID")],
)
async def test_books_belong_to_one_cluster_and_program(tmp_path, cluster, program, cure):
    async with open_ledger(tmp_path) as ledger:
        await ledger.bind(CLUSTER, address(1))
    async with open_ledger(tmp_path) as ledger:
        with pytest.raises(LedgerError, match=f"{cure}.*CRANKER_STATE_DIR"):
            await ledger.bind(cluster, program)
        await ledger.bind(CLUSTER, address(1))


async def test_a_full_disk_stops_the_journal_and_keeps_bookings_until_there_is_room(tmp_path):
    events = []
    bookings = [booked(nonce) for nonce in range(500)]
    async with open_ledger(tmp_path, events=events) as ledger:
        await ledger.journal([booking.signed for booking in bookings])
        # SQLite answers a page limit as it does a full disk. The limit lives in the writer's
        # connection, so the writer lifts it too, when it next begins a transaction.
        room = threading.Event()

        def fill_disk(db):
            db.execute("PRAGMA max_page_count = 1")
            db.set_trace_callback(
                lambda sql: (
                    room.is_set()
                    and sql.startswith("BEGIN")
                    and db.execute("PRAGMA max_page_count = 1000000").fetchall()
                )
            )

        await ledger.transact(fill_disk)
        with pytest.raises(LedgerError, match="disk is full"):
            await ledger.journal([signed(nonce) for nonce in range(1_000, 5_000)])
        for booking in bookings:
            ledger.book(booking)
        await until(lambda: events)
        assert not events[0].writable and "disk is full" in events[0].reason

        room.set()
        await until(lambda: events[-1].writable)
        await ledger.journal([signed(9_000)])
        report = read_report(tmp_path)
    assert (report.total.turns_won, report.unsettled_transactions) == (500, 1)


async def test_bookings_that_fail_are_written_in_order_once_the_ledger_is_free(tmp_path):
    events = []
    bookings = [booked(1, Outcome.LOST), booked(2), booked(3, Outcome.LOST)]
    async with open_ledger(tmp_path, events=events) as ledger:
        await ledger.journal([booking.signed for booking in bookings])
        with closing(sqlite3.connect(ledger_path(tmp_path), timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            ledger.book(bookings[0])
            await until(lambda: events)
            ledger.book(bookings[1])
            ledger.book(bookings[2])
            with pytest.raises(LedgerError, match="holds a write lock"):
                await ledger.journal([signed(4)])
        await until(lambda: len(events) == 2)
        assert [event.writable for event in events] == [False, True]
        assert read_report(tmp_path).total.profit_lamports == 5_000
    async with open_ledger(tmp_path) as ledger:
        assert ledger.recovered.own.below_peak_lamports == 5_000


async def test_a_ledger_that_stays_read_only_leaves_its_journal_for_the_next_start(tmp_path):
    async with open_ledger(tmp_path) as ledger:
        await ledger.journal([signed(1)])
        with pytest.raises(LedgerError, match="read-only"):
            await ledger.transact(lambda db: db.execute("PRAGMA query_only = ON"))
            await ledger.journal([signed(2)])
        ledger.book(booked(1))
    async with open_ledger(tmp_path) as ledger:
        assert ledger.recovered.unsettled == (signed(1),)


async def test_a_ledger_moved_from_under_the_daemon_is_not_written_or_made_anew(tmp_path):
    events = []
    async with open_ledger(tmp_path, events=events) as ledger:
        aside = ledger_path(tmp_path).rename(tmp_path / "aside")
        with pytest.raises(LedgerError, match="moved, deleted or replaced"):
            await ledger.journal([signed(1)])
        assert not ledger_path(tmp_path).exists()
        aside.rename(ledger_path(tmp_path))
        await until(lambda: events and events[-1].writable)
        await ledger.journal([signed(2)])
    assert read_report(tmp_path).unsettled_transactions == 1


async def test_a_hung_disk_meets_a_deadline_and_a_bounded_queue(tmp_path, monkeypatch):
    events, hung, freed = [], threading.Event(), threading.Event()
    async with open_ledger(tmp_path, events=events) as ledger:
        try:
            hang = asyncio.create_task(ledger.transact(lambda db: (hung.set(), freed.wait())))
            await until(hung.is_set)
            with monkeypatch.context() as patch:
                patch.setattr(ledger_module, "WRITE_DEADLINE_S", 0.01)
                patch.setattr(writer, "MAX_WAITING", 1)
                with pytest.raises(LedgerError, match="has not finished a write"):
                    await ledger.journal([signed(1)])
                with pytest.raises(LedgerError, match="too slow"):
                    await ledger.journal([signed(2)])
        finally:
            freed.set()
        await hang
        await until(lambda: len(events) == 2)
        assert [event.writable for event in events] == [False, True]
    assert read_report(tmp_path).unsettled_transactions == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"not a database" * 100,
        lambda data: data[: len(data) // 8],
        lambda data: data[:8192] + b"\xff" * (len(data) - 8192),
    ],
    ids=["emptied", "overwritten", "truncated", "pages"],
)
async def test_a_corrupt_ledger_is_refused_and_left_as_it_is(tmp_path, damage):
    async with open_ledger(tmp_path) as ledger:
        await enter(ledger, booked(1))
    path = ledger_path(tmp_path)
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(LedgerError, match=r"corrupt.*restore a backup"):
        async with open_ledger(tmp_path):
            pass
    with pytest.raises(LedgerError, match="corrupt"):
        read_report(tmp_path)
    assert path.read_bytes() == damaged


async def test_a_log_without_its_ledger_is_not_thrown_away(tmp_path):
    log = tmp_path / "ledger.sqlite3-wal"
    log.write_bytes(b"entries")
    with pytest.raises(LedgerError, match="missing"):
        async with open_ledger(tmp_path):
            pass
    assert log.read_bytes() == b"entries" and not ledger_path(tmp_path).exists()


async def test_a_state_folder_that_is_a_file_is_refused_by_name(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(LedgerError, match=r"not a folder.*CRANKER_STATE_DIR"):
        async with open_ledger(tmp_path / "state"):
            pass
