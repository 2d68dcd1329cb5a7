"""Turns landed against slots: one panel for each case that kept a series."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.results import Result

_PANELS_ACROSS = 3
_COLOURS = {"ours": "tab:blue", "baseline": "tab:orange", "rivals": "tab:red"}


def draw(results: Sequence[Result], path: Path) -> None:
    """The file's suffix chooses the format."""
    drawn = [result for result in results if result.series]
    if not drawn:
        raise ValueError("none of these cases keeps turns by slot, so there is nothing to plot")
    across = min(_PANELS_ACROSS, len(drawn))
    down = -(-len(drawn) // across)
    figure = Figure(figsize=(4.2 * across, 3.1 * down), layout="constrained")
    for number, result in enumerate(drawn, 1):
        panel = figure.add_subplot(down, across, number)
        slots = max(map(len, result.series.values()))
        for name, turns in result.series.items():
            label = f"{name}, {sum(turns) / len(turns):.1f} a slot"
            panel.plot(list(accumulate(turns, initial=0)), label=label, color=_COLOURS.get(name))
        if limit := result.limit_turns:
            label = f"limit, {limit:g} a slot"
            panel.plot([0, slots], [0, slots * limit], "--", color="grey", label=label)
        panel.set(title=result.case, xlabel="slots", ylabel="turns landed")
        panel.set(xlim=(0, slots), ylim=(0, None))
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(frameon=False, loc="upper left")
    with rc_context({"svg.fonttype": "none"}):  # text as text keeps the file small
        figure.savefig(path, dpi=120)
