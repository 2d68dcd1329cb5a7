"""`cranker acknowledge`."""

import typer

from cranker.cli.asking import daemons_folder
from cranker.cli.exits import fail
from cranker.control.client import ask
from cranker.control.protocol import ControlError


def acknowledge() -> None:
    """End the warning about money that left a wallet, if you sent it yourself.

    The next withdrawal that the daemon did not send warns again.

    \b
    Examples:
      cranker acknowledge
    """
    try:
        amounts = ask(daemons_folder(), "acknowledge", dict[str, int])
    except ControlError as error:
        fail(str(error))
    for wallet, lamports in amounts.items():
        typer.echo(f"Acknowledged: {lamports:,} lamports left {wallet}.")
    if not amounts:
        typer.echo("There is no warning to acknowledge.")
