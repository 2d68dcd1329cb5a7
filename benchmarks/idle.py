"""How many of a provider's credits does a month take, when nothing is worth turning?

It runs on the true clock, until scans are as rare as they get: up to half an hour, at little load.
"""

import asyncio
import time

from benchmarks.clusters import Scene, StandIn, new_wallets
from benchmarks.meter import Reading
from benchmarks.results import Figure, Target
from benchmarks.trial import PATIENCE_S, Case, Trial
from cranker.curta import RunState
from cranker.localnet.standin.models import standin_model
from cranker.model.constants import BYTES_A_CALL
from cranker.tracking.scanner import IDLE_INTERVAL_S
from tests.support.waiting import until

_SCENE = Scene("public", model=standin_model("stories260K"))
_SCAN, _SCAN_CREDITS = "getProgramAccounts", 10
_MONTH_S = 31 * 24 * 3_600
_MOST_CREDITS = 250_000
_CHEAP_RUNS, _REWARD_BELOW_FEE = 500, 4_000
_WIND_DOWN_S = 180  # the audits that follow a start, or the last turn
_QUICK_SCAN_INTERVAL_S = 3


async def _next_scan(net: StandIn) -> Reading:
    scans = (await net.calls())[_SCAN]
    async with asyncio.timeout(2 * IDLE_INTERVAL_S):
        while True:
            await asyncio.sleep(1)  # not `until`, whose pace would load the machine
            if (reading := await Reading.of(net)).calls[_SCAN] > scans:
                return reading


async def _month(trial: Trial, name: str, *, has_worked: bool) -> list[Figure]:
    quick = trial.options.quick
    variables = {"scan_interval": _QUICK_SCAN_INTERVAL_S} if quick else {}
    async with trial.cluster(_SCENE) as net:
        if has_worked:
            await net.place_runs(_CHEAP_RUNS, _SCENE.model, reward=_REWARD_BELOW_FEE)
        async with trial.daemon(net, await new_wallets(net, 1), **variables) as daemon:
            await daemon.ready()
            if has_worked:
                run = await net.open_run(_SCENE.model)

                async def complete() -> bool:
                    return (await net.run_head(run)).state is RunState.COMPLETE

                await until(complete, PATIENCE_S)
            rarest_at_s = time.monotonic() + (0 if quick else IDLE_INTERVAL_S)
            await asyncio.sleep(0 if quick else _WIND_DOWN_S)
            start, streamed_bytes = await Reading.of(net), -await net.count("ws_bytes")
            await asyncio.sleep(rarest_at_s - time.monotonic())
            scan, end = await _next_scan(net), await _next_scan(net)
            streamed_bytes += await net.count("ws_bytes")
            await trial.finish(daemon)

    calls = end.calls - start.calls
    trial.result.details[name] = {"seconds": end.at_s - start.at_s, "calls": dict(calls)}
    others_a_second = (calls.total() - calls[_SCAN]) / (end.at_s - start.at_s)
    scans_a_second = 1 / (end.at_s - scan.at_s)
    streamed = streamed_bytes / (end.at_s - start.at_s) * _MONTH_S / BYTES_A_CALL
    credits = (others_a_second + _SCAN_CREDITS * scans_a_second) * _MONTH_S + streamed
    return [
        Figure(f"{name}: credits in 31 days", credits, Target("≤", _MOST_CREDITS), style=",.0f"),
        Figure(f"{name}: of those, for websocket bytes", streamed, style=",.0f", is_cost=True),
        Figure(f"{name}: scans an hour", scans_a_second * 3_600, style=".1f", is_cost=True),
        Figure(f"{name}: other calls an hour", others_a_second * 3_600, style=".0f", is_cost=True),
    ]


async def idle(trial: Trial) -> None:
    async with asyncio.TaskGroup() as group:
        months = [
            group.create_task(_month(trial, "no run", has_worked=False)),
            group.create_task(_month(trial, "one run done, 500 below the fee", has_worked=True)),
        ]
    for month in months:
        trial.add(*month.result())


CASE = Case("idle", "a month's credits with nothing worth turning; takes half an hour", idle)
