"""`cranker pause`."""

import time

import typer

from cranker.cli.exits import fail, folder_or_exit
from cranker.control.client import ask
from cranker.control.folder import Pause, PauseFile, dry_runs
from cranker.control.protocol import ControlError, NoDaemon, Refused
from cranker.model.words import plural

_PAUSED = "Paused until `cranker resume`, also across a restart."
_LOOKS, _LOOK_S = 100, 0.1


def pause() -> None:
    """Make the daemon send nothing until `cranker resume`.

    It goes on keeping the books. The pause lasts across a restart.

    \b
    Examples:
      cranker pause
    """
    folder = folder_or_exit()
    try:
        in_flight = ask(folder, "pause", int)
    except ControlError as error:
        idle = isinstance(error, NoDaemon)
        if isinstance(error, Refused) or (idle and not dry_runs(folder)):
            fail(str(error))
        file = PauseFile(folder)
        try:
            file.ask()
            if idle:
                typer.echo("Only a dry run is running. The next real run starts paused.")
            elif _is_confirmed(file):
                typer.echo(f"{_PAUSED} What is already signed may still land.")
            else:
                fail(f"the pause is saved, but NOT confirmed, so stop the daemon: {error}")
        except OSError as fault:
            fail(f"not paused: {file.path} cannot be written ({fault.strerror}), and {error}")
    else:
        tail = f" {plural(in_flight, 'transaction')} already signed may still land."
        typer.echo(_PAUSED + tail * bool(in_flight))


def _is_confirmed(file: PauseFile) -> bool:
    for _ in range(_LOOKS):
        if file.state() is Pause.CONFIRMED:
            return True
        time.sleep(_LOOK_S)
    return False
