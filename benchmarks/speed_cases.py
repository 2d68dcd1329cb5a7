"""The conditions and the targets of the cases with no rival."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from benchmarks.clusters import LIGHT_TURNS, MIXED_TURNS, STRETCHED_TURNS, VALIDATOR, Scene
from benchmarks.meter import NET_PROFIT
from benchmarks.results import Target
from benchmarks.speed import (
    BLOCK_RATE,
    CALLS,
    FIRST_TURN,
    GAIN,
    LAG,
    PER_SECOND,
    RATE,
    SIMULATIONS,
    WASTE,
    SpeedCase,
)
from benchmarks.trial import RPC_ONLY
from cranker.localnet.profiles import PROFILES
from cranker.localnet.standin.models import standin_model

_WARM_UP_S, _MEASURED_S = 4, 20
_LEAN = {LAG: Target("≤", 20)}
_THRIFTY = {SIMULATIONS: Target("≤", 0.05)}
_AT_FULL_SPEED = _LEAN | _THRIFTY | {FIRST_TURN: Target("≤", 3)}
_WASTE_5, _WASTE_10 = {WASTE: Target("≤", 0.05)}, {WASTE: Target("≤", 0.10)}
_TENFOLD = {GAIN: Target("≥", 10)}


def _scene(profile: str = "classic", **more: Any) -> Scene:
    slot_s = PROFILES[profile].slot_s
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
# Its first epochs are short: slots 224 to 480 are the first long stretch with no boundary.
_AGAVE = Scene(VALIDATOR, 128, 20, 200, LIGHT_TURNS, faults={"send_rate": 5})
_TODAY = _scene("today")
_LOSSY = _scene(
    overrides={"leader_delay_s": 0.04, "jitter_s": 0.21},
    faults={"drop_sends": 0.2, "bundle_rate": 5},
)

# More leaders than usual, since they differ so much.
_MAINNET = replace(_scene("mainnet"), slots=160)
_CHEAP_NODE = replace(_MAINNET, faults={"send_rate": 5})
_NEW_EPOCH_SLOT = 2 * PROFILES["mainnet"].epoch_slots

MAINNET_CASES = (
    _direct(
        "mainnet-5-sends",
        "mainnet's mix of leaders, and 429 above 5 sends a second",
        _CHEAP_NODE,
        _at_least(13.3, None, 0.02) | {CALLS: Target("≤", 0.25)},
    ),
    _direct(
        "mainnet",
        "the same, with no limit on sends",
        _MAINNET,
        _at_least(13.3, None, 0.02) | {CALLS: Target("<", 1)},
    ),
    _direct(
        "mainnet-forgetful",
        "5 sends a second; BAM and Harmonic drop what does not fit the slot",
        replace(_CHEAP_NODE, profile="mainnet-forgetful"),
        {RATE: Target("≥", 11)},
    ),
    _direct(
        "mainnet-busy",
        "5 sends a second; a quarter of leaders full below rank 2,750, a tenth below 40,000",
        replace(_CHEAP_NODE, profile="mainnet-busy", slots=400),
        {RATE: Target("≥", 11.5)},
        most_rank=10_000,
    ),
)

MAINNET_VARIATIONS = (
    _direct(
        "mainnet-epoch",
        "5 sends a second, across an epoch's boundary",
        replace(
            _CHEAP_NODE,
            slots=100,
            opening_slot=_NEW_EPOCH_SLOT - 60,
            overrides={"first_slot": _NEW_EPOCH_SLOT - 160},
        ),
        {},
    ),
    _direct(
        "mainnet-stretches",
        "5 sends a second; turns of 70,000 to 1,400,000 units, in stretches of 200",
        replace(_CHEAP_NODE, model=STRETCHED_TURNS),
        {},
    ),
    _direct(
        "mainnet-rough",
        "5 sends a second; skipped windows, late landings and a shared address, all frequent",
        replace(_CHEAP_NODE, profile="mainnet-rough"),
        {},
    ),
)

PUBLIC_CASES = (
    SpeedCase(
        "public",
        "public: a new leader every four slots, 3% of sends lost",
        _PUBLIC,
        _at_least(13, 160_000, 0.03) | {CALLS: Target("≤", 5)} | _TENFOLD | _AT_FULL_SPEED,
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
        "validators",
        "four Agave validators, 3 to 110 ms away, 1% of datagrams lost, 5 sends a second",
        _AGAVE,
        {BLOCK_RATE: Target("≥", 13.3)},
        with_baseline=False,
    ),
    SpeedCase(
        "validators-down",
        "the same, with the one at 10 ms down",
        replace(_AGAVE, validators_down=(1,)),
        {BLOCK_RATE: Target("≥", 13.3)},
        with_baseline=False,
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
