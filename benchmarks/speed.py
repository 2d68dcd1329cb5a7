"""How near the chain's limit does the daemon turn when it has no rival?"""

import asyncio
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.clusters import MIXED_TURNS, VALIDATOR, Scene
from benchmarks.measures import ratio
from benchmarks.results import Figure, Target
from benchmarks.sprint import Sprint, baseline_sprint, our_sprint
from benchmarks.trial import Options, Trial
from cranker.localnet.profiles import PROFILES
from cranker.localnet.standin.models import standin_model

RATE = "turns a slot"
MEDIAN = "turns in the median slot"
PER_SECOND = "turns a second"
GAIN = "times the baseline's turns"
WASTE = "waste"
PROFIT = "profit a slot, lamports"
CALLS = "calls for each turn won"
SIMULATIONS = "simulations a turn"
FIRST_TURN = "opening to first turn, s"
MEMORY = "peak resident memory, MB"
LAG = "loop lag at p99, at most, ms"

_LEAN = {MEMORY: Target("<", 400), LAG: Target("≤", 20)}
_THRIFTY = {CALLS: Target("≤", 2), SIMULATIONS: Target("≤", 0.05)}
_AT_FULL_SPEED = _LEAN | _THRIFTY | {FIRST_TURN: Target("≤", 3)}
_WASTE_5, _WASTE_10 = {WASTE: Target("≤", 0.05)}, {WASTE: Target("≤", 0.10)}
_TENFOLD = {GAIN: Target("≥", 10)}


@dataclass(frozen=True)
class SpeedCase:
    name: str
    title: str
    scene: Scene
    targets: Mapping[str, Target]
    variables: Mapping[str, Any] = field(default_factory=dict)
    bundles: bool = False
    limit_turns: float | None = None  # a slot, where something binds before the block does
    must_match_baseline_profit: bool = False

    async def measure(self, trial: Trial, baseline: Sprint | BaseException | None) -> None:
        if isinstance(baseline, BaseException):
            trial.result.error, baseline = f"the baseline: {baseline!r}", None
        scene = trial.options.fit(self.scene)
        ours = await our_sprint(trial, scene, self.bundles, **self.variables)
        result = trial.result
        result.limit_turns = self.limit_turns or scene.limit_turns
        result.series["ours"] = ours.series
        result.details["calls"] = ours.calls and dict(ours.calls)
        if baseline:
            result.series["baseline"] = baseline.series
            result.details["baseline_late_slots"] = baseline.late_slots
        trial.add(*self.figures(ours, baseline))

    def figures(self, ours: Sprint, baseline: Sprint | None) -> list[Figure]:
        limit = self.limit_turns or self.scene.limit_turns

        def figure(name: str, attribute: str, **more: Any) -> Figure:
            theirs = getattr(baseline, attribute) if baseline else None
            return Figure(name, getattr(ours, attribute), self.targets.get(name), theirs, **more)

        rate = figure(RATE, "turns_a_slot", limit=limit)
        figures = [rate, Figure(MEDIAN, statistics.median(ours.series), limit=limit, style="g")]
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
            profit = replace(profit, target=Target("≥", profit.baseline, "the baseline's"))
        figures += [figure(WASTE, "waste", style=".1%"), profit]
        if self.scene.profile != VALIDATOR:
            figures += [
                figure(CALLS, "calls_a_turn"),
                figure(SIMULATIONS, "simulations_a_turn", style=".3f"),
            ]
        return [
            *figures,
            figure(FIRST_TURN, "first_turn_s", style=".1f"),
            figure(MEMORY, "peak_mb", style=".0f"),
            figure(LAG, "lag_p99_ms", style="g"),
        ]


async def run_baselines(
    cases: Sequence[SpeedCase], options: Options
) -> dict[str, Sprint | BaseException]:
    """By case. Those on the localnet run together, since they spend their time waiting."""
    scenes = {case.name: options.fit(case.scene) for case in cases}
    starting, sprints = asyncio.Lock(), {}
    for on_validator in (False, True):
        batch = {repr(s): s for s in scenes.values() if (s.profile == VALIDATOR) == on_validator}
        work = (baseline_sprint(scene, options.seed, starting) for scene in batch.values())
        sprints.update(zip(batch, await asyncio.gather(*work, return_exceptions=True), strict=True))
    return {name: sprints[repr(scene)] for name, scene in scenes.items()}


