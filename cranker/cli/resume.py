"""`cranker resume`."""

import typer

from cranker.cli.exits import fail, folder_or_exit
from cranker.control.client import ask
from cranker.control.folder import PauseFile, dry_runs
from cranker.control.protocol import ControlError, NoDaemon, NoSocket


def resume() -> None:
    """Let a paused daemon send again.

    \b
    Examples:
      cranker resume
    """
    folder = folder_or_exit()
    try:
        typer.echo("Resumed." if ask(folder, "resume", bool) else "The daemon was not paused.")
    except (NoSocket, NoDaemon) as error:
        if isinstance(error, NoDaemon) and not dry_runs(folder):
            fail(str(error))
        file = PauseFile(folder)
        try:
            file.remove()
        except OSError as fault:
            fail(f"still paused: {file.path} cannot be removed ({fault.strerror})")
        typer.echo("The pause is lifted.")
    except ControlError as error:
        fail(str(error))
