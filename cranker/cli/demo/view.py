"""The demo as a live picture on a terminal, and as a line now and then anywhere else."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Protocol

import typer
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cranker.cli.demo.score import FinalBooks, Progress, Score
from cranker.cli.printing import columns
from cranker.clock import monotonic
from cranker.curta import RunState
from cranker.curta.client import Progress as Upload
from cranker.model.records import Outcome
from cranker.telemetry.text import inert

_STARTING = "Starting a stand-in cluster and the daemon..."
_LINES_APART_S = 2.0
_MAX_WIDTH = 110
_ROWS_FOR_RUNS = 14  # so that the whole picture fits 24 lines
_WHOLE_SENTENCES = re.compile(r""".*[.!?]"?(?=\s)""", re.DOTALL)
_BOOK_ROWS = {
    "turns_won": "Turns won",
    "rewards_lamports": "Rewards, lamports",
    "fees_lamports": "Fees, lamports",
    "tips_lamports": "Tips, lamports",
    "profit_lamports": "Profit, lamports",
}


class View(Protocol):
    def publishing(self, model_name: str, upload: Upload) -> None: ...
    def show(self, score: Score) -> None: ...
    def finish(self, score: Score) -> None: ...


@contextmanager
def open_view() -> Iterator[View]:
    console = Console()
    if not sys.stdout.isatty() or console.is_dumb_terminal:
        typer.echo(_STARTING)
        yield _Lines()
        return
    with Live(Text(_STARTING), console=console, auto_refresh=False) as live:
        live.refresh()
        yield _Picture(live)


class _Picture:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._shown = ""

    def publishing(self, model_name: str, upload: Upload) -> None:
        words = _upload_words(model_name, upload)
        if words != self._shown:  # it is told of every transaction
            self._shown = words
            width = min(self._live.console.width, _MAX_WIDTH)
            bar = ProgressBar(upload.total_bytes, upload.done_bytes, width, complete_style="cyan")
            self._live.update(Group(Text(words), bar), refresh=True)

    def show(self, score: Score) -> None:
        self._live.update(frame(score, self._live.console.width), refresh=True)

    def finish(self, score: Score) -> None:
        """The last picture stays, so it may be as tall as the story."""
        self._live.update(frame(score, self._live.console.width, whole=True))


class _Lines:
    def __init__(self) -> None:
        self._upload_due_s = 0.0
        self._due_s = _LINES_APART_S
        self._told: dict[str, tuple[int, int]] = {}  # by model: a run's seed, and characters of it

    def publishing(self, model_name: str, upload: Upload) -> None:
        if monotonic() >= self._upload_due_s:
            self._upload_due_s = monotonic() + _LINES_APART_S
            typer.echo(_upload_words(model_name, upload))

    def show(self, score: Score) -> None:
        due = score.elapsed_s >= self._due_s
        for each in score.runs:
            if due or each.run.head.ended:
                self._tell(each, to_the_end=each.run.head.ended)
        if due:
            self._due_s = score.elapsed_s + _LINES_APART_S
            shares = " ".join(f"{each.share_done:4.0%}" for each in score.runs)
            rival = "" if score.rival_turns is None else f"rival won {score.rival_turns:,}  "
            typer.echo(
                f"{score.elapsed_s:3.0f} s  runs {shares}  {score.turns_per_s:4.1f} turns/s  "
                f"won {score.turns[Outcome.WON]:,}  lost {score.turns[Outcome.LOST]:,}  "
                f"{rival}profit {score.profit_lamports:,} lamports"
            )

    def finish(self, score: Score) -> None:
        for each in score.runs:
            self._tell(each, to_the_end=True)

    def _tell(self, progress: Progress, *, to_the_end: bool) -> None:
        """Prints the sentences that are new. Each line is labelled, so none can pass for ours."""
        run, name = progress.run, progress.model_name
        seed, told = self._told.get(name, (None, 0))
        start = told if seed == run.head.seed else 0
        new = (run.prompt + run.text)[start:] if run.text else ""
        if not to_the_end:
            new = found[0] if (found := _WHOLE_SENTENCES.match(new)) else ""
        self._told[name] = run.head.seed, start + len(new)
        for line in filter(None, map(str.strip, new.split("\n"))):
            typer.echo(f"{inert(name)} wrote: {inert(line)}")


