"""How near the chain's limit does the daemon turn when it has no rival?"""

import asyncio
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.clusters import MIXED_TURNS, VALIDATOR, Scene
from benchmarks.measures import ratio
from benchmarks.meter import NET_PROFIT
from benchmarks.results import Figure, Target
from benchmarks.sprint import Sprint, baseline_sprint, our_sprint
from benchmarks.trial import RPC_ONLY, Options, Trial
from cranker.localnet.links import Schedule
from cranker.localnet.profiles import PROFILES
from cranker.localnet.standin.models import standin_model

RATE = "turns a slot"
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

_WARM_UP_S, _MEASURED_S = 4, 20
_VALIDATOR_SLOT_S = 0.5
_COSTS = (WASTE, CALLS, SIMULATIONS, FIRST_TURN, LAG)
_LEAN = {LAG: Target("≤", 20)}
_THRIFTY = {SIMULATIONS: Target("≤", 0.05)}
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
    refuses_sends: bool = False  # the node does, so only the direct route lands anything
    limit_turns: float | None = None  # a slot, where something binds before the block does
    most_rank: int | None = None  # that a turn can pay for, where some leaders want more
    must_match_baseline_profit: bool = False
    with_baseline: bool = True

    async def measure(self, trial: Trial, baseline: Sprint | BaseException | None) -> None:
        if isinstance(baseline, BaseException):
            trial.result.error, baseline = f"the baseline: {baseline!r}", None
        scene = trial.options.fit(self.scene)
        ours = await our_sprint(
            trial, scene, bundles=self.bundles, refuses_sends=self.refuses_sends, **self.variables
        )
        result = trial.result
        result.limit_turns = self.limit_turns or scene.limit_turns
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
    """By case. Those on the localnet run together, since they spend their time waiting."""
    scenes = {case.name: options.fit(case.scene) for case in cases}
    starting, sprints = asyncio.Lock(), {}
    for on_validator in (False, True):
        batch = {repr(s): s for s in scenes.values() if (s.profile == VALIDATOR) == on_validator}
        work = (baseline_sprint(scene, options.seed, starting) for scene in batch.values())
        sprints.update(zip(batch, await asyncio.gather(*work, return_exceptions=True), strict=True))
    return {name: sprints[repr(scene)] for name, scene in scenes.items()}


def _scene(profile: str = "classic", **more: Any) -> Scene:
    slot_s = _VALIDATOR_SLOT_S if profile == VALIDATOR else PROFILES[profile].slot_s
    slot_s = more.get("overrides", {}).get("slot_s", slot_s)
    return Scene(profile, round(_MEASURED_S / slot_s), round(_WARM_UP_S / slot_s), **more)


def _untuned(slot_s: float, limit: int, least_s: float, most_s: float) -> Scene:
    delay = {"leader_delay_s": least_s, "jitter_s": most_s - least_s}
    return _scene(overrides={"slot_s": slot_s, "account_limit": limit, **delay})


def _at_least(turns: float, lamports: int | None, most_waste: float) -> dict[str, Target]:
    targets = {RATE: Target("≥", turns), WASTE: Target("≤", most_waste)}
    return targets | ({NET_PROFIT: Target("≥", lamports)} if lamports else {})


def _variation(name: str, title: str, targets: Mapping[str, Target]) -> SpeedCase:
    scene = replace(_PUBLIC, profile=name)
    return SpeedCase(
        name, f"public, {title}", scene, targets | _LEAN, RPC_ONLY, with_baseline=False
    )


def _busy() -> SpeedCase:
    """A hundred leaders: among the usual 25, the share that no turn can afford is far from sure."""
    title = "half the leaders full below rank 4,000 or 40,000"
    case = _variation("public-busy", title, _at_least(9, 85_000, 0.05))
    return replace(case, scene=replace(case.scene, slots=400), most_rank=10_000)


def _direct(
    name: str, title: str, scene: Scene, targets: Mapping[str, Target], **more: Any
) -> SpeedCase:
    return SpeedCase(name, title, scene, targets | _LEAN, with_baseline=False, **more)


def _rate_limited(sends: int) -> SpeedCase:
    return SpeedCase(
        f"public-{sends}-sends",
        f"public, 429 above {sends} sends a second, which the daemon is not told",
        replace(_PUBLIC, faults={"send_rate": sends}),
        _LEAN,
        RPC_ONLY,
        limit_turns=sends * PROFILES["public"].slot_s,
        with_baseline=False,
    )


