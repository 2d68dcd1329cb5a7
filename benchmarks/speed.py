"""How near the chain's limit does the daemon turn when it has no rival?"""

import asyncio
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.clusters import Scene
from benchmarks.measures import ratio
from benchmarks.meter import NET_PROFIT
from benchmarks.results import Figure, Target
from benchmarks.sprint import Sprint, baseline_sprint, our_sprint
from benchmarks.trial import Options, Trial
from cranker.localnet.links import Schedule
from cranker.localnet.profiles import PROFILES

RATE = "turns a slot"
BLOCK_RATE = "turns a block"
MEDIAN = "turns in the median slot"
WITH_WARM_UP = "turns a slot, counting the warm-up"
PER_SECOND = "turns a second"
GAIN = "times the baseline's turns"
WASTE = "waste"
PROFIT = "profit a slot, lamports"
CALLS = "calls for each turn won"
SIMULATIONS = "simulations a turn"
FIRST_TURN = "opening to first turn, s"
AFFORDABLE = "slots whose leader a turn can afford"
LAG = "loop lag at p99, at most, ms"

_COSTS = (WASTE, CALLS, SIMULATIONS, FIRST_TURN, LAG)


@dataclass(frozen=True)
class SpeedCase:
    name: str
    title: str
    scene: Scene
    targets: Mapping[str, Target]
    variables: Mapping[str, Any] = field(default_factory=dict)
    bundles: bool = False
    limit_turns: float | None = None  # a slot, where something binds before the block does
    most_rank: int | None = None  # that a turn can pay for, where some leaders want more
    must_match_baseline_profit: bool = False
    with_baseline: bool = True

    async def measure(self, trial: Trial, baseline: Sprint | BaseException | None) -> None:
        if isinstance(baseline, BaseException):
            trial.result.error, baseline = f"the baseline: {baseline!r}", None
        scene = trial.options.fit(self.scene)
        ours = await our_sprint(trial, scene, bundles=self.bundles, **self.variables)
        result = trial.result
        result.series["ours"] = ours.series
        result.details["calls"] = ours.calls and dict(ours.calls)
        if baseline:
            result.series["baseline"] = baseline.series
            result.details["baseline_late_slots"] = baseline.late_slots
        trial.add(*self.figures(ours, baseline))
        if self.most_rank:
            schedule = Schedule(PROFILES[scene.profile], trial.options.seed)
            floors = [schedule.leader(slot).rank_floor for slot in ours.window.slots]
            share = statistics.fmean(floor <= self.most_rank for floor in floors)
            trial.add(Figure(AFFORDABLE, share, style=".0%"))

    def figures(self, ours: Sprint, baseline: Sprint | None) -> list[Figure]:
        limit = self.limit_turns or self.scene.limit_turns

        def figure(name: str, attribute: str, **more: Any) -> Figure:
            theirs = getattr(baseline, attribute) if baseline else None
            value, target = getattr(ours, attribute), self.targets.get(name)
            return Figure(name, value, target, theirs, is_cost=name in _COSTS, **more)

        rate = figure(RATE, "turns_a_slot", limit=limit)
        figures = [
            rate,
            figure(WITH_WARM_UP, "turns_a_slot_from_the_start", limit=limit),
            Figure(MEDIAN, statistics.median(ours.series), limit=limit, style="g"),
        ]
        if BLOCK_RATE in self.targets:
            figures.insert(0, figure(BLOCK_RATE, "turns_a_block", limit=limit))
        if target := self.targets.get(PER_SECOND):
            slot_s = PROFILES[self.scene.profile].slot_s
            theirs = ratio(rate.baseline, slot_s)
            figures.append(
                Figure(PER_SECOND, ratio(rate.ours, slot_s), target, theirs, limit / slot_s)
            )
        if target := self.targets.get(GAIN):
            target = target if baseline else replace(target, bound=None)
            figures.append(Figure(GAIN, ratio(rate.ours, rate.baseline), target, style=".1f"))
        profit = figure(PROFIT, "profit_a_slot", style=",.0f")
        if self.must_match_baseline_profit:
            profit = replace(profit, target=Target("≥", profit.baseline, "the baseline's profit"))
        return [
            *figures,
            figure(WASTE, "waste", style=".1%"),
            profit,
            *ours.window.figures(ours.entries, self.targets.get(NET_PROFIT)),
            figure(CALLS, "calls_a_turn"),
            figure(SIMULATIONS, "simulations_a_turn", style=".3f"),
            figure(FIRST_TURN, "first_turn_s", style=".1f"),
            figure(LAG, "lag_p99_ms", style="g"),
        ]


async def run_baselines(
    cases: Sequence[SpeedCase], options: Options
) -> dict[str, Sprint | BaseException]:
    """By case. They run together, since they spend their time waiting."""
    scenes = {case.name: options.fit(case.scene) for case in cases}
    starting, batch = asyncio.Lock(), {repr(scene): scene for scene in scenes.values()}
    work = (baseline_sprint(scene, options.seed, starting) for scene in batch.values())
    sprints = dict(zip(batch, await asyncio.gather(*work, return_exceptions=True), strict=True))
    return {name: sprints[repr(scene)] for name, scene in scenes.items()}
