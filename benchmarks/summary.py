"""From a result for each case, seed and cranker, to one for each case."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.meter import NET_PROFIT
from benchmarks.results import Figure, Result, Target, Verdict

COMPARED = "the same, against the other cranker"

_TOLERATED_LOSS = 0.10
_LEAST_COMPARED_LAMPORTS = 5_000  # a slot; below this, one fee more or less decides


def summarise(results: Sequence[Result]) -> list[Result]:
    """Ours beside the other cranker's, with the worst of each figure over the seeds."""
    summaries = []
    for case in dict.fromkeys(result.case for result in results):
        ours = [each for each in results if each.case == case and not each.against]
        others = [each for each in results if each.case == case and each.against]
        judged = [beside(each, others) for each in ours] or list(map(_alone, others))
        summaries.append(_worst_of(judged))
    return summaries


def beside(ours: Result, others: Sequence[Result]) -> Result:
    """The other's figures are those of the same seed, or else the mean of its seeds."""
    others = [each for each in others if each.case == ours.case and each.against]
    if ours.against or not others:
        return ours
    peers = [other for other in others if other.seed == ours.seed] or others
    figures = []
    for figure in ours.figures:
        found = [f.ours for peer in peers for f in peer.figures if f.name == figure.name]
        known = [value for value in found if value is not None]
        figure = replace(figure, other=statistics.fmean(known) if known else None)
        figures.append(figure)
        if figure.name == NET_PROFIT:
            figures.append(replace(figure, name=COMPARED, target=_target(figure.other)))
    series = ours.series
    if theirs := peers[0].series.get("ours"):
        series = series | {"other": theirs}
    shortened = any(result.shortened for result in [ours, *peers])
    return replace(ours, figures=figures, series=series, shortened=shortened)


def _target(theirs: float | None) -> Target | None:
    if theirs is None:
        return Target("≥", None, "the other's profit")
    if theirs < _LEAST_COMPARED_LAMPORTS:
        return None
    return Target("≥", (1 - _TOLERATED_LOSS) * theirs, "the other's, less 10%")


def _alone(other: Result) -> Result:
    """Our targets do not judge the other cranker."""
    figures = [replace(f, ours=None, other=f.ours, target=None) for f in other.figures]
    series = {"other" if name == "ours" else name: turns for name, turns in other.series.items()}
    return replace(other, figures=figures, series=series)


def _worst_of(results: Sequence[Result]) -> Result:
    by_name: dict[str, list[Figure]] = {}
    for result in results:
        for figure in result.figures:
            by_name.setdefault(figure.name, []).append(figure)
    slowest = min(results, key=lambda result: sum(result.series.get("ours", [math.inf])))
    return replace(
        slowest,
        series=results[0].series | slowest.series,
        seeds=sorted(result.seed for result in results),
        figures=list(map(_worst_figure, by_name.values())),
        shortened=any(result.shortened for result in results),
        late_slots=sum(result.late_slots for result in results),
        error=next((result.error for result in results if result.error), None),
    )


def _worst_figure(figures: Sequence[Figure]) -> Figure:
    baseline = next((f.baseline for f in figures if f.baseline is not None), None)
    return replace(min(figures, key=_standing), baseline=baseline)


def _standing(figure: Figure) -> tuple[bool, bool, float]:
    """Least for the worst: a miss first, then the least room to the target."""
    value, target = figure.other if figure.ours is None else figure.ours, figure.target
    room = math.inf
    if value is not None:
        room = value - ((target and target.bound) or 0)
        is_cost = target.relation in "≤<" if target else figure.is_cost
        room = -room if is_cost else room
    return figure.verdict is not Verdict.MISSED, figure.verdict is Verdict.UNJUDGED, room