_PUBLIC = _scene("public")
_AGAVE = _scene(VALIDATOR, model=MIXED_TURNS)
_TODAY = _scene("today")
_LOSSY = _scene(
    overrides={"leader_delay_s": 0.04, "jitter_s": 0.21},
    faults={"drop_sends": 0.2, "bundle_rate": 5},
)

PUBLIC_CASES = (
    SpeedCase(
        "public",
        "public: a new leader every four slots, 3% of sends lost",
        _PUBLIC,
        _at_least(13, 160_000, 0.03) | _TENFOLD | _AT_FULL_SPEED,
        RPC_ONLY,
    ),
    _variation("public-lossy", "a fifth of sends lost", _at_least(10, 115_000, 0.05)),
    _variation("public-outages", "with outages of 50 ms", _at_least(10, 115_000, 0.05)),
    _variation("public-jitter", "with 70 ms of jitter", _at_least(5, 55_000, 0.10)),
    _busy(),
    _rate_limited(50),
    _rate_limited(5),
)

DIRECT_CASES = (
    _direct(
        "direct-5-sends",
        "public, with the direct route, and 429 above 5 sends a second",
        replace(_PUBLIC, faults={"send_rate": 5}),
        {RATE: Target("≥", 13), CALLS: Target("≤", 0.3)},
    ),
    _direct(
        "direct-lossy",
        "public-lossy, with the direct route",
        _scene("public-lossy"),
        {RATE: Target("≥", 12)},
    ),
    _direct(
        "direct-jitter",
        "public-jitter, with the direct route",
        _scene("public-jitter"),
        {RATE: Target("≥", 10)},
    ),
)

VALIDATOR_CASES = (
    SpeedCase(
        "validator",
        "solana-test-validator, one turn in twelve small",
        _AGAVE,
        _at_least(27.5, None, 0.02) | _TENFOLD | _LEAN,
        RPC_ONLY,
    ),
    _direct(
        "validator-direct",
        "the same, behind a proxy that refuses sendTransaction",
        _AGAVE,
        {RATE: Target("≥", 27.5)},
        refuses_sends=True,
    ),
)

CASES = (
    SpeedCase(
        "classic",
        "classic, one run of full turns",
        _scene(),
        {RATE: Target("≥", 7.6, "aim 8")} | _TENFOLD | _WASTE_5 | _AT_FULL_SPEED,
    ),
    SpeedCase(
        "classic-mixed",
        "classic, one turn in twelve small",
        _scene(model=MIXED_TURNS),
        _TENFOLD | _WASTE_5 | _AT_FULL_SPEED,
    ),
    SpeedCase(
        "today",
        "today, one run of full turns",
        _TODAY,
        _at_least(13.5, None, 0.02) | _AT_FULL_SPEED,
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
        _scene(runs=12, wallets=6, overrides={"block_limit": 36_000_000}),
        {RATE: Target("≥", 26)} | _LEAN | _WASTE_5 | _THRIFTY,
    ),
    SpeedCase(
        "many-runs-mixed",
        "the same block, one turn in twelve small",
        _scene(model=MIXED_TURNS, runs=12, wallets=6, overrides={"block_limit": 36_000_000}),
        {RATE: Target("≥", 26)} | _LEAN | _WASTE_5 | _THRIFTY,
    ),
    SpeedCase(
        "cheap-rpc",
        "classic, 429 above 5 sends a second, which the daemon is not told",
        _scene(faults={"send_rate": 5}),
        {PER_SECOND: Target("≥", 4.5)} | _WASTE_5 | _LEAN,
        limit_turns=5 * PROFILES["classic"].slot_s,
    ),
    SpeedCase(
        "untuned-300",
        "300 ms slots, 16M account limit, 25-50 ms to the leader",
        _untuned(0.3, 16_000_000, 0.025, 0.05),
        _AT_FULL_SPEED,
    ),
    SpeedCase(
        "untuned-250",
        "250 ms slots, 24M account limit, 60-130 ms to the leader",
        _untuned(0.25, 24_000_000, 0.06, 0.13),
        _AT_FULL_SPEED,
    ),
    SpeedCase(
        "packing",
        "classic, turns of 200,000 units",
        _scene(model=standin_model("small-turns")),
        _AT_FULL_SPEED,
    ),
    SpeedCase("probing", "classic, rehearsal off", _scene(), _LEAN, variables={"rehearsal": "off"}),
)
