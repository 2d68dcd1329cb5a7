"""`cranker demo`: the real daemon on a stand-in cluster."""

import os
from pathlib import Path
from typing import Annotated

import typer

from cranker.cli.exits import BAD_SETTING, fail


def demo(
    forever: Annotated[
        bool, typer.Option("--forever", help="Keep opening runs until Ctrl-C or SIGTERM.")
    ] = False,
    model: Annotated[
        Path | None,
        typer.Option(help="A llama2.c checkpoint to publish and run.", metavar="PATH"),
    ] = None,
    tokenizer: Annotated[
        Path | None,
        typer.Option(help="Default: tokN.bin or tokenizer.bin, beside it.", metavar="PATH"),
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(help='Default: "Once upon a time".', metavar="TEXT")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, help="Default: 200.", metavar="N")
    ] = None,
    temperature: Annotated[
        float | None, typer.Option(help="Default: 0, the likeliest token.", metavar="T")
    ] = None,
) -> None:
    """Watch the daemon earn on a stand-in cluster.

    Needs no settings and no network, and spends nothing real. It ends with our books beside the
    chain's, and fails if they differ. Of the settings it reads only CRANKER_METRICS_ADDR.

    With --model it publishes a real language model, and the daemon turns it until it has told a
    story. Without, it races a rival on runs that make up their text.

    \b
    Examples:
      cranker demo
      cranker demo --model stories260K.bin --prompt "Once upon a time"
      CRANKER_METRICS_ADDR=127.0.0.1:9464 cranker demo --forever
    """
    from cranker.cli.demo.story import prepare_story

    options = (tokenizer, prompt, max_tokens, temperature)
    if model is None and any(option is not None for option in options):
        fail("--tokenizer, --prompt, --max-tokens and --temperature need --model", BAD_SETTING)
    try:
        story = prepare_story(model, *options) if model else None
    except (ValueError, OSError) as error:
        fail(str(error), BAD_SETTING)

    import uvloop

    from cranker.cli.demo.show import perform
    from cranker.cli.demo.view import closing_words, open_view
    from cranker.curta.client import ClientError
    from cranker.ledger.errors import LedgerError
    from cranker.localnet.handle import LocalnetError
    from cranker.settings import SettingsError
    from cranker.telemetry.logs import configure_logs
    from cranker.telemetry.server import MetricsError

    configure_logs("error")
    metrics_addr = os.environ.get("CRANKER_METRICS_ADDR", "").strip() or "127.0.0.1:0"
    try:
        with open_view() as view:
            books = uvloop.run(perform(view, metrics_addr, story, forever=forever))
    except (SettingsError, MetricsError) as error:
        fail(str(error), BAD_SETTING)
    except (ClientError, LedgerError, LocalnetError) as error:
        fail(str(error))
    if books is None:
        fail("stopped before the model was published")
    typer.echo(closing_words(books, real_model=story is not None))
    if not books.agree:
        fail("our books differ from the chain's")
