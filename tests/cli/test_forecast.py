import asyncio
from dataclasses import replace
from unittest.mock import patch

import pytest
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.cli.dry_run import serve_and_forecast, summary
from cranker.curta import RunState, decode_run_head
from cranker.inspection.appraisal import turns_left
from cranker.inspection.forecast import UNTAKEN_AFTER_S, Forecast
from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.runs import run_account
from cranker.model import events
from cranker.model.actions import RunChanged
from cranker.model.fees import LARGEST
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import Footprint, PlannedTurn, RunKey, Shape
from tests.support.clusters import daemon_for

RUN, RIVAL, OTHER_RIVAL = (Pubkey(bytes([n]) * 32) for n in (1, 2, 3))
# 600 turns at a reward of 20,000, with a budget for 605 that pay no royalty.
HEAD = decode_run_head(run_account(standin_model("quick"), RUN, max_tokens=100).data)
KEY = RunKey(RUN, 0)
HOUR = 3600


def forecast_of(heads):
    forecast = Forecast(Policy(dry_run=True), scan_interval_s=30)
    forecast.saw(events.FeeQuoted(LARGEST, 5_000), 0)
    forecast.saw(events.Scanned(10, heads), 0)
    return forecast


def read(slot, **changes):
    return events.HeadsRead(slot, {RUN: replace(HEAD, **changes)})


def planned(count, units=1_360_000, key=KEY, end=None):
    turns = tuple(PlannedTurn(index, (1,), units, b"") for index in range(count))
    return events.Planned(key, 0, Footprint((RUN, RUN), (100, 100), 0), turns, True, end, count)


@pytest.mark.parametrize(
    ("changes", "turns"),
    [
        ({}, 605),
        ({"turns": 60, "generated": 10}, 540),
        ({"turns": 60, "generated": 10, "budget_remaining": 42_000}, 2),
        ({"budget_remaining": 20_999}, 0),
        ({"state": RunState.CANCELLED}, 0),
        ({"turn_reward": 0, "next_turn_cost": 0}, 1),
    ],
)
def test_turns_left(changes, turns):
    assert turns_left(replace(HEAD, **changes)) == turns


def test_nothing_is_forecast_from_a_glance():
    assert Forecast(Policy(), 30).outlook(HOUR) is None
    assert forecast_of({}).outlook(1) is None
    assert "before it had seen enough" in summary(None)


def test_an_idle_cluster_earns_nothing_and_still_costs_calls():
    outlook = forecast_of({}).outlook(HOUR)
    assert outlook.hourly_profit_lamports == outlook.waiting_profit_lamports == (0, 0)
    assert outlook.hourly_calls == 336
    assert outlook.hourly_after_calls_lamports == (-336 * 50, -336 * 50)


def test_turns_that_others_take_are_priced_from_the_sample():
    forecast = forecast_of({RUN: replace(HEAD, turns=50)})
    forecast.saw(read(20, turns=150), HOUR / 2)
    wins = [(RIVAL, 2_000)] * 3 + [(OTHER_RIVAL, 9_000)]
    winners = tuple(events.Winner(signer, 20, 1, price) for signer, price in wins)
    forecast.saw(events.WinnersSampled(KEY, winners), HOUR / 2)
    outlook = forecast.outlook(HOUR / 2)
    assert outlook.turns_per_hour == 200
    assert [(r.signer, r.share, r.price_microlamports) for r in outlook.rivals] == [
        (RIVAL, 0.75, 2_000),
        (OTHER_RIVAL, 0.25, 9_000),
    ]
    assert outlook.hourly_profit_lamports == (100 * (20_000 - 1.5 * 7_800), 200 * 15_000)
    assert outlook.hourly_calls == 336 + 60
    cautious, hopeful = outlook.hourly_profit_lamports
    assert outlook.hourly_after_calls_lamports == (cautious - 50 * 836, hopeful - 50 * 396)
    assert str(RIVAL) in summary(outlook)


def test_a_fork_or_a_lagging_node_counts_no_turn_twice():
    forecast = forecast_of({RUN: HEAD})
    for slot, turns in [(11, 8), (12, 4), (13, 8), (11, 2), (14, 9)]:
        forecast.saw(read(slot, turns=turns), 1)
    assert forecast.outlook(HOUR).turns_seen == 9


def test_turns_below_the_fee_are_seen_but_not_expected():
    forecast = forecast_of({RUN: replace(HEAD, turn_reward=5_500)})
    forecast.saw(read(11, turn_reward=5_500, turns=30), 1)
    outlook = forecast.outlook(HOUR)
    assert (outlook.turns_per_hour, outlook.paying_turns_per_hour) == (30, 0)
    assert outlook.hourly_profit_lamports == (0, 0)


