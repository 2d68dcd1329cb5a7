"""Plays fresh seeds for a given time, or replays one: `python -m tests.simulation --help`."""

import secrets
import textwrap
import time
import traceback
from contextlib import suppress
from typing import Annotated

import typer

from tests.simulation import branches
from tests.simulation.hazards import HAZARDS
from tests.simulation.seeds import play_seed


def main(
    seconds: Annotated[float, typer.Option(help="Begin no seed after this long.")] = 60,
    first: Annotated[int | None, typer.Option(help="Count from this seed. Default: any.")] = None,
    replay: Annotated[int | None, typer.Option(help="Play one seed, and print its log.")] = None,
    without: Annotated[list[str] | None, typer.Option(help="A hazard to leave out.")] = None,
    added: Annotated[list[str] | None, typer.Option("--with", help="A hazard to put in.")] = None,
):
    """Ends with a summary, also at Ctrl-C. Exits with 1 if a seed fails."""
    without, added = without or [], added or []
    if unknown := {*without, *added} - HAZARDS.keys():
        raise typer.BadParameter(f"no hazard is {', '.join(unknown)}; see {', '.join(HAZARDS)}")
    if replay is not None:
        result = play_seed(replay, without, added)
        print(result.log, result.world, f"\ntrace {result.trace}", sep="")
        if result.failure:
            traceback.print_exception(result.failure)
        raise typer.Exit(bool(result.failure))

    first = secrets.randbelow(10**9) if first is None else first
    ends_at, unreached = time.monotonic() + seconds, branches.every()
    seeds, simulated_s, turns_won, failures = 0, 0, 0, {}
    with suppress(KeyboardInterrupt):
        while time.monotonic() < ends_at:
            result = play_seed(seed := first + seeds, without, added)
            seeds, unreached = seeds + 1, unreached - result.reached
            simulated_s, turns_won = simulated_s + result.seconds, turns_won + result.turns_won
            if result.failure:
                failures[seed] = repr(result.failure)
            verdict = f"FAILED: {failures[seed]}\n  {result.world}" if result.failure else "passed"
            print(f"seed {seed}, {result.seconds:.0f} s: {verdict}", flush=True)
    print(f"\n{seeds} seeds from {first}: {len(failures)} failed", end=", ")
    print(f"{simulated_s / 3600:.2f} simulated hours, {turns_won:,} turns won")
    for seed, failure in failures.items():
        print(f"failed: seed {seed}, {textwrap.shorten(failure, 160)}")
    names = ", ".join(sorted(unreached)) or "nothing"
    print(textwrap.fill(f"{len(unreached)} never reached: {names}", 100))
    raise typer.Exit(bool(failures))


if __name__ == "__main__":
    typer.run(main)
