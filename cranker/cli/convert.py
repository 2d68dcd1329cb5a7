"""`cranker localnet convert`: a llama2.c checkpoint as sections for the stand-in program."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from cranker.cli.exits import BAD_SETTING, fail


def convert(
    checkpoint: Annotated[Path, typer.Argument(metavar="CHECKPOINT", help="In llama2.c's format.")],
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty one.")],
    tokenizer: Annotated[
        Path | None,
        typer.Option(help="Default: tokN.bin or tokenizer.bin, beside it.", metavar="PATH"),
    ] = None,
) -> None:
    """Turn a checkpoint into sections to publish.

    They are in the stand-in program's format, which the real program does not share.
    """
    from cranker.cli.model_folder import ReadyModel, write_model_folder
    from cranker.localnet.standin.llama.checkpoint import model_name, read_checkpoint
    from cranker.localnet.standin.llama.packing import pack
    from cranker.telemetry.text import inert

    try:
        if folder.exists() and any(folder.iterdir()):
            raise ValueError(f"{folder} is not empty; name a new folder")
        weights = pack(read_checkpoint(checkpoint, tokenizer))
        name = model_name(checkpoint)
        write_model_folder(
            folder, ReadyModel(name, weights.config, weights.sections, weights.weights_hash)
        )
    except (ValueError, OSError) as error:
        fail(str(error), BAD_SETTING)
    typer.echo(
        f"Wrote {len(weights.sections)} sections. To put them on a localnet:\n"
        f"  cranker publisher publish {inert(shlex.quote(str(folder)))}"
    )
