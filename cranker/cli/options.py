"""Arguments and options that the commands of openers and publishers share."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from solders.pubkey import Pubkey

if TYPE_CHECKING:
    from cranker.cli.session import Work

AMOUNT_HELP = 'Lamports, as 150000, or "0.01 SOL".'


def group(help_text: str) -> typer.Typer:
    def help_if_bare(context: typer.Context) -> None:
        if context.invoked_subcommand is None:
            typer.echo(context.get_help())

    return typer.Typer(
        help=help_text, callback=help_if_bare, invoke_without_command=True, rich_markup_mode=None
    )


def lamports(text: str) -> int:
    from cranker.settings import values

    try:
        return values.lamports(text.strip())
    except ValueError as error:
        raise typer.BadParameter(f'it {error}; give lamports, as 150000, or "0.01 SOL"') from None


def address(text: str) -> Pubkey:
    try:
        return Pubkey.from_string(text.strip())
    except ValueError:
        # Never quoted back, since it may be a key pasted by mistake.
        raise typer.BadParameter("it is not a whole address in base58") from None


RunName = Annotated[str, typer.Argument(metavar="RUN", help="Its address, or the start of that.")]
ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="Its name, its address, or the start of that.")
]
Amount = Annotated[int, typer.Argument(parser=lamports, metavar="AMOUNT", help=AMOUNT_HELP)]
KeyFile = Annotated[
    Path | None,
    typer.Option("--keypair", metavar="PATH", help="Your key file. Default: CRANKER_KEYPAIR."),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Spend without asking.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def paying(command: Callable[..., "Work"]) -> Callable[..., None]:
    """Makes a command that spends, with the usual options, of one that returns its work."""

    def spending(
        *, key_file: KeyFile = None, yes: Yes = False, as_json: AsJson = False, **arguments: Any
    ) -> None:
        work = command(**arguments)
        from cranker.cli.session import spend

        spend(work, key_file, yes=yes, as_json=as_json)

    *shared, _ = inspect.signature(spending).parameters.values()
    parameters = [*inspect.signature(command).parameters.values(), *shared]
    update_wrapper(spending, command)
    spending.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spending.__annotations__ = {each.name: each.annotation for each in parameters}
    return spending
