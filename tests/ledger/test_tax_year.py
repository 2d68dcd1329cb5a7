"""`cranker export` with balances, days, a time zone and prices; and the archive behind it."""

import random

import pytest

from cranker.cli.export import export
from cranker.ledger.reports import statement
from cranker.ledger.retention import archive, rollup
from cranker.ledger.retention.lines import Line
from cranker.ledger.retention.rollup import Retention
from cranker.ledger.retention.space import shortage
from tests.ledger.history import START
from tests.ledger.samples import (
    DAY,
    NOON,
    U64_MAX,
    WALLET,
    address,
    open_ledger,
    roll_up,
    signature,
)
from tests.ledger.test_export import exported, ledger, run  # noqa: F401 (a fixture)

DEPOSIT = 1_234 * 10**9
FIRST_DAY = 14_000 - 5_000 - 2_005_000
RETENTIONS = [Retention(), Retention(0, 0), Retention(0, 0, archive_days=0)]


@pytest.mark.parametrize("retention", RETENTIONS)
@pytest.mark.parametrize(("since", "opening"), [("2025-01", 0), ("2026-01", FIRST_DAY)])
async def test_the_running_balance_goes_from_the_opening_to_the_chains(
    ledger,  # noqa: F811
    tmp_path,
    retention,
    since,
    opening,
):
    await roll_up(ledger, retention)
    first, *rows = exported(tmp_path, "--balances", "--since", since)[0]
    assert (first["kind"], int(first["balance_lamports"])) == ("opening", START + opening)
    assert int(rows[-1]["balance_lamports"]) == START + ledger.gained_lamports


@pytest.mark.parametrize("retention", RETENTIONS)
async def test_days_follow_the_time_zone_and_take_their_own_price(ledger, tmp_path, retention):  # noqa: F811
    await ledger.transact(lambda db: rollup.add(db, "calls", 60, int(NOON), "getSlot", 4, 200))
    await roll_up(ledger, retention)
    (prices := tmp_path / "prices.csv").write_text("Datum;Kurs\n01.01.2026;150,50\n")
    options = "--by", "day", "--timezone", "pacific/auckland", "--prices", prices
    (first, second), warnings = exported(tmp_path, *options, "--since", "2026-01-01")
    assert first == {
        "day": "2026-01-01",
        "opening_lamports": str(START),
        "turns_won": "1",
        "rewards_lamports": "20000",
        "fees_lamports": "15000",
        "tips_lamports": "1000",
        "profit_lamports": "4000",
        "call_cost_lamports": "0",
        "profit_after_calls_lamports": "4000",
        "deposits_lamports": "0",
        "withdrawals_lamports": "2000000",
        "unexplained_lamports": "0",
        "closing_lamports": str(START + FIRST_DAY),
        "price": "150.5",
        "rewards_value": "0.00301",
        "profit_value": "0.000602",
        "profit_after_calls_value": "0.000602",
        "closing_value": "1.204602",
    }
    assert (second["deposits_lamports"], second["call_cost_lamports"]) == (str(DEPOSIT), "200")
    assert (second["closing_lamports"], second["price"]) == (str(START + FIRST_DAY + DEPOSIT), "")
    assert "lacks 1 day, the first of them 2026-01-02" in warnings


async def test_a_line_gets_its_local_time_and_its_value(ledger, tmp_path):  # noqa: F811
    (prices := tmp_path / "prices.csv").write_text("2025-12-31,100\n2026-01-01,200\n")
    last = exported(tmp_path, "--timezone", "+05:30", "--prices", prices)[0][-1]
    assert (last["time_local"], last["value"]) == ("2026-01-01T17:30:00+05:30", "246800")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--timezone", "Mars/Olympus"], "is unknown"),
        (["--prices", "missing.csv"], "cannot read missing.csv"),
        (["--prices", __file__], "cannot read the prices"),
    ],
)
def test_a_bad_option_prints_no_rows(tmp_path, options, said):
    result = run(export, tmp_path, *options)
    assert (result.exit_code, result.stdout) == (2, "") and said in result.stderr


async def test_the_archive_gives_back_any_period_in_order_whatever_order_it_was_given(tmp_path):
    pick = random.Random(1)
    lines = [
        Line(
            NOON - pick.randrange(4 * DAY) / 4,
            "turn",
            WALLET,
            pick.choice([-5_000, U64_MAX]),
            signature(number),
            pick.choice([None, number, U64_MAX]),
            run=pick.choice([None, address(9)]),
            reward_lamports=pick.choice([0, U64_MAX]),
        )
        for number in range(1_700)
    ]
    cut = NOON - DAY / 3

    def read_back(db):
        for at in range(0, len(lines), 70):
            archive.add(db, lines[at : at + 70])
        return list(statement.lines(db, cut, None)), archive.change_before(db, cut)

    async with open_ledger(tmp_path) as books:
        later, earlier_lamports = await books.transact(read_back)
    assert [line.at for line in later] == sorted(line.at for line in lines if line.at >= cut)
    assert set(later) == {line for line in lines if line.at >= cut}
    assert earlier_lamports == sum(line.lamports for line in lines if line.at < cut)


async def test_a_corrupt_archive_is_named_and_stops_no_daemon(ledger, tmp_path):  # noqa: F811
    await roll_up(ledger, Retention(bookings=0))
    await ledger.transact(lambda db: db.execute("UPDATE archive SET chunk = x'00'").close())
    await roll_up(ledger, Retention(bookings=0, transfers=0))
    result = run(export, tmp_path)
    assert (result.exit_code, result.stdout) == (1, "") and "archive is corrupt" in result.stderr


@pytest.mark.parametrize(
    ("free_mb", "grown_mb", "over_s", "said"),
    [
        (5_000, 0, 0, None),
        (5_000, 500, DAY, None),
        (3_000, 500, DAY, "about 6.0 days"),
        (5_000, 20, 1, None),
        (150, 0, DAY, "150 MB left;"),
    ],
)
def test_a_disk_that_will_fill_within_a_week_is_warned_of(free_mb, grown_mb, over_s, said):
    found = shortage(free_mb * 10**6, grown_mb * 10**6, over_s)
    assert said in found if said else found is None
