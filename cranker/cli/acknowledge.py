"""`cranker acknowledge`."""

import typer

from cranker.cli.exits import fail, folder_or_exit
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
        amounts = ask(folder_or_exit(), "acknowledge", dict[str, int])
    except ControlError as error:
        fail(str(error))
    for wallet, lamports in amounts.items():
        typer.echo(f"Acknowledged: {lamports:,} lamports left {wallet}.")
    if not amounts:
        typer.echo("There is no warning to acknowledge.")
