"""How long does `cranker report` take on a very large ledger, and in how much memory?"""

import asyncio
import json
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks import big_ledger
from benchmarks.results import Figure, Target, check
from benchmarks.subject import peak_mb_of
from benchmarks.trial import Case, Trial
from cranker.ledger.reports.report import Grouping
from cranker.ledger.storage.database import ledger_path

_ROWS, _QUICK_ROWS = 2_000_000, 20_000
_MOST_S, _MOST_MB = 5, 200
_SAMPLE_S = 0.02
_OPTIONS = (
    "--json",
    "--since 2026-01-02",
    *(f"--by {by}" for by in Grouping),
    "--by run --csv",
    "--by run --json",
)


async def _report(python: str, state_dir: Path, options: str, to: Path) -> tuple[float, float]:
    """Its seconds and its peak of memory."""
    command = python, "-m", "cranker", "report", "--state-dir", state_dir, *options.split()
    began_s, peak_mb = time.monotonic(), 0.0
    with to.open("wb") as output:
        process = await asyncio.create_subprocess_exec(*command, stdout=output, cwd=state_dir)
    try:
        while process.returncode is None:
            await asyncio.sleep(_SAMPLE_S)
            peak_mb = max(peak_mb, peak_mb_of(process.pid))
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise RuntimeError(f"report {options} exited with {process.returncode}")
    return time.monotonic() - began_s, peak_mb


def _bare_sum_s(state_dir: Path) -> float:
    """A scale for the machine's speed."""
    with closing(sqlite3.connect(ledger_path(state_dir))) as db:
        began_s = time.monotonic()
        db.execute("SELECT sum(stake) FROM hours").fetchone()
        return time.monotonic() - began_s


def _adds_up(path: Path, profit_lamports: int, runs: int) -> bool:
    document = json.loads(path.read_bytes(), object_hook=_profits)
    return bool(document == (profit_lamports, profit_lamports, runs))


def _profits(fields: dict[str, Any]) -> object:
    if groups := fields.get("groups"):
        return fields["profit_lamports"], sum(groups), len(groups)
    return fields.get("profit_lamports")


async def report(trial: Trial) -> None:
    rows = _QUICK_ROWS if trial.options.quick else _ROWS
    runs, python = rows // big_ledger.ROWS_A_RUN, trial.options.python or sys.executable
    with tempfile.TemporaryDirectory(prefix="cranker-benchmark-") as folder:
        state_dir, output = Path(folder), Path(folder, "report")
        profit = await asyncio.to_thread(big_ledger.write, state_dir, rows, trial.options.seed)
        for options in _OPTIONS:
            seconds, peak_mb = await _report(python, state_dir, options, output)
            trial.add(
                Figure(f"{options}, s", seconds, Target("≤", _MOST_S), style=".1f"),
                Figure(f"{options}, MB", peak_mb, Target("≤", _MOST_MB), style=".0f"),
            )
        bare_s = await asyncio.to_thread(_bare_sum_s, state_dir)
        adds_up = await asyncio.to_thread(_adds_up, output, profit, runs)
        trial.add(
            Figure("SQLite's sum of one column, s", bare_s, is_cost=True),
            check("each run is listed, and they add up to the profit", adds_up),
        )


CASE = Case("report", "a ledger of 2M rows, of 500,000 runs by 1,000 openers", report)
