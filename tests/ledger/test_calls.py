import json

from cranker.ledger.journal.calls import CallMeter
from cranker.ledger.reports.report import Grouping, read_report
from cranker.ledger.retention.rollup import Retention
from tests.ledger.samples import (
    DAY,
    HOUR,
    NOON,
    Clock,
    booked,
    enter,
    open_ledger,
    roll_up,
    rows_in,
)
from tests.ledger.test_report import run


async def test_a_call_keeps_the_price_that_it_was_made_at(tmp_path):
    prices = iter([50, 50, 2**64])
    async with open_ledger(tmp_path) as ledger:
        meter = CallMeter(ledger, lambda: next(prices))
        await enter(ledger, booked(1))
        for method in ("getSlot", "sendTransaction", "getSlot"):
            meter.count(method)
            meter.write()
        meter.write()
    document = json.loads(run("--state-dir", tmp_path, "--json").stdout)
    assert document["calls_by_method"] == {"getSlot": 2, "sendTransaction": 1}
    assert (document["calls"], document["call_cost_lamports"]) == (3, 100 + 2**64)
    assert document["profit_lamports"] == 15_000
    assert document["profit_after_calls_lamports"] == 14_900 - 2**64


async def test_each_format_shows_profit_after_calls_where_they_can_be_shared_out(tmp_path):
    async with open_ledger(tmp_path) as ledger:
        meter = CallMeter(ledger, lambda: 50)
        await enter(ledger, booked(1))
        meter.count("getSlot")
        meter.write()

    def shown(*options):
        return " ".join(run("--state-dir", tmp_path, *options).stdout.split())

    assert "RPC calls (1) 0.000000050 50 Profit after calls 0.000014950 14,950" in shown()
    assert shown("--by", "day").endswith("0.000015000 0.000000050 0.000014950")
    assert shown("--by", "month", "--csv").endswith(",1,50,14950")
    assert "calls" not in (shown("--by", "run") + shown("--by", "wallet", "--csv")).lower()


async def test_rolling_calls_up_changes_no_days_total_and_bounds_the_rows(tmp_path):
    clock = Clock(NOON - 20 * DAY)
    async with open_ledger(tmp_path, clock) as ledger:
        meter = CallMeter(ledger, lambda: 7)
        while clock.now < NOON:
            meter.count("getSlot")
            clock.now += HOUR / 2
        meter.write()
        assert await rows_in(ledger, "calls") == 960
        before = read_report(tmp_path, by=Grouping.DAY)
        await roll_up(ledger, Retention())
        assert await rows_in(ledger, "calls") == 6 + (12 * 24 + 12) + 2 * 48
    assert read_report(tmp_path, by=Grouping.DAY) == before
    assert before.total.call_cost_lamports == 960 * 7

    recent = read_report(tmp_path, since=NOON - HOUR - 60)
    assert (recent.total.calls, recent.approximate) == (2, False)
    assert read_report(tmp_path, since=NOON - 18 * DAY).approximate
