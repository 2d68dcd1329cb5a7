"""`cranker report --why`, `--by leader`, `--by client` and `--by run`, and fixed costs."""

import csv
import json
from types import SimpleNamespace

import pytest

from cranker.cli.report import report
from cranker.clock import CLOCK
from cranker.ledger.journal.activity import Activity
from cranker.ledger.retention.rollup import Retention
from cranker.model.actions import HaltChanged, WindowClosed
from cranker.model.events import Winner, WinnersSampled
from cranker.model.reasons import Reason
from cranker.model.records import Route, RunKey
from tests.ledger.samples import (
    DAY,
    HOUR,
    NOON,
    RUN,
    Clock,
    address,
    booked,
    enter,
    open_ledger,
    roll_up,
)
from tests.ledger.test_export import run

RIVAL, OTHER_RIVAL = address(30), address(31)


def window(leader, client, price, forecast, landed, rivals):
    return WindowClosed(
        0, leader, client, Route.DIRECT, price, forecast, landed, rivals, 9 * landed
    )


@pytest.fixture
def clock():
    clock = Clock()
    token = CLOCK.set(SimpleNamespace(time=clock, monotonic=CLOCK.get().monotonic))
    yield clock
    CLOCK.reset(token)


@pytest.fixture
async def folder(tmp_path, clock):
    """A good hour; after a restart one with rivals, a back-off and a pause; and then nothing."""
    state = SimpleNamespace(runs={None: 1}, halt=None)

    def spend(activity, seconds):
        activity.write()
        clock.now += seconds
        activity.write()

    async with open_ledger(tmp_path, clock) as ledger:
        activity = Activity(ledger, lambda: state, lambda: 0)
        activity.saw(window("A", "agave", 100, 60, 60, 0))
        activity.saw(window("B", "=cmd\x1b", 400, 40, 30, 0))
        await enter(ledger, booked(1, at=clock.now, turn_count=2))
        spend(activity, HOUR)
    async with open_ledger(tmp_path, clock) as ledger:
        activity = Activity(ledger, lambda: state, lambda: 0)
        activity.saw(window("A", "agave", 1_000, 60, 20, 60))
        activity.saw(WinnersSampled(RUN, (Winner(RIVAL, 1, 2, 0), Winner(OTHER_RIVAL, 1, 1, 0))))
        spend(activity, 600)
        state.runs = {Reason.BACKED_OFF: 1}
        spend(activity, 300)
        activity.saw(HaltChanged(Reason.PAUSED))
        state.halt = Reason.PAUSED
        spend(activity, 900)
    clock.now = NOON + 2.5 * HOUR
    return tmp_path


def reported(folder, *options):
    result = run(report, folder, *options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout) if "--json" in options else result.stdout


async def test_each_hour_says_where_its_turns_and_its_time_went(folder):
    good, bad, last = reported(folder, "--why", "--json")["hours"]
    assert good == {
        "hour": "2026-01-01T12:00Z",
        "profit_lamports": 15_000,
        "forecast_turns": 100,
        "offered_turns": 100,
        "our_turns": 90,
        "rival_turns": 0,
        "missed_turns": 10,
        "mean_price_microlamports": 200,
        "mean_reward_lamports": 10_000,
        "mean_cost_lamports": 2_500,
        "rivals": {},
        "seconds": {"turning": HOUR},
    }
    assert (bad["offered_turns"], bad["rivals"]) == (80, {str(RIVAL): 40, str(OTHER_RIVAL): 20})
    assert bad["seconds"] == {"stopped": 1_800, "paused": 900, "turning": 600, "backed_off": 300}
    assert last["seconds"] == {"stopped": 1_800}
    text = reported(folder, "--why")
    assert "25%" in text and "paused 0:15:00" in text and f"{RIVAL} (40)" in text
    assert len(list(csv.DictReader(reported(folder, "--why", "--csv").splitlines()))) == 3


async def test_leaders_and_clients_outlast_the_roll_up_and_their_names_stay_text(folder, clock):
    before = reported(folder, "--by", "leader", "--json")
    assert [(g["leader"], g["our_turns"], g["profit_lamports"]) for g in before["groups"]] == [
        ("A", 80, 720),
        ("B", 30, 270),
    ]
    assert before["groups"][0]["mean_price_microlamports"] == 325
    rows = csv.DictReader(reported(folder, "--by", "client", "--csv").splitlines())
    assert [row["client"] for row in rows] == ["agave", "_cmd_"]
    assert "_cmd_" not in reported(folder, "--by", "client", "--since", "2026-01-01T13:00")

    clock.now += 20 * DAY
    async with open_ledger(folder, clock) as ledger:
        await roll_up(ledger, Retention())
    assert reported(folder, "--by", "leader", "--json") == before
    day = reported(folder, "--why", "--json", "--until", "2026-01-02")["hours"]
    assert [(each["hour"], each["seconds"]["paused"]) for each in day] == [("2026-01-01", 900)]


async def test_runs_are_dated_and_in_order_of_time(tmp_path):
    early = RunKey(address(200), 1)
    async with open_ledger(tmp_path) as ledger:
        await enter(ledger, booked(1), booked(2, run=early, at=NOON - 60), booked(3, at=NOON + 1))
    groups = reported(tmp_path, "--by", "run", "--json")["groups"]
    assert [(g["run"], g["first_utc"], g["last_utc"]) for g in groups] == [
        (f"{early.address}@1", "2026-01-01T11:59:00Z", "2026-01-01T11:59:00Z"),
        (f"{RUN.address}@50", "2026-01-01T12:00:00Z", "2026-01-01T12:00:01Z"),
    ]


@pytest.mark.parametrize(
    ("period", "given", "fixed"),
    [
        (("--since", "2026-02", "--until", "2026-03"), None, 3_100),
        (("--until", "2026-02"), None, 3_050),
        (("--until", "2025-06"), None, 0),
        ((), "0.000006200 SOL", 6_100 + 6_200 + 100),
    ],
)
async def test_fixed_costs_run_by_calendar_month_from_the_books_beginning(
    tmp_path, clock, monkeypatch, period, given, fixed
):
    async with open_ledger(tmp_path) as ledger:
        ledger.configure(None, 3_100)
        await enter(ledger, booked(1))
    clock.now += 59 * DAY
    if given:
        monkeypatch.setenv("CRANKER_MONTHLY_COST", given)
    books = reported(tmp_path, "--json", *period)
    assert books["fixed_cost_lamports"] == fixed
    assert books["profit_all_in_lamports"] == books["profit_lamports"] - fixed
    assert ("All-in profit" in reported(tmp_path, *period)) == bool(fixed)
