"""`cranker pause`."""

import typer

from cranker.cli.asking import answer_or_exit
from cranker.model.words import plural


def pause() -> None:
    """Make the daemon send nothing until `cranker resume`.

    It goes on keeping the books. The pause lasts across a restart.

    \b
    Examples:
      cranker pause
    """
    in_flight = answer_or_exit("pause", int)
    tail = f" {plural(in_flight, 'transaction')} already signed may still land."
    typer.echo("Paused until `cranker resume`, also across a restart." + tail * bool(in_flight))
