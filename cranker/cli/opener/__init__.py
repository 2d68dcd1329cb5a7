"""`cranker opener`: commands that open, watch, fund, cancel and close runs."""

from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from cranker.cli.exits import BAD_SETTING, fail
from cranker.cli.options import (
    AMOUNT_HELP,
    AsJson,
    KeyFile,
    ModelAddress,
    RunAddress,
    Yes,
    group,
    lamports,
)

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


@opener.command("open")
def open_run(
    model: ModelAddress,
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="At most 1,024 bytes.")],
    max_tokens: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Default: 100, or the model's context if less."),
    ] = None,
    budget: Annotated[
        int | None,
        typer.Option(
            parser=lamports,
            metavar="AMOUNT",
            help=f"{AMOUNT_HELP} Default: estimated from the model's complete runs, if it has any.",
        ),
    ] = None,
    temperature: Annotated[
        float, typer.Option(metavar="T", help="0 takes the likeliest token.")
    ] = 0,
    seed: Annotated[
        int | None,
        typer.Option(
            min=0, max=2**64 - 1, metavar="N", help="For sampling. Default: a random one."
        ),
    ] = None,
    follow: Annotated[bool, typer.Option("--watch", help="Then print its text.")] = False,
    key_file: KeyFile = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Open a run on a model, and print its address."""
    from cranker.cli.opener import payments
    from cranker.cli.session import spend
    from cranker.curta.client.quotes import prompt_length

    try:
        prompt_length(prompt)
    except ValueError as error:
        fail(str(error), BAD_SETTING)
    order = payments.Order(model, prompt, max_tokens, temperature, seed)
    # Not the budget: a second try may have to name one, where the first had an estimate.
    identity = ("open", model, prompt, max_tokens, temperature, seed)
    work = partial(payments.open_run, order, budget)
    opened = spend(work, identity, key_file, yes=yes, as_json=as_json)
    if follow:
        watch(opened.fields["run"], as_json)


@opener.command()
def watch(
    run: RunAddress,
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
def fund(
    run: RunAddress,
    amount: Annotated[int, typer.Argument(parser=lamports, metavar="AMOUNT", help=AMOUNT_HELP)],
    key_file: KeyFile = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Add to a run's budget."""
    from cranker.cli.opener import payments
    from cranker.cli.session import spend

    work = partial(payments.fund, run, amount)
    spend(work, ("fund", run, amount), key_file, yes=yes, as_json=as_json)


@opener.command()
def cancel(
    run: RunAddress, key_file: KeyFile = None, yes: Yes = False, as_json: AsJson = False
) -> None:
    """Stop a run for good, so that it can be closed."""
    from cranker.cli.opener import payments
    from cranker.cli.session import spend

    spend(partial(payments.cancel, run), ("cancel", run), key_file, yes=yes, as_json=as_json)


@opener.command()
def close(
    run: RunAddress, key_file: KeyFile = None, yes: Yes = False, as_json: AsJson = False
) -> None:
    """Settle an ended run, and take back its rent and budget."""
    from cranker.cli.opener import payments
    from cranker.cli.session import spend

    spend(partial(payments.close, run), ("close", run), key_file, yes=yes, as_json=as_json)
