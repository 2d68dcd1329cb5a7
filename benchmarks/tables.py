"""Results as a table for the terminal, and as Markdown."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from benchmarks.meter import NET_PROFIT
from benchmarks.results import Figure, Result, Verdict

_COLUMNS = ("Case", "Figure", "Ours", "Other", "Baseline", "Limit", "Target", "Verdict")
_NUMERIC = ("Ours", "Other", "Baseline", "Limit")
_COLOURS = {Verdict.MET: "green", Verdict.MISSED: "bold red"}

METHOD = (
    "Speed is measured for 20 s or more, from 4 s after the first landed turn; races, from that "
    "turn. Turns, money and calls are the cluster's count; only loop lag and tasks are the "
    "daemon's. A call costs 50 lamports. Waste is the share of all fees and tips that won nothing, "
    "funding included. Limits count full turns. The program is a stand-in, and so is the cluster "
    "in every case but the validators' two."
)


def _shown(value: float | None, style: str) -> str:
    if value is None:
        return ""
    return ("yes" if value else "no") if style == "yes/no" else format(value, style)


def _target(figure: Figure) -> str:
    target = figure.target
    if target is None:
        return ""
    if target.bound is None:
        return f"needs {target.note or 'the baseline'}"
    bound = _shown(target.bound, figure.style)
    if figure.style == "yes/no":
        return bound
    return f"{target.relation} {bound}" + (f" ({target.note})" if target.note else "")


def rows(result: Result) -> list[list[str]]:
    """Every column but the case's."""
    table = [
        [
            figure.name,
            _shown(figure.ours, figure.style) or ("" if result.against else "none"),
            _shown(figure.other, figure.style),
            _shown(figure.baseline, figure.style),
            _shown(figure.limit, "g"),
            _target(figure),
            figure.verdict or "",
        ]
        for figure in result.figures
    ]
    if result.error:
        table.append([f"did not finish: {result.error}", "", "", "", "", "", Verdict.MISSED])
    return table


def line(result: Result) -> str:
    """The first figure, the profit, and every figure that has a target."""
    parts = []
    for number, figure in enumerate(result.figures):
        if number == 0 or figure.target or figure.name == NET_PROFIT:
            miss = f" (MISSED {_target(figure)})" if figure.verdict is Verdict.MISSED else ""
            parts.append(f"{figure.name} {_shown(figure.ours, figure.style) or 'none'}{miss}")
    parts += [f"late slots {result.late_slots}"] if result.late_slots else []
    parts += [f"did not finish: {result.error}"] if result.error else []
    whose = ", the other cranker" if result.against else ""
    return f"{result.case}, seed {result.seed}{whose}: {'; '.join(parts)}"


def notes(results: Sequence[Result]) -> list[str]:
    """How the figures were taken, and anything that makes them less than they seem."""
    machines = sorted({f"{r.machine['cpu']}, {r.machine['cores']} cores" for r in results})
    load = max(result.machine["load_average"] for result in results)
    by_seeds: dict[str, list[str]] = {}
    for result in results:
        seeds = ", ".join(map(str, result.seeds or [result.seed]))
        by_seeds.setdefault(seeds, []).append(result.case)
    taken = [f"{seeds} ({', '.join(cases)})" for seeds, cases in by_seeds.items()]
    lines = [
        METHOD,
        f"{'; '.join(machines)}. Load average up to {load:.1f}.",
        f"Each figure is the worst of seeds {'; '.join(taken if taken[1:] else by_seeds)}.",
    ]
    if shortened := [result.case for result in results if result.shortened]:
        lines.append(f"Not measured at the standard length: {', '.join(shortened)}.")
    if shared := [result.case for result in results if result.machine.get("jobs", 1) > 1]:
        lines.append(f"Measured beside other cases: {', '.join(shared)}.")
    late = {r.case: r.late_slots + r.details.get("baseline_late_slots", 0) for r in results}
    if starved := [f"{case} ({slots})" for case, slots in late.items() if slots]:
        lines.append(f"The localnet fell behind and skipped slots in: {', '.join(starved)}.")
    missed = [result.case for result in results if result.missed]
    return [*lines, f"Missed in: {', '.join(missed)}." if missed else "No target was missed."]


def terminal(results: Sequence[Result]) -> Table:
    table = Table()
    for column in _COLUMNS:
        table.add_column(column, justify="right" if column in _NUMERIC else "left", overflow="fold")
    for result in results:
        for number, (*cells, verdict) in enumerate(rows(result)):
            case = "" if number else result.case
            table.add_row(*map(Text, [case, *cells]), Text(verdict, _COLOURS.get(verdict, "")))
        table.add_section()
    return table


def markdown(results: Sequence[Result]) -> str:
    table = [list(_COLUMNS), ["---:" if column in _NUMERIC else "---" for column in _COLUMNS]]
    for result in results:
        for number, cells in enumerate(rows(result)):
            table.append(["" if number else f"`{result.case}`: {result.title}", *cells])
    lines = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in table)
    return "\n\n".join(["\n".join(lines), *notes(results)])
