"""`cranker publisher`: commands that publish and list models, and manage royalties."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cranker.cli.exits import BAD_SETTING, fail
from cranker.cli.options import AMOUNT_HELP, AsJson, KeyFile, ModelName, group, lamports, paying

if TYPE_CHECKING:
    from cranker.cli.session import Work

publisher = group(
    """Publish a model, and claim its royalties.

    Whatever spends shows its cost and asks first. If it is interrupted, run it again: it never
    pays twice.

    \b
    Examples:
      cranker publisher publish stories260K/ --royalty 1000
      cranker publisher list --mine
      cranker publisher claim MODEL
    """
)


@publisher.command()
@paying
def publish(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="Ready sections, with their model.json.")
    ],
    royalty: Annotated[
        int | None,
        typer.Option(parser=lamports, metavar="AMOUNT", help="Lamports a token. Default: 0."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Default: the one in model.json.")
    ] = None,
    rehearse: Annotated[
        bool, typer.Option(help="Have the deployed program seal it here, before anything is paid.")
    ] = True,
) -> "Work":
    """Upload and seal a model, and print its address."""
    from cranker.cli.model_folder import read_model_folder

    try:
        model = read_model_folder(folder)
    except (ValueError, OSError) as error:
        fail(str(error), BAD_SETTING)
    model = model if name is None else replace(model, name=name)

    from cranker.cli.publisher import payments

    return partial(payments.publish, model, royalty or 0, rehearse)


@publisher.command("list")
def list_models(
    mine: Annotated[bool, typer.Option("--mine", help="Only those of your key.")] = False,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """List models. With --mine, also what each has to claim."""
    from cranker.cli.publisher.reading import print_models
    from cranker.cli.session import own_key, read

    owner = own_key(key_file)[1].pubkey() if mine or key_file else None
    read(partial(print_models, owner, as_json))


@publisher.command()
@paying
def set_royalty(
    model: ModelName,
    amount: Annotated[
        int, typer.Argument(parser=lamports, metavar="AMOUNT", help="Lamports a token.")
    ],
) -> "Work":
    """Set the royalty of runs that are opened from now on."""
    from cranker.cli.publisher import payments

    return partial(payments.set_royalty, model, amount)


@publisher.command()
@paying
def claim(
    model: ModelName,
    amount: Annotated[
        int | None,
        typer.Argument(parser=lamports, metavar="[AMOUNT]", help=f"{AMOUNT_HELP} Default: all."),
    ] = None,
) -> "Work":
    """Take the royalties of a model's settled runs."""
    from cranker.cli.publisher import payments

    return partial(payments.claim, model, amount)
