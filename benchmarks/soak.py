"""After thousands of runs and many reconnects, does the daemon hold more than it did early on?"""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.clusters import Scene, StandIn, new_wallets
from benchmarks.meter import Reading, Window
from benchmarks.results import Figure, Target
from benchmarks.subject import Subject
from benchmarks.trial import Case, Trial
from cranker.curta import RunState
from cranker.localnet.standin.models import standin_model
from tests.support.waiting import until

_SCENE = Scene("fast", model=standin_model("quick"))
_RUNS_A_WAVE = 50
_WAVES, _QUICK_WAVES = (5, 35), (1, 2)  # before the early reading, and after it
_CONNECTION_LIFE_S = 0.5
_REST_COUNTS = 8
_MEMORY_ALLOWANCE = 1.1  # allocators keep some of what was freed


class Counted(Subject):
    async def _spawn(self, *arguments: str, stderr: int) -> Any:
        return await asyncio.create_subprocess_exec(
            # As a script, so that it imports the cranker that this interpreter has installed.
            *(self.python, "-P", str(Path(__file__).with_name("counted.py")), *arguments),
            env=self.environment(),
            cwd=self.folder,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr,
        )


@dataclass(frozen=True)
class Holdings:
    tasks: int
    subscriptions: int
    series: set[str]
    descriptors: int
    resident_mb: float


async def _wave(net: StandIn) -> None:
    """Opens runs, waits for the daemon to complete them, and closes them."""
    runs = await asyncio.gather(
        *(net.open_run(_SCENE.model, max_tokens=1) for _ in range(_RUNS_A_WAVE))
    )
    running = list(runs)

    async def complete() -> bool:
        while running and (await net.run_head(running[-1])).state is RunState.COMPLETE:
            running.pop()
        return not running

    await until(complete)
    await asyncio.gather(*(net.close_run(run) for run in runs))


async def _churn_then_rest(net: StandIn, daemon: Subject, waves: int) -> Holdings:
    await net.set_faults(ws_drop_after_s=_CONNECTION_LIFE_S)
    for _ in range(waves):
        await _wave(net)
    await net.clear_faults()
    seen = len(daemon.events("tasks_counted"))
    await daemon.until(lambda: len(daemon.events("tasks_counted")) >= seen + _REST_COUNTS)
    return Holdings(
        # A call that happens to be under way is a task too, but a leak is in every count.
        tasks=min(count["tasks"] for count in daemon.events("tasks_counted")[seen:]),
        subscriptions=(await net.stats(since_slot=2**63)).subscriptions.total(),
        series={f"{sample.name}{sample.labels}" for sample in await daemon.samples()},
        descriptors=sum(process.num_fds() for process in daemon.processes()),
        resident_mb=daemon.resident_mb(),
    )


async def soak(trial: Trial) -> None:
    waves = _QUICK_WAVES if trial.options.quick else _WAVES
    async with trial.cluster(_SCENE) as net:
        wallets = await new_wallets(net, 1)
        async with trial.daemon(net, wallets, Counted) as daemon:
            await daemon.ready()
            start = await Reading.of(net)
            early, late = [await _churn_then_rest(net, daemon, count) for count in waves]
            reconnects = await net.count("ws_connections") - 1
            window = Window.between(start, await Reading.of(net))
            books = await trial.finish(daemon)

    def compared(name: str, now: int, then: int) -> Figure:
        return Figure(name, now, Target("≤", then, "early on"), style=",.0f")

    most_mb = early.resident_mb * _MEMORY_ALLOWANCE
    trial.result.details["new_series"] = sorted(late.series - early.series)
    trial.add(
        Figure("runs completed", sum(waves) * _RUNS_A_WAVE, style=",.0f"),
        Figure("websocket reconnects", reconnects, Target(">", 0), style=",.0f"),
        compared("tasks", late.tasks, early.tasks),
        compared("subscriptions", late.subscriptions, early.subscriptions),
        compared("metric series", len(late.series), len(early.series)),
        # These include pooled connections, whose number follows the latest burst of calls.
        Figure(
            "descriptors, against early on",
            late.descriptors - early.descriptors,
            style="+.0f",
            is_cost=True,
        ),
        Figure(
            "resident memory, MB",
            late.resident_mb,
            Target("≤", most_mb, "early on, plus a tenth"),
            style=".0f",
        ),
        *window.figures(books.entries),
    )


CASE = Case("soak", "short runs on 80 ms slots, each websocket cut after half a second", soak)
