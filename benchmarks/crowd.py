"""What does a program with very many run accounts cost, when few are worth turning?"""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass

from benchmarks.clusters import Scene, new_wallets
from benchmarks.measures import ratio
from benchmarks.meter import Reading, Window
from benchmarks.results import Figure, Target
from benchmarks.trial import PATIENCE_S, Case, Trial, seconds_to_first_win
from cranker.curta import RunState
from cranker.localnet.standin.models import standin_model
from tests.support.waiting import until

_SCENE = Scene(model=standin_model("stories260K"))
_ACCOUNTS = 10_000
_RUNNING_ONE_IN = 20
_REWARD_BELOW_FEE = 4_000
_IDLE_S, _QUICK_IDLE_S = 65, 5  # over a minute, so that the minutely work is in it
_WIND_DOWN_SLOTS = 8


@dataclass(frozen=True)
class Cost:
    first_turn_s: float | None
    peak_mb: float
    calls_a_second: float
    kilobytes_a_second: float
    processor_share: float
    earnings: list[Figure]  # from the start to the end of the idle time


async def _cost(trial: Trial, accounts: int, busy: asyncio.Lock) -> Cost:
    async with AsyncExitStack() as stack:
        async with busy:
            net = await stack.enter_async_context(trial.cluster(_SCENE))
            model, running = _SCENE.model, accounts // _RUNNING_ONE_IN
            await net.place_runs(accounts - running, model, state=RunState.COMPLETE)
            await net.place_runs(running, model, reward=_REWARD_BELOW_FEE)
            wallets, run = await asyncio.gather(new_wallets(net, 1), net.open_run(model))
            start = await Reading.of(net)
            daemon = await stack.enter_async_context(trial.daemon(net, wallets))
            first_turn_s = await seconds_to_first_win(net, wallets, start.at_s)

            async def complete() -> bool:
                return (await net.run_head(run)).state is RunState.COMPLETE

            await until(complete, PATIENCE_S)
            await net.wait_slots(_WIND_DOWN_SLOTS)

        async def used() -> tuple[float, ...]:
            received_bytes = await net.count("http_bytes") + await net.count("ws_bytes")
            return (await net.calls()).total(), received_bytes / 1_000, daemon.processor_s()

        idle_s = _QUICK_IDLE_S if trial.options.quick else _IDLE_S
        calls_before, before = await net.calls(), await used()
        await asyncio.sleep(idle_s)
        rates = [(now - then) / idle_s for now, then in zip(await used(), before, strict=True)]
        trial.result.details[f"idle_calls_{accounts}"] = dict(await net.calls() - calls_before)
        window, peak_mb = Window.between(start, await Reading.of(net)), daemon.peak_mb
        earnings = window.figures((await trial.finish(daemon)).entries)
        return Cost(first_turn_s, peak_mb, *rates, earnings)


async def crowd(trial: Trial) -> None:
    # The two start one after the other, and then idle side by side.
    busy = asyncio.Lock()
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(_cost(trial, n, busy)) for n in (_ACCOUNTS, 10 * _ACCOUNTS)]
    some, many = (task.result() for task in tasks)
    rows = (
        ("start to first turn, s", "first_turn_s", Target("≤", 5), ".1f"),
        ("peak memory, with 10,000 alone, MB", "peak_mb", None, ".0f"),
        ("idle calls a second", "calls_a_second", Target("≤", 1, "aim 0.1"), ".2f"),
        ("idle kB received a second", "kilobytes_a_second", None, ".1f"),
        ("idle share of a core", "processor_share", None, ".1%"),
    )
    for name, attribute, target, style in rows:
        trial.add(Figure(name, getattr(some, attribute), target, style=style, is_cost=True))
    trial.add(*some.earnings)
    for name, attribute, _, _ in rows:
        growth = ratio(getattr(many, attribute), getattr(some, attribute))
        trial.add(Figure(f"tenfold accounts, ratio: {name.split(',')[0]}", growth, Target("≤", 10)))


CASE = Case("crowd", "10,000 run accounts, 500 running below the fee, and one good run", crowd)
