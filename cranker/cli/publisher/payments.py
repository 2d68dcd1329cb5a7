"""The publisher's commands that spend."""

import typer

from cranker.cli.model_folder import ReadyModel
from cranker.cli.names import model_named
from cranker.cli.publisher.progress import upload_progress
from cranker.cli.session import Payment, Result
from cranker.telemetry.text import inert


async def publish(model: ReadyModel, royalty: int, rehearse: bool, payment: Payment) -> Result:
    journal = payment.journal("publish", model.name, model.weights_hash.hex())
    payment.consent.rent_note = "never comes back: a model cannot be closed"
    payment.consent.purpose = (
        f"Publish {inert(model.name)}: {sum(map(len, model.sections)):,} bytes in "
        f"{len(model.sections)} sections, at {royalty:,} lamports a token.\n"
        "The cost is for what the chain does not hold yet, and the fees are an estimate."
    )
    with upload_progress() as progress:
        address = await payment.client.publish_model(
            payment.key,
            name=model.name,
            config=model.config,
            sections=model.sections,
            weights_hash=model.weights_hash,
            royalty=royalty,
            rehearse=rehearse,
            progress=progress,
            journal=journal,
        )
    royalty = (await payment.client.get_model(address)).royalty
    if payment.consent.cost is None:
        typer.echo(f"It is published already, at {royalty:,} lamports a token.", err=True)
    return Result(str(address), {"model": address, "royalty_lamports": royalty})


async def set_royalty(name: str, royalty: int, payment: Payment) -> Result:
    model = await model_named(payment.client, name, payment.key.pubkey())
    journal = payment.journal("set-royalty", model, royalty)
    payment.consent.purpose = f"Set the royalty of {model} to {royalty:,} lamports a token."
    signature = await payment.client.set_royalty(payment.key, model, royalty, journal=journal)
    fields = {"model": model, "royalty_lamports": royalty, "signature": signature}
    return Result(f"New runs pay {royalty:,} lamports a token.", fields)


async def claim(name: str, lamports: int | None, payment: Payment) -> Result:
    model = await model_named(payment.client, name, payment.key.pubkey())
    journal = payment.journal("claim", model, lamports)
    payment.consent.purpose = f"Claim the royalties of {model}."
    signature = await payment.client.claim_royalties(payment.key, model, lamports, journal=journal)
    nothing = "There is nothing to claim. A run's royalties arrive when it is settled."
    words = "The royalties are in your wallet." if signature else nothing
    return Result(words, {"model": model, "signature": signature})
