import math
import re
import time
from pathlib import Path

import pytest
from msgspec.structs import replace
from prometheus_client import generate_latest

import cranker.chain.rpc.node
from cranker.chain.replies import CallMade
from cranker.model.actions import Book, RunChanged
from cranker.model.events import Audited, Landing, Planned, RehearsalChanged, StatusesRead
from cranker.model.reasons import Reason
from cranker.model.records import Correction, Footprint, Outcome, PlannedTurn, Route
from cranker.model.snapshot import WalletView
from cranker.telemetry.endpoints import METHODS
from cranker.telemetry.tallies import MAX_LANDINGS_REMEMBERED
from tests.support.tools import ROOT, needs, output_of
from tests.telemetry.facts import booking, run_key, signed


def series(rig):
    return {
        (sample.name, *sorted(sample.labels.items()))
        for family in rig.telemetry.registry.collect()
        for sample in family.samples
    }


def test_turns_and_money_follow_the_bookings(rig):
    rig.saw(
        Book(booking(Outcome.WON, turns=3, fee=6_000, reward=60_000)),
        Book(booking(Outcome.WON, fee=5_000, tip=1_000, reward=20_000, route=Route.BUNDLE)),
        Book(booking(Outcome.LOST, turns=2, fee=7_000)),
        Book(booking(Outcome.EXPIRED)),
    )
    assert rig.value("cranker_turns_total", outcome="won") == 4
    assert rig.value("cranker_turns_total", outcome="lost") == 2
    assert rig.value("cranker_turns_total", outcome="expired") == 1
    assert rig.value("cranker_transactions_total", route="plain") == 3
    assert rig.value("cranker_transactions_total", route="bundle") == 1
    assert rig.value("cranker_rewards_lamports_total") == 80_000
    assert rig.value("cranker_fees_lamports_total") == 18_000
    assert rig.value("cranker_tips_lamports_total") == 1_000
    assert rig.value("cranker_wasted_lamports_total") == 7_000
    assert rig.value("cranker_sponsored_loss_lamports_total") == 0


def test_only_what_sponsoring_costs_is_counted_apart(rig):
    rig.saw(
        Book(booking(Outcome.WON, fee=5_000, reward=1_000, sponsored=True)),
        Book(booking(Outcome.WON, fee=5_000, reward=20_000, sponsored=True)),
    )
    assert rig.value("cranker_sponsored_loss_lamports_total") == 4_000


def test_corrections_add_and_never_subtract(rig):
    unknown, overquoted = booking(Outcome.UNKNOWN), booking(Outcome.LOST, fee=9_000)
    corrections = (
        Correction(unknown, booking(Outcome.WON, fee=5_000, reward=20_000)),
        Correction(overquoted, replace(overquoted, fee_lamports=8_000)),
    )
    rig.saw(Book(unknown), Book(overquoted))
    rig.saw(Audited(rig.wallet, 5, 10**9, corrections, unexplained_lamports=-70))
    assert rig.value("cranker_turns_total", outcome="won") == 1
    assert rig.value("cranker_turns_total", outcome="lost") == 1
    assert rig.value("cranker_rewards_lamports_total") == 20_000
    assert rig.value("cranker_fees_lamports_total") == 14_000
    assert rig.value("cranker_corrections_total") == 2
    assert rig.value("cranker_unexplained_lamports_total") == 70


def landed(*transactions):
    return StatusesRead(9, tuple(Landing(t, 9, True, None, False) for t in transactions), ())


def test_a_landing_is_timed_at_first_sight_only(rig, monkeypatch):
    transaction = signed()
    for later_s in (0.5, 0.9):
        monkeypatch.setattr(time, "time", lambda s=later_s: transaction.signed_at + s)
        rig.saw(landed(transaction))
    assert rig.value("cranker_landing_duration_seconds_count") == 1
    assert rig.value("cranker_landing_duration_seconds_sum") == pytest.approx(0.5)


def test_a_transaction_from_before_the_start_is_not_timed(rig):
    rig.saw(landed(replace(signed(), signed_at=time.time() - 3_600)))
    assert rig.value("cranker_landing_duration_seconds_count") == 0


def test_old_landings_are_forgotten(rig):
    oldest = signed()
    rig.saw(landed(oldest, *(signed() for _ in range(MAX_LANDINGS_REMEMBERED))), landed(oldest))
    assert rig.value("cranker_landing_duration_seconds_count") == MAX_LANDINGS_REMEMBERED + 2


