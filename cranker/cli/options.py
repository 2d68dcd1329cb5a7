"""Arguments and options that the commands of openers and publishers share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from solders.pubkey import Pubkey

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


def _address_argument(name: str) -> Any:
    return typer.Argument(parser=address, metavar=name, help=f"The {name.lower()}'s address.")


RunAddress = Annotated[Pubkey, _address_argument("RUN")]
ModelAddress = Annotated[Pubkey, _address_argument("MODEL")]
KeyFile = Annotated[
    Path | None,
    typer.Option("--keypair", metavar="PATH", help="Your key file. Default: CRANKER_KEYPAIR."),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Spend without asking.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
