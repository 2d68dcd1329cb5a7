"""Turns landed against slots, as a small SVG: one panel for each case that kept a series."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import accumulate, cycle
from pathlib import Path

from benchmarks.results import Result

_PANELS_ACROSS = 4
_PANEL_WIDTH, _PANEL_HEIGHT = 250, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 236, 28, 162
_LINE_HEIGHT = 13
_MOST_POINTS = 30  # on a line
_COLOURS = {"baseline": "#d97706", "rivals": "#dc2626", "other": "#7c3aed", "limit": "#6b7280"}


def draw(results: Sequence[Result], path: Path) -> None:
    drawn = [result for result in results if result.series]
    if not drawn:
        raise ValueError("none of these cases keeps turns by slot, so there is nothing to plot")
    width = min(_PANELS_ACROSS, len(drawn)) * _PANEL_WIDTH
    height = -(-len(drawn) // _PANELS_ACROSS) * _PANEL_HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="10">',
        "<title>Turns landed against slots</title>",
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for number, result in enumerate(drawn):
        down, across = divmod(number, _PANELS_ACROSS)
        lines.append(f'<g transform="translate({across * _PANEL_WIDTH} {down * _PANEL_HEIGHT})">')
        lines += [*_panel(result), "</g>"]
    path.write_text("\n".join([*lines, "</svg>", ""]), encoding="utf-8")


def _panel(result: Result) -> Iterator[str]:
    slots = max(map(len, result.series.values()))
    series: dict[str, Sequence[float]] = dict(result.series)
    if result.limit_turns:
        series["limit"] = [result.limit_turns] * slots
    most = max(1, *map(sum, series.values()))
    yield f'<text x="{_LEFT}" y="18" font-weight="bold">{escape(result.case)}</text>'
    yield f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="black"/>'
    yield (
        f'<g text-anchor="end"><text x="{_LEFT - 4}" y="{_TOP + 8}">{most:,.0f}</text>'
        f'<text x="{_LEFT - 4}" y="{_TOP + 8 + _LINE_HEIGHT}">turns</text>'
        f'<text x="{_RIGHT}" y="{_BOTTOM + _LINE_HEIGHT}">{slots} slots</text></g>'
    )
    ours = cycle(("#2563eb", "#059669"))
    for row, (name, turns) in enumerate(series.items()):
        colour, totals = _COLOURS.get(name) or next(ours), list(accumulate(turns, initial=0))
        step = len(turns) if name == "limit" else -(-len(turns) // _MOST_POINTS)
        points = " ".join(
            f"{_LEFT + (_RIGHT - _LEFT) * slot / slots:.0f},"
            f"{_BOTTOM - (_BOTTOM - _TOP) * totals[slot] / most:.0f}"
            for slot in [*range(0, len(turns), step), len(turns)]
        )
        dashes = ' stroke-dasharray="4"' if name == "limit" else ""
        yield (
            f'<polyline points="{points}" fill="none" stroke="{colour}"{dashes}/>'
            f'<text x="{_LEFT + 6}" y="{_TOP + 8 + row * _LINE_HEIGHT}" fill="{colour}">'
            f"{escape(name)}, {totals[-1] / len(turns):.1f} a slot</text>"
        )