def _untuned(slots: int, slot_s: float, limit: int, least_s: float, most_s: float) -> Scene:
    delay = {"leader_delay_s": least_s, "jitter_s": most_s - least_s}
    return Scene(slots=slots, overrides={"slot_s": slot_s, "account_limit": limit, **delay})


_TODAY = Scene("today", slots=150)
_LOSSY = Scene(
    overrides={"leader_delay_s": 0.04, "jitter_s": 0.21},
    faults={"drop_sends": 0.2, "bundle_rate": 5},
)

CASES = (
    SpeedCase(
        "classic",
        "classic, one run of full turns",
        Scene(),
        {RATE: Target("≥", 7.6, "aim 8")} | _TENFOLD | _WASTE_5 | _AT_FULL_SPEED,
    ),
    SpeedCase(
        "classic-mixed",
        "classic, one turn in twelve small",
        Scene(model=MIXED_TURNS),
        _TENFOLD | _WASTE_5 | _AT_FULL_SPEED,
    ),
    SpeedCase(
        "today",
        "today, one run of full turns",
        _TODAY,
        {RATE: Target("≥", 9, "aim 13.5")} | _WASTE_10 | _AT_FULL_SPEED,
    ),
    SpeedCase(
        "today-mixed",
        "today, one turn in twelve small",
        replace(_TODAY, model=MIXED_TURNS),
        _WASTE_10 | _AT_FULL_SPEED,
    ),
    SpeedCase(
        "lossy-bundles",
        "classic, a fifth of plain sends lost, 40-250 ms to the leader, 5 bundles a second",
        _LOSSY,
        {RATE: Target("≥", 4.5)} | _WASTE_5 | _LEAN,
        variables={"bundle_rate": 5},
        bundles=True,
        limit_turns=5,  # one bundle a slot, since none can build on another in flight
    ),
    SpeedCase(
        "lossy-plain",
        "the same lossy link, without bundles",
        _LOSSY,
        _LEAN,
        must_match_baseline_profit=True,
    ),
    SpeedCase(
        "many-runs",
        "classic with a 36M block, 12 runs, 6 wallets",
        Scene(runs=12, wallets=6, overrides={"block_limit": 36_000_000}),
        {RATE: Target("≥", 26), LAG: _LEAN[LAG]} | _WASTE_5 | _THRIFTY,
    ),
    SpeedCase(
        "many-runs-mixed",
        "the same block, one turn in twelve small",
        Scene(model=MIXED_TURNS, runs=12, wallets=6, overrides={"block_limit": 36_000_000}),
        {RATE: Target("≥", 26), LAG: _LEAN[LAG]} | _WASTE_5 | _THRIFTY,
    ),
    SpeedCase(
        "cheap-rpc",
        "classic, 429 above 5 sends a second, which the daemon is not told",
        Scene(faults={"send_rate": 5}),
        {PER_SECOND: Target("≥", 4.5)} | _WASTE_5 | _LEAN,
        limit_turns=5 * PROFILES["classic"].slot_s,
    ),
    SpeedCase(
        "validator",
        "solana-test-validator, one turn in twelve small",
        Scene(VALIDATOR, slots=60, model=MIXED_TURNS),
        _TENFOLD | _WASTE_10 | _LEAN,
    ),
    SpeedCase(
        "untuned-300",
        "300 ms slots, 16M account limit, 25-50 ms to the leader",
        _untuned(100, 0.3, 16_000_000, 0.025, 0.05),
        _AT_FULL_SPEED,
    ),
    SpeedCase(
        "untuned-250",
        "250 ms slots, 24M account limit, 60-130 ms to the leader",
        _untuned(120, 0.25, 24_000_000, 0.06, 0.13),
        _AT_FULL_SPEED,
    ),
    SpeedCase(
        "packing",
        "classic, turns of 200,000 units",
        Scene(slots=50, model=standin_model("small-turns")),
        _AT_FULL_SPEED,
    ),
    SpeedCase(
        "probing", "classic, rehearsal off", Scene(slots=50), _LEAN, variables={"rehearsal": "off"}
    ),
)
