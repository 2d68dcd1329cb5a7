"""`cranker publisher list`."""

import typer
from solders.pubkey import Pubkey

from cranker.cli.printing import columns
from cranker.cli.session import print_json
from cranker.curta import Model
from cranker.curta.client import Client
from cranker.telemetry.text import inert


async def print_models(publisher: Pubkey | None, as_json: bool, client: Client) -> None:
    """What can be claimed takes a call for each model, so it is read for one publisher only."""
    found = await client.list_models(publisher=publisher)
    models = sorted(found.items(), key=lambda each: (-each[1].runs_opened, str(each[0])))
    unclaimed = {each: await client.get_royalties(each) for each in found} if publisher else {}
    if as_json:
        listed = [_fields(address, model, unclaimed.get(address)) for address, model in models]
        print_json({"models": listed})
        return
    if not models:
        typer.echo(f"{publisher or 'The program'} has no models.")
        return
    rows = [("Model", "State", "Runs", "Royalty", "To claim" if publisher else "", "Name")]
    rows += [
        (
            str(address),
            _state(model),
            f"{model.runs_opened:,}",
            f"{model.royalty:,}",
            f"{unclaimed[address]:,}" if publisher else "",
            inert(model.name),
        )
        for address, model in models
    ]
    typer.echo(f"{columns(rows, '<<>>><')}\n\nAmounts are lamports, and a royalty is for a token.")


def _state(model: Model) -> str:
    written = sum(section.written for section in model.sections)
    return "sealed" if model.sealed else f"{100 * written // model.weight_bytes}% written"


def _fields(address: Pubkey, model: Model, unclaimed: int | None) -> dict[str, object]:
    return {
        "model": address,
        "name": model.name,
        "publisher": model.publisher,
        "sealed": model.sealed,
        "weight_bytes": model.weight_bytes,
        "context_length": model.config.context_length,
        "runs": model.runs_opened,
        "royalty_lamports": model.royalty,
        "unclaimed_lamports": unclaimed,
    }