@pytest.mark.parametrize(
    ("plan", "reason", "turns", "profit"),
    [
        (planned(200), Reason.DRY_RUN, (200, 605), (200 * 14_000, 605 * 15_000)),
        (planned(5, end=events.PlanEnd.FAILS), Reason.DRY_RUN, (5, 5), (70_000, 75_000)),
        (
            planned(8, 350_000, end=events.PlanEnd.BUDGET),
            Reason.DRY_RUN,
            (8, 8),
            (112_000, 150_000),
        ),
        (planned(0, end=events.PlanEnd.FAILS), Reason.WOULD_FAIL, (0, 0), (0, 0)),
    ],
)
def test_a_backlog_is_earned_once_and_not_each_hour(plan, reason, turns, profit):
    forecast = forecast_of({RUN: HEAD})
    for fact in plan, RunChanged(KEY, reason), RunChanged(KEY, Reason.PLANNING):
        forecast.saw(fact, 1)
    forecast.saw(events.Stopping(), 60)
    forecast.saw(RunChanged(KEY, Reason.STOPPING), 60)
    outlook = forecast.outlook(64)
    assert (outlook.waiting_turns, outlook.waiting_profit_lamports) == (turns, profit)
    assert (outlook.watched_s, outlook.hourly_profit_lamports) == (60, (0, 0))


def test_a_run_that_opens_and_is_left_alone_counts_as_arriving_work():
    forecast, key = forecast_of({}), RunKey(RUN, 50)
    for fact in (
        read(50, opened_slot=50),
        planned(10, key=key, end=events.PlanEnd.COMPLETE),
        RunChanged(key, Reason.DRY_RUN),
    ):
        forecast.saw(fact, 20)
    assert forecast.outlook(21).waiting_runs == 0
    assert forecast.outlook(2 * HOUR).hourly_profit_lamports == (70_000, 75_000)


@pytest.mark.parametrize(("units", "profit"), [(720_000, 5 * 20_000), (1_360_000, 0)])
def test_a_run_is_judged_by_the_fee_of_its_own_turns(units, profit):
    forecast = forecast_of({RUN: replace(HEAD, turn_reward=100_000)})
    for fact in (
        events.FeeQuoted(LARGEST, 145_000),
        events.FeeQuoted(Shape(750_000, 2**20, transfers=1), 80_000),
        planned(5, units, end=events.PlanEnd.COMPLETE),
        RunChanged(KEY, Reason.DRY_RUN),
    ):
        forecast.saw(fact, 1)
    assert forecast.outlook(60).waiting_profit_lamports.hopeful == profit


def test_runs_that_are_gone_are_forgotten():
    forecast = forecast_of({})
    for slot in range(11, 2_000):
        address = Pubkey(slot.to_bytes(32))
        forecast.saw(
            events.Scanned(slot, {address: replace(HEAD, opened_slot=slot, turns=3)}), slot
        )
    assert len(forecast) == 1
    assert forecast.outlook(HOUR).turns_seen == 3 * 1_989


async def test_a_dry_run_foretells_what_a_real_one_earns(localnet, tmp_path):
    wallet, summaries = Keypair(), []

    async def forecasting(settings, wallets, stop, _observers):
        outlook = await serve_and_forecast(settings, wallets, stop, asyncio.Event())
        summaries.append(summary(outlook))

    runs = await asyncio.gather(*(localnet.open_run("stories260K", max_tokens=6) for _ in range(2)))
    with patch("tests.simulation.daemon.serve", forecasting):
        await (daemon := daemon_for(localnet, wallet, tmp_path, dry_run=1)).start()

    def would_turn():
        return {e["run"] for e in daemon.events("run_skipped") if e["reason"] == "dry_run"}

    await daemon.until(lambda: len(would_turn()) == len(runs))
    await asyncio.sleep(UNTAKEN_AFTER_S + 1)
    assert await daemon.metric("cranker_planned_turns_total") >= 60
    assert await daemon.stop() == 0
    expected = daemon.events("forecast")[-1]
    assert expected["waiting_turns"] == {"cautious": 60, "hopeful": 60}
    assert "Waiting with no taker: 2 runs, 60 turns rehearsed." in summaries[0]
    assert not (await localnet.stats()).calls["sendTransaction"]

    await localnet.fund(wallet, 10**9)
    async with daemon_for(localnet, wallet, tmp_path) as daemon:

        async def all_won():
            return (await localnet.books(wallet, entries=False)).turns_won == 60

        await daemon.until(all_won)
    earned = (await localnet.books(wallet)).profit_lamports
    profit = expected["waiting_profit_lamports"]
    assert profit["cautious"] / 2 < earned < profit["hopeful"] * 1.2
