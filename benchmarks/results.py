"""Figures, their targets and verdicts, and the file that keeps them."""

import json
import operator
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

_RELATIONS = {
    "≥": operator.ge,
    ">": operator.gt,
    "≤": operator.le,
    "<": operator.lt,
    "=": operator.eq,
}


class Verdict(StrEnum):
    MET = "met"
    MISSED = "MISSED"
    UNJUDGED = "not judged"


@dataclass(frozen=True)
class Target:
    relation: str
    bound: float | None  # None: it depends on another cranker, which was not measured
    note: str = ""


@dataclass(frozen=True)
class Figure:
    name: str
    ours: float | None  # None: there was nothing to measure, as with waste when nothing was paid
    target: Target | None = None
    baseline: float | None = None
    limit: float | None = None
    style: str = ",.2f"  # a format specification, or "yes/no"
    is_cost: bool = False  # so the worst is the highest; a target says that by itself
    other: float | None = None  # the same figure of the cranker that ours is set against

    @property
    def verdict(self) -> Verdict | None:
        if self.target is None:
            return None
        if self.target.bound is None:
            return Verdict.UNJUDGED
        holds = _RELATIONS[self.target.relation]
        met = self.ours is not None and holds(self.ours, self.target.bound)
        return Verdict.MET if met else Verdict.MISSED


def check(name: str, holds: bool) -> Figure:
    return Figure(name, holds, Target("=", True), style="yes/no")


@dataclass
class Result:
    case: str
    title: str
    seed: int = 0
    shortened: bool = False
    against: bool = False  # measured on the other cranker
    seeds: list[int] = field(default_factory=list)  # that a summary covers
    figures: list[Figure] = field(default_factory=list)
    series: dict[str, list[int]] = field(default_factory=dict)  # turns won in each slot
    late_slots: int = 0  # which the localnet skipped because it was starved of processor time
    seconds: float = 0.0
    machine: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    log_tail: list[str] = field(default_factory=list)

    @property
    def missed(self) -> bool:
        return self.error is not None or any(f.verdict is Verdict.MISSED for f in self.figures)


def save(results: Sequence[Result], path: Path) -> None:
    """Whole or not at all, so that an interrupted benchmark keeps its earlier cases."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps([asdict(result) for result in results], indent=1) + "\n")
    partial.replace(path)


def load(paths: Sequence[Path]) -> list[Result]:
    """Of two results for one case, seed and cranker, the later file's is kept."""
    results = {}
    for path in paths:
        try:
            for fields in json.loads(path.read_bytes()):
                figures = [_figure(**figure) for figure in fields["figures"]]
                result = Result(**fields | {"figures": figures})
                results[result.case, result.seed, result.against] = result
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} does not hold results saved by --json ({error})") from None
    return list(results.values())


def _figure(target: dict[str, Any] | None, **fields: Any) -> Figure:
    return Figure(target=Target(**target) if target else None, **fields)
