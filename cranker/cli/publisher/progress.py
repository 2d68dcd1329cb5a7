"""An upload's progress on standard error: a bar on a terminal, else a line for each 10%."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
from rich import progress as bars
from rich.console import Console

from cranker.curta.client import Progress


@contextmanager
def upload_progress() -> Iterator[Callable[[Progress], None]]:
    console = Console(stderr=True)
    if not console.is_interactive:
        yield _lines()
        return
    bar = bars.Progress(*bars.Progress.get_default_columns(), console=console)
    stages: dict[str, bars.TaskID] = {}

    def show(progress: Progress) -> None:
        bar.start()  # only now, or it would draw over the question
        if progress.stage not in stages:
            stages[progress.stage] = bar.add_task(
                progress.stage.title(), total=progress.total_bytes, completed=progress.done_bytes
            )
        bar.update(stages[progress.stage], completed=progress.done_bytes)

    try:
        yield show
    finally:
        if stages:
            bar.stop()


def _lines() -> Callable[[Progress], None]:
    shown = set()

    def show(progress: Progress) -> None:
        percent = 100 * progress.done_bytes // progress.total_bytes
        if (tenth := (progress.stage, percent // 10)) not in shown:
            shown.add(tenth)
            typer.echo(f"{progress.stage.title()}: {percent}%", err=True)

    return show