def test_planning_is_counted_by_planner(rig):
    turns = tuple(PlannedTurn(index, (1,), 1_000, b"") for index in range(5))
    footprint = Footprint((), (), 0)
    rig.saw(Planned(run_key(), 0, footprint, turns, rehearsed=True))
    assert rig.value("cranker_rehearsal_working") == 1
    rig.saw(RehearsalChanged(False, "mismatch"))
    rig.saw(Planned(run_key(), 0, footprint, turns[:1], rehearsed=False))
    assert rig.value("cranker_planned_turns_total", planner="rehearsal") == 5
    assert rig.value("cranker_planned_turns_total", planner="probing") == 1
    assert rig.value("cranker_rehearsal_working") == 0


def test_gauges_read_the_engine_at_each_scrape(rig):
    assert math.isnan(rig.value("cranker_plan_lead_turns"))
    rig.engine(
        runs={None: 2, Reason.BELOW_FEE: 500},
        halt=Reason.HOURLY_LOSS_LIMIT,
        wallets={rig.wallet: WalletView(17, low=True)},
        plan_lead_turns=40,
        hourly_headroom_lamports=12,
    )
    assert rig.value("cranker_runs", status="turning") == 2
    assert rig.value("cranker_runs", status="below_fee") == 500
    assert rig.value("cranker_halted", reason="hourly_loss_limit") == 1
    assert rig.value("cranker_halted", reason="total_loss_limit") == 0
    assert rig.value("cranker_loss_headroom_lamports", limit="hourly") == 12
    assert rig.value("cranker_wallet_balance_lamports", wallet=str(rig.wallet)) == 17
    assert rig.value("cranker_wallet_low", wallet=str(rig.wallet)) == 1
    assert rig.value("cranker_plan_lead_turns") == 40


def test_calls_are_counted_by_endpoint_and_method(rig):
    for result in ("ok", "rate_limited", "abandoned"):
        rig.telemetry.called(CallMade("rpc.example", "sendTransaction", result, 0.25))
    at = {"endpoint": "rpc.example"}
    assert rig.value("cranker_rpc_calls_total", **at, method="sendTransaction") == 3
    assert rig.value("cranker_rpc_errors_total", **at, kind="rate_limited") == 1
    assert rig.value("cranker_rpc_errors_total", **at, kind="abandoned") is None
    assert rig.value("cranker_rpc_duration_seconds_sum", **at) == 0.5


def test_every_method_of_the_node_has_a_series_from_the_start():
    folder = Path(cranker.chain.rpc.node.__file__).parent
    source = "".join(path.read_text() for path in folder.glob("*.py") if path.stem != "bundles")
    spelt_out = re.findall(r'"((?:get|send|simulate)[A-Z]\w+)"', source)
    typed = [f"get{name}" for name in re.findall(r"\bGet([A-Z]\w+)\(", source)]
    assert {*spelt_out, *typed} == set(METHODS)


def test_no_amount_of_work_adds_a_series(rig):
    before = series(rig)
    for reason in Reason:
        rig.saw(RunChanged(run_key(), reason, "a stranger's words"))
    for outcome in Outcome:
        rig.saw(Book(booking(outcome, fee=1)), landed(signed()))
    rig.engine(runs=dict.fromkeys(Reason, 1), halt=Reason.UNPAID)
    rig.telemetry.called(CallMade("rpc.example", "getSlot", "timeout", 3))
    assert series(rig) == before


def test_the_page_of_metrics_equals_the_registry(rig):
    page = (ROOT / "docs/metrics.md").read_text()
    rows = re.findall(r"^\| `(cranker_\w+?)(?:\{(.*?)\})?` \| (\w+) \| (.*) \|$", page, re.M)
    assert sorted(rows) == sorted(
        (
            family.name + "_total" * (family.type == "counter"),
            ",".join(label for label in family.samples[0].labels if label != "le"),
            family.type,
            family.documentation,
        )
        for family in rig.telemetry.registry.collect()
        if family.name.startswith("cranker_")
    )


def test_alerts_and_dashboard_name_only_metrics_that_exist(rig):
    exposed = {name for name, *_ in series(rig)}
    for path in ("deploy/prometheus/alerts.yml", "grafana/dashboards/cranker.json"):
        named = set(re.findall(r"cranker_\w+", (ROOT / path).read_text()))
        assert named
        assert named <= exposed


@needs("promtool")
def test_metrics_follow_the_conventions_of_prometheus(rig):
    text = generate_latest(rig.telemetry.registry).decode()
    assert output_of("promtool", "check", "metrics", input=text) == ""
