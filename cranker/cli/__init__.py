"""The command line: one file a command."""

import io
import re
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from cranker.cli.exits import BAD_SETTING, complain

COMMANDS: tuple[str, ...] = (
    "demo",
    "check",
    "run",
    "status",
    "pause",
    "resume",
    "reload",
    "acknowledge",
    "runs",
    "report",
    "export",
    "backup",
    "restore",
    "rebuild",
    "wallet",
    "opener",
    "publisher",
    "localnet",
)

_LIKE_A_KEY = re.compile(r"[0-9A-Za-z]{60,}")

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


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
    """Turn Curta runs on Solana, for the turn reward.

    \b
    Examples:
      cranker demo                     # see it work; needs no settings
      cranker check                    # test your settings; spends nothing
      cranker run --dry-run            # is a wallet worth funding?
      cranker run
    """


def _buffer_output() -> None:
    """With PYTHONUNBUFFERED, Python drops the rest of a write that a stop signal cuts short."""
    if isinstance(out := sys.stdout, io.TextIOWrapper) and isinstance(out.buffer, io.RawIOBase):
        buffered = io.BufferedWriter(io.FileIO(out.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(buffered, out.encoding, out.errors, line_buffering=True)


def main() -> None:
    _buffer_output()
    named = [name for name in sys.argv[1:2] if name in COMMANDS]
    for name in named or COMMANDS:  # importing them all would slow each start
        command = getattr(import_module(f"cranker.cli.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="cranker", standalone_mode=False))
    except typer.TyperException as error:
        # The message may quote an argument, and that may be a key pasted by mistake.
        message = _LIKE_A_KEY.sub("[hidden]", error.format_message())
        context = getattr(error, "ctx", None)
        path = context.command_path if context else " ".join(["cranker", *named])
        complain(f"{message.rstrip('.?')}; see {path} --help")
        sys.exit(BAD_SETTING)
