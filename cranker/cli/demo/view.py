"""The demo as a live picture on a terminal, and as a line now and then anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cranker.cli.demo.score import FinalBooks, Progress, Score
from cranker.cli.printing import columns
from cranker.curta import RunState
from cranker.model.records import Outcome
from cranker.telemetry.text import inert

View = Callable[[Score], None]

_STARTING = "Starting a stand-in cluster, three runs, a rival and the daemon..."
_LINES_APART_S = 2.0
_MAX_WIDTH = 110
_STORY_LINES = 2
_BOOK_ROWS = {
    "turns_won": "Turns won",
    "rewards_lamports": "Rewards, lamports",
    "fees_lamports": "Fees, lamports",
    "tips_lamports": "Tips, lamports",
    "profit_lamports": "Profit, lamports",
}


@contextmanager
def open_view() -> Iterator[View]:
    console = Console()
    if not sys.stdout.isatty() or console.is_dumb_terminal:
        typer.echo(_STARTING)
        yield _Lines()
        return
    with Live(Text(_STARTING), console=console, auto_refresh=False) as live:
        live.refresh()
        yield lambda score: live.update(frame(score, console.width), refresh=True)


class _Lines:
    def __init__(self) -> None:
        self._due_s = _LINES_APART_S
        self._told: dict[str, int] = {}  # each model's last finished run, by its seed

    def __call__(self, score: Score) -> None:
        for each in score.runs:
            head = each.run.head
            if head.state is RunState.COMPLETE and self._told.get(each.model_name) != head.seed:
                self._told[each.model_name] = head.seed
                typer.echo(f"{each.model_name} wrote: {inert(each.run.prompt + each.run.text)}")
        if score.elapsed_s >= self._due_s:
            self._due_s = score.elapsed_s + _LINES_APART_S
            shares = " ".join(f"{e.run.head.turns / e.total_turns:4.0%}" for e in score.runs)
            typer.echo(
                f"{score.elapsed_s:3.0f} s  runs {shares}  {score.turns_per_s:4.1f} turns/s  "
                f"won {score.turns[Outcome.WON]:,}  lost {score.turns[Outcome.LOST]:,}  "
                f"rival won {score.rival_turns:,}  profit {score.profit_lamports:,} lamports"
            )


def frame(score: Score, width: int) -> RenderableType:
    parts: list[RenderableType] = []
    for progress in score.runs:
        parts += [_bar(progress), _Story(progress), Text()]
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
        progress.model_name,
        ProgressBar(
            progress.total_turns, head.turns, complete_style="cyan", finished_style="green"
        ),
        f"{head.turns}/{progress.total_turns} turns",
        f"{head.generated}/{head.max_tokens} tokens",
    )
    return row


class _Story:
    """The last lines of a run's text, at a fixed height so that the picture does not jump."""

    def __init__(self, progress: Progress) -> None:
        run = progress.run
        cursor = "_" if run.head.state is RunState.RUNNING else ""
        self._text = Text.assemble((inert(run.prompt), "dim"), inert(run.text), (cursor, "cyan"))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = list(self._text.wrap(console, options.max_width))[-_STORY_LINES:]
        yield from lines + [Text()] * (_STORY_LINES - len(lines))


def _figures(score: Score) -> Table:
    won, lost = score.turns[Outcome.WON], score.turns[Outcome.LOST]
    share = f"{won / (won + score.rival_turns):.0%}" if won else "none"
    profit_style = "bold green" if score.profit_lamports >= 0 else "bold red"
    table = Table.grid(expand=True, padding=(0, 1))
    for ratio in (9, 5, 1, 9, 11):
        table.add_column(ratio=ratio, no_wrap=True, justify="left" if ratio == 9 else "right")
    for left, count, right, figure in (
        ("Turns we won", Text(f"{won:,}", "bold green"), "Speed", _speed(score)),
        (
            "Turns the rival won",
            f"{score.rival_turns:,}",
            "Rewards",
            _money(score.rewards_lamports),
        ),
        ("Races we lost", f"{lost:,}", "Fees", _money(score.costs_lamports)),
        ("Our share", share, "Profit", Text(_money(score.profit_lamports), profit_style)),
    ):
        table.add_row(left, count, "", right, figure)
    return table


def _speed(score: Score) -> Text:
    return Text(f"{score.turns_per_s:.1f} turns a second", "bold cyan")


def _money(lamports: int) -> str:
    return f"{lamports:,} lamports"


def closing_words(books: FinalBooks) -> str:
    rows = [("", "Our books", "The chain's", "")]
    for key, label in _BOOK_ROWS.items():
        ours, theirs = books.ledger[key], books.chain[key]
        rows.append((label, f"{ours:,}", f"{theirs:,}", "equal" if ours == theirs else "DIFFERENT"))
    return (
        f"\n{columns(rows, '<>><')}\n\n"
        "The daemon is the real one. The chain is a stand-in: a modelled cluster, with a\n"
        "program that follows Curta's protocol but makes up its text. No real SOL moved."
    )
