"""Measure the daemon beside a plain cranker, the chain's limit and the targets.

    ./uvw run python -m benchmarks [CASE or GROUP ...]

Use a quiet machine: all the cases take about 30 minutes for each seed and cranker. Exits 1 if a
target is missed. To measure an older release once, and set later work against it:

    python -m benchmarks --against OLD/.venv/bin/python --only-other --json old.json
    python -m benchmarks --seeds 0,1,2 --json new.json
    python -m benchmarks --from old.json new.json
"""

import argparse
import asyncio
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from benchmarks import results, suite, tables
from benchmarks.results import Result
from benchmarks.summary import beside, summarise
from benchmarks.trial import Options
from cranker.localnet.standin.llama.checkpoint import read_checkpoint


def seeds(text: str) -> list[int]:
    return list(dict.fromkeys(map(int, text.split(","))))


def _parser() -> argparse.ArgumentParser:
    listing = "\n\n".join(
        f"{group}:\n" + "\n".join(f"  {case.name:19}{case.title}" for case in cases)
        for group, cases in suite.GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="CASE or GROUP", help="default: all but `idle`")
    add("--json", type=Path, metavar="FILE", help="keep the raw results, written after each case")
    add("--from", type=Path, nargs="+", dest="saved", metavar="FILE", help="merge saved results")
    add("--seeds", "--seed", type=seeds, default=[0], help="as 0,1,2; the worst of each figure")
    add("--against", metavar="PYTHON", help="also measure the cranker that this interpreter has")
    add("--only-other", action="store_true", help="measure that cranker, and not ours")
    add("--brief", action="store_true", help="print a line for each case and seed, and no table")
    add("--no-baseline", action="store_true", help="leave out the plain cranker")
    add("--jobs", type=int, default=1, help="cases at once, which then compete for the processor")
    add("--slots", type=int, help="the length of every window")
    add("--checkpoint", type=Path, metavar="FILE", help="a llama2.c model for `inference`")
    add("--quick", action="store_true", help="a smoke test, too short for its figures to count")
    return parser


def _check(arguments: argparse.Namespace) -> None:
    """Refuse now what would otherwise fail after the measuring."""
    if arguments.slots is not None and arguments.slots < 2:
        raise ValueError("--slots is at least 2")
    if arguments.jobs < 1:
        raise ValueError("--jobs is at least 1")
    if (path := arguments.json) and (path.is_dir() or not path.parent.is_dir()):
        raise ValueError(f"{path} is not a file in a folder that exists")
    if arguments.checkpoint:
        read_checkpoint(arguments.checkpoint)
    if arguments.only_other and not arguments.against:
        raise ValueError("--only-other needs --against")
    if arguments.against and arguments.saved:
        raise ValueError("--from measures nothing; save the other cranker's results and list them")
    if arguments.against and not shutil.which(arguments.against):
        raise ValueError(f"{arguments.against} is not a program")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _passes(arguments: argparse.Namespace) -> Iterator[Options]:
    for seed in arguments.seeds:
        # The plain cranker is only a scale, so one seed of it is enough.
        baseline = not arguments.no_baseline and seed == arguments.seeds[0]
        ours = Options(seed, arguments.slots, arguments.quick, baseline, jobs=arguments.jobs)
        ours = replace(ours, checkpoint=arguments.checkpoint)
        if not arguments.only_other:
            yield ours
        if arguments.against:
            # Not resolved: a virtual environment's interpreter is a link out of it.
            python = str(Path(shutil.which(arguments.against) or "").absolute())
            yield replace(ours, baseline=False, python=python)


async def _measure(cases: Sequence[suite.AnyCase], arguments: argparse.Namespace) -> list[Result]:
    measured = []

    def keep(result: Result) -> None:
        measured.append(result)
        if arguments.json:
            results.save(measured, arguments.json)
        if not arguments.brief:
            _say(f"    {tables.line(result)}")

    for options in _passes(arguments):
        await suite.run(cases, options, _say, keep)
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
    # As Ctrl-C does, so that the daemons and clusters are ended too. A background job ignores that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        each = found or asyncio.run(_measure(cases, arguments))
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")
    found = summarise(each)
    if arguments.brief:
        print(*(tables.line(beside(result, each)) for result in each), sep="\n")
    else:
        Console(width=shutil.get_terminal_size((140, 24)).columns).print(tables.terminal(found))
        print(f"\n{tables.markdown(found)}")
    return int(any(result.missed for result in found))


if __name__ == "__main__":
    sys.exit(main())
