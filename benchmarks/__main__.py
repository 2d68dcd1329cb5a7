"""Measure the daemon beside a plain cranker, the chain's limit and the targets.

    ./uvw run --group bench python -m benchmarks [CASE or GROUP ...]

Use a quiet machine: all the cases take about 20 minutes. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import shutil
import signal
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console

from benchmarks import results, suite, tables
from benchmarks.results import Result, Verdict
from benchmarks.trial import Options


def _parser() -> argparse.ArgumentParser:
    listing = "\n\n".join(
        f"{group}:\n" + "\n".join(f"  {case.name:15}{case.title}" for case in cases)
        for group, cases in suite.GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="CASE or GROUP", help="default: all")
    add("--json", type=Path, metavar="FILE", help="keep the raw results, written after each case")
    add("--plot", type=Path, metavar="FILE", help="draw turns against slots, as .svg or .png")
    add("--from", type=Path, nargs="+", dest="saved", metavar="FILE", help="show saved results")
    add("--seed", type=int, default=0, help="for the cluster's delays and faults")
    add("--no-baseline", action="store_true", help="leave out the plain cranker")
    add("--slots", type=int, help="the length of every window")
    add("--quick", action="store_true", help="a smoke test, too short for its figures to count")
    return parser


def _check(arguments: argparse.Namespace) -> None:
    """Refuse now what would otherwise fail after the measuring."""
    if arguments.slots is not None and arguments.slots < 2:
        raise ValueError("--slots is at least 2")
    for path in filter(None, (arguments.json, arguments.plot)):
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{path} is not a file in a folder that exists")
    if arguments.plot and arguments.plot.suffix not in (".svg", ".png"):
        raise ValueError("--plot takes a file that ends in .svg or .png")
    if arguments.plot and not find_spec("matplotlib"):
        raise ValueError("--plot needs matplotlib: run with `./uvw run --group bench`")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


async def _measure(cases: Sequence[suite.AnyCase], arguments: argparse.Namespace) -> list[Result]:
    options = Options(arguments.seed, arguments.slots, arguments.quick, not arguments.no_baseline)
    measured = []
    async for result in suite.run(cases, options, _say):
        measured.append(result)
        if arguments.json:
            results.save(measured, arguments.json)
        for number, (name, ours, *_, target, verdict) in enumerate(tables.rows(result)):
            if number == 0 or verdict == Verdict.MISSED:
                _say(f"    {name}: {ours}  {target}  {verdict}".rstrip())
    return measured


def _saved(arguments: argparse.Namespace) -> list[Result]:
    found = results.load(arguments.saved)
    if arguments.names:
        names = {case.name for case in suite.choose(arguments.names, has_validator=True)}
        found = [result for result in found if result.case in names]
    if not found:
        raise ValueError("those files hold none of these cases")
    if arguments.json:
        results.save(found, arguments.json)
    return found


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    try:
        _check(arguments)
        found = _saved(arguments) if arguments.saved else []
        cases = [] if found else suite.choose(arguments.names)
    except (ValueError, OSError) as error:
        parser.exit(2, f"{error}\n")
    # As Ctrl-C does, so that the daemons and clusters are ended too.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        found = found or asyncio.run(_measure(cases, arguments))
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")
    Console(width=shutil.get_terminal_size((140, 24)).columns).print(tables.terminal(found))
    print(f"\n{tables.markdown(found)}")
    if arguments.plot:
        from benchmarks.plot import draw

        try:
            draw(found, arguments.plot)
        except ValueError as error:
            parser.exit(2, f"{error}\n")
    return int(any(result.missed for result in found))


if __name__ == "__main__":
    sys.exit(main())
