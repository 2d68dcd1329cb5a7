"""Which cases there are, and running a choice of them."""

import asyncio
import os
import platform
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import (
    crowd,
    huge_runs,
    idle,
    inference,
    races,
    report,
    short_runs,
    soak,
    speed,
    speed_cases,
    status,
)
from benchmarks.results import Result
from benchmarks.speed import SpeedCase
from benchmarks.sprint import Sprint
from benchmarks.trial import Case, Options, Trial
from tests.support.real_cluster import BINARY, NO_BINARY

AnyCase = Case | SpeedCase

GROUPS: dict[str, Sequence[AnyCase]] = {
    "headline": (
        *speed_cases.MAINNET_CASES,
        races.MAINNET_CASE,
        short_runs.AFTER_QUIET,
        *speed_cases.VALIDATOR_CASES,
        speed_cases.PUBLIC_CASES[0],
    ),
    "variations": (*speed_cases.MAINNET_VARIATIONS, short_runs.BESIDE_LONG),
    "rotating": (*speed_cases.PUBLIC_CASES, races.PUBLIC_CASE),
    "direct": speed_cases.DIRECT_CASES,
    "agave": speed_cases.VALIDATOR_CASES,
    "speed": speed_cases.CASES,
    "inference": (inference.CASE,),
    "races": races.CASES,
    "scale": (crowd.CASE, soak.CASE),
    "growth": (huge_runs.CASE, report.CASE, status.CASE, idle.CASE),
}


def choose(names: Sequence[str], *, has_validator: bool = BINARY is not None) -> list[AnyCase]:
    """The named cases, and what can run here of the named groups; with none, all but `idle`."""
    cases = {case.name: case for group in GROUPS.values() for case in group}
    cannot_run = set() if has_validator else {case.name for case in speed_cases.VALIDATOR_CASES}
    left_out = cannot_run | {idle.CASE.name}  # it takes half an hour
    chosen = {}
    for name in names or [name for name in cases if name not in left_out]:
        if name in cannot_run or (name == "agave" and cannot_run):
            raise ValueError(NO_BINARY)
        if name not in GROUPS and name not in cases:
            known = ", ".join([*GROUPS, *cases])
            raise ValueError(f"no case or group is named {name!r}; choose from {known}")
        for case in GROUPS.get(name) or [cases[name]]:
            if case.name not in cannot_run:
                chosen[case.name] = case
    return list(chosen.values())


async def run(
    cases: Sequence[AnyCase],
    options: Options,
    say: Callable[[str], None],
    keep: Callable[[Result], None],
) -> None:
    """`options.jobs` cases at a time. A case that breaks is a miss, and the rest still run."""
    compared = [
        case
        for case in cases
        if isinstance(case, SpeedCase) and case.with_baseline and options.baseline
    ]
    if compared:
        say("measuring the baselines")
    baselines = await speed.run_baselines(compared, options)
    places = asyncio.Semaphore(options.jobs)
    whose = ", the other cranker" if options.python else ""

    async def in_turn(number: int, case: AnyCase) -> None:
        async with places:
            say(f"seed {options.seed}{whose}, {number}/{len(cases)} {case.name}: {case.title}")
            keep(await _measure(case, options, baselines.get(case.name)))

    async with asyncio.TaskGroup() as group:
        for number, case in enumerate(cases, 1):
            group.create_task(in_turn(number, case))


async def _measure(
    case: AnyCase, options: Options, baseline: Sprint | BaseException | None
) -> Result:
    result = Result(case.name, case.title, options.seed, options.quick or bool(options.slots))
    result.against = options.python is not None
    trial, began_s = Trial(result, options), time.monotonic()
    try:
        if isinstance(case, SpeedCase):
            await case.measure(trial, baseline)
        else:
            await case.measure(trial)
    except Exception as error:
        result.error = repr(error)
        result.details["traceback"] = traceback.format_exc()
    trial.conclude()
    result.seconds, result.machine = time.monotonic() - began_s, _machine() | {"jobs": options.jobs}
    return result


def _machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "cpu": next(models, platform.machine()),
        "cores": os.cpu_count(),
        "load_average": os.getloadavg()[0],
        "python": platform.python_version(),
    }
