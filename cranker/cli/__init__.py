"""The command line: one file a command."""

from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

COMMANDS: tuple[str, ...] = ("run", "demo", "report", "localnet")

app = typer.Typer(
    help="Turn Curta runs on Solana, for the turn reward.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"cranker {version('cranker')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    for name in COMMANDS:
        app.command(name)(getattr(import_module(f"cranker.cli.{name}"), name))
    app()
