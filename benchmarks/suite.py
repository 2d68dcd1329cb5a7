"""Which cases there are, and running a choice of them."""

import os
import platform
import time
import traceback
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import crowd, races, soak, speed
from benchmarks.results import Result
from benchmarks.speed import SpeedCase
from benchmarks.trial import Case, Options, Trial
from tests.support.validator_process import BINARY, NO_BINARY

AnyCase = Case | SpeedCase

GROUPS: dict[str, Sequence[AnyCase]] = {
    "speed": speed.CASES,
    "races": races.CASES,
    "scale": (crowd.CASE, soak.CASE),
}


def choose(names: Sequence[str], *, has_validator: bool = BINARY is not None) -> list[AnyCase]:
    """The named cases and groups; with no names, all. Groups leave out what cannot run here."""
    cases = {case.name: case for group in GROUPS.values() for case in group}
    chosen = {}
    for name in names or GROUPS:
        if name == "validator" and not has_validator:
            raise ValueError(NO_BINARY)
        if name not in GROUPS and name not in cases:
            known = ", ".join([*GROUPS, *cases])
            raise ValueError(f"no case or group is named {name!r}; choose from {known}")
        for case in GROUPS.get(name) or [cases[name]]:
            if has_validator or case.name != "validator":
                chosen[case.name] = case
    return list(chosen.values())


async def run(
    cases: Sequence[AnyCase], options: Options, say: Callable[[str], None]
) -> AsyncIterator[Result]:
    """One case at a time. A case that breaks is a miss, and the rest still run."""
    compared = [case for case in cases if isinstance(case, SpeedCase) and options.baseline]
    if compared:
        say("measuring the baselines")
    baselines = await speed.run_baselines(compared, options)
    for number, case in enumerate(cases, 1):
        say(f"{number}/{len(cases)} {case.name}: {case.title}")
        result = Result(case.name, case.title, options.seed, options.quick or bool(options.slots))
        trial, began_s = Trial(result, options), time.monotonic()
        try:
            if isinstance(case, SpeedCase):
                await case.measure(trial, baselines.get(case.name))
            else:
                await case.measure(trial)
        except Exception as error:
            result.error = repr(error)
            result.details["traceback"] = traceback.format_exc()
        trial.conclude()
        result.seconds, result.machine = time.monotonic() - began_s, _machine()
        yield result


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
