"""`cranker resume`."""

import typer

from cranker.cli.asking import answer_or_exit


def resume() -> None:
    """Let a paused daemon send again.

    \b
    Examples:
      cranker resume
    """
    typer.echo("Resumed." if answer_or_exit("resume", bool) else "The daemon was not paused.")