def _upload_words(model_name: str, upload: Upload) -> str:
    share, total = upload.done_bytes / upload.total_bytes, upload.total_bytes
    return f"Publishing {inert(model_name)}: {upload.stage}, {share:.0%} of {total:,} bytes"


def frame(score: Score, width: int, *, whole: bool = False) -> RenderableType:
    parts: list[RenderableType] = []
    for progress in score.runs:
        height = None if whole else _ROWS_FOR_RUNS // len(score.runs) - 2
        parts += [_bar(progress), _Story(progress, height), Text()]
    return Panel(
        Group(*parts, _figures(score)),
        title="[bold]cranker demo",
        subtitle=f"a stand-in chain, {score.elapsed_s:.0f} s, {score.runs_completed} runs complete",
        border_style="bright_black",
        padding=(1, 2),
        width=min(width, _MAX_WIDTH),
    )


def _bar(progress: Progress) -> Table:
    head = progress.run.head
    row = Table.grid(expand=True, padding=(0, 1))
    row.add_column(width=12, no_wrap=True, style="bold")
    row.add_column(ratio=1)
    row.add_column(width=14, no_wrap=True, justify="right")
    row.add_column(width=13, no_wrap=True, justify="right")
    row.add_row(
        Text(inert(progress.model_name)),
        ProgressBar(1, progress.share_done, complete_style="cyan", finished_style="green"),
        f"{head.turns}/{progress.total_turns} turns"
        if progress.total_turns
        else f"{head.turns} turns",
        f"{head.generated}/{head.max_tokens} tokens",
    )
    return row


class _Story:
    """The last lines of a run's text, at a fixed height so that the picture does not jump."""

    def __init__(self, progress: Progress, height: int | None) -> None:
        run = progress.run
        prompt, text = ("\n".join(map(inert, each.split("\n"))) for each in (run.prompt, run.text))
        cursor = "_" if run.head.state is RunState.RUNNING else ""
        self._text, self._height = Text.assemble((prompt, "dim"), text, (cursor, "cyan")), height

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = list(self._text.wrap(console, options.max_width))
        height = self._height or len(lines)
        yield from lines[-height:] + [Text()] * (height - len(lines))


def _figures(score: Score) -> Table:
    won, lost, theirs = score.turns[Outcome.WON], score.turns[Outcome.LOST], score.rival_turns
    counts = {"Turns we won": Text(f"{won:,}", "bold green")}
    if theirs is not None:
        counts["Turns the rival won"] = Text(f"{theirs:,}")
        counts["Races we lost"] = Text(f"{lost:,}")
        counts["Our share"] = Text(f"{won / (won + theirs):.0%}" if won else "none")
    profit_style = "bold green" if score.profit_lamports >= 0 else "bold red"
    figures = {
        "Speed": _speed(score),
        "Rewards": Text(_money(score.rewards_lamports)),
        "Fees": Text(_money(score.costs_lamports)),
        "Profit": Text(_money(score.profit_lamports), profit_style),
    }
    table = Table.grid(expand=True, padding=(0, 1))
    for ratio in (9, 5, 1, 9, 11):
        table.add_column(ratio=ratio, no_wrap=True, justify="left" if ratio == 9 else "right")
    for left, right in zip_longest(counts.items(), figures.items(), fillvalue=("", Text())):
        table.add_row(*left, "", *right)
    return table


def _speed(score: Score) -> Text:
    return Text(f"{score.turns_per_s:.1f} turns a second", "bold cyan")


def _money(lamports: int) -> str:
    return f"{lamports:,} lamports"


def closing_words(books: FinalBooks, *, real_model: bool) -> str:
    rows = [("", "Our books", "The chain's", "")]
    for key, label in _BOOK_ROWS.items():
        ours, theirs = books.ledger[key], books.chain[key]
        rows.append((label, f"{ours:,}", f"{theirs:,}", "equal" if ours == theirs else "DIFFERENT"))
    text = "and ran the model itself" if real_model else "but makes up its text"
    return (
        f"\n{columns(rows, '<>><')}\n\n"
        "The daemon is the real one. The chain is a stand-in: a modelled cluster, with a\n"
        f"program that follows Curta's protocol {text}. No real SOL moved."
    )
