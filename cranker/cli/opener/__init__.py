"""`cranker opener`: commands that open, watch, fund, cancel and close runs."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from cranker.cli.exits import BAD_SETTING, fail
from cranker.cli.options import (
    AMOUNT_HELP,
    Amount,
    AsJson,
    KeyFile,
    ModelName,
    RunName,
    group,
    lamports,
    paying,
)

if TYPE_CHECKING:
    from cranker.cli.session import Work

Prompt = Annotated[str, typer.Option(metavar="TEXT", help="At most 1,024 bytes.")]
MaxTokens = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Default: 100, or the model's context if less."),
]
Temperature = Annotated[float, typer.Option(metavar="T", help="0 takes the likeliest token.")]
Seed = Annotated[
    int | None,
    typer.Option(min=0, max=2**64 - 1, metavar="N", help="For sampling. Default: a random one."),
]

opener = group(
    """Open a run with a prompt, watch it, and close it.

    Whatever spends shows its cost and asks first. If it is interrupted, run it again: it never
    pays twice.

    \b
    Examples:
      cranker opener open MODEL --prompt "Once upon a time" --watch
      cranker opener close RUN
    """
)


@opener.command()
def quote(
    model: ModelName,
    prompt: Prompt,
    max_tokens: MaxTokens = None,
    temperature: Temperature = 0,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Play a run on this machine, and show what it would cost. Needs no key."""
    from cranker.cli.opener.orders import Order, print_quote
    from cranker.cli.session import read

    read(partial(print_quote, Order(model, prompt, max_tokens, temperature, seed), as_json))


@opener.command("open")
@paying
def open_run(
    model: ModelName,
    prompt: Prompt,
    max_tokens: MaxTokens = None,
    budget: Annotated[
        int | None,
        typer.Option(
            parser=lamports,
            metavar="AMOUNT",
            help=f"{AMOUNT_HELP} Default: what the run takes when it is played on this machine.",
        ),
    ] = None,
    temperature: Temperature = 0,
    seed: Seed = None,
    follow: Annotated[bool, typer.Option("--watch", help="Then print its text.")] = False,
) -> "Work":
    """Open a run on a model, and print its address."""
    from cranker.cli.opener import payments
    from cranker.cli.opener.orders import Order
    from cranker.curta.client.quotes import prompt_length

    try:
        prompt_length(prompt)
    except ValueError as error:
        fail(str(error), BAD_SETTING)
    order = Order(model, prompt, max_tokens, temperature, seed)
    return partial(payments.open_run, order, budget, watch if follow else None)


@opener.command()
def watch(
    run: RunName,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a line of JSON for each new token or state.")
    ] = False,
) -> None:
    """Print a run's text as it grows. Needs no key."""
    from cranker.cli.opener.reading import follow
    from cranker.cli.session import read

    with suppress(KeyboardInterrupt):
        read(partial(follow, run, as_json))


@opener.command("list")
def list_runs(key_file: KeyFile = None, as_json: AsJson = False) -> None:
    """List your runs that are not closed yet."""
    from cranker.cli.opener.reading import print_runs
    from cranker.cli.session import own_key, read

    _, key = own_key(key_file)
    read(partial(print_runs, key.pubkey(), as_json))


@opener.command()
@paying
def fund(run: RunName, amount: Amount) -> "Work":
    """Add to a run's budget."""
    from cranker.cli.opener import payments

    return partial(payments.fund, run, amount)


@opener.command()
@paying
def cancel(run: RunName) -> "Work":
    """Stop a run for good, so that it can be closed."""
    from cranker.cli.opener import payments

    return partial(payments.cancel, run)


@opener.command()
@paying
def close(run: RunName) -> "Work":
    """Settle an ended run, and take back its rent and budget."""
    from cranker.cli.opener import payments

    return partial(payments.close, run)
