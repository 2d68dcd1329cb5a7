"""`cranker status`: what the running daemon is doing, and whether all is well."""

import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from cranker.cli.exits import fail, folder_or_exit

_ROWS = 10
_WATCH_INTERVAL_S = 2.0
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def status(
    watch: Annotated[
        bool, typer.Option("--watch", help=f"Ask again every {_WATCH_INTERVAL_S:g} s.")
    ] = False,
    every: Annotated[
        bool, typer.Option("--all", help=f"List every run, not only the first {_ROWS}.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one line of JSON, with every run.")
    ] = False,
) -> None:
    """Show what the daemon is doing, and whether all is well.

    Exits with 1 if no daemon answers.

    \b
    Examples:
      cranker status
      cranker status --watch
      cranker status --json | jq -e .ok
    """
    import msgspec

    from cranker.cli.status_output import status_text
    from cranker.control.client import ask_any
    from cranker.control.protocol import ControlError
    from cranker.model.status import Status, StatusRequest

    folder, request = folder_or_exit(), StatusRequest(None if every or as_json else _ROWS)
    redraw = watch and not as_json and sys.stdout.isatty()
    with suppress(KeyboardInterrupt):
        while True:
            try:
                answer = ask_any(folder, "status", Status, request)
            except ControlError as error:
                fail(str(error))
            text = msgspec.json.encode(answer).decode() if as_json else status_text(answer)
            typer.echo(_CLEAR_SCREEN * redraw + text + "\n" * (watch and not as_json))
            if not watch:
                return
            time.sleep(_WATCH_INTERVAL_S)
