"""`cranker runs`: every run, what it would earn, and why it is or is not turned."""

import re
from typing import Annotated

import typer
from solders.pubkey import Pubkey

from cranker.cli.exits import BAD_SETTING, fail, settings_or_exit

_ROWS = 20


def runs(
    address: Annotated[
        str | None,
        typer.Argument(
            metavar="ADDRESS",
            help="One run to show in detail, with its text. The start of its address will do.",
            show_default=False,
        ),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help=f"List every run, not only the best {_ROWS}.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object, with every run.")
    ] = False,
) -> None:
    """List runs, what each would earn, and why any is skipped.

    Reads the chain once with the daemon's settings. It opens no key and spends nothing.

    \b
    Examples:
      cranker runs
      cranker runs 7Xq3vBn8
      cranker runs --json | jq '.runs[] | select(.reason == "underfunded")'
    """
    import uvloop

    from cranker.chain.errors import ChainError
    from cranker.cli import runs_output as output
    from cranker.inspection.appraisal import NoSuchRun, describe_run, list_runs
    from cranker.settings import SettingsError
    from cranker.telemetry.logs import configure_logs

    name = None if address is None else _parse_name(address.strip())
    settings = settings_or_exit()
    configure_logs("critical")  # a failure ends in one line of our own
    try:
        if name is not None:
            detail = uvloop.run(describe_run(settings, name))
            typer.echo(output.detail_json(detail) if as_json else output.detail_text(detail))
        elif as_json:
            typer.echo(output.listing_json(uvloop.run(list_runs(settings))))
        else:
            listing = uvloop.run(list_runs(settings))
            typer.echo(output.listing_text(listing, None if every else _ROWS))
    except SettingsError as error:
        fail(str(error), BAD_SETTING)
    except NoSuchRun as error:
        fail(str(error))
    except ChainError as error:
        fail(f"cannot read the runs: {error}; `cranker check` tests each endpoint")


def _parse_name(text: str) -> Pubkey | str:
    # Never quoted back, since it may be a key pasted by mistake.
    if not re.fullmatch(r"[1-9A-HJ-NP-Za-km-z]{1,44}", text):
        fail("ADDRESS is not a run's address in base58, or the start of one", BAD_SETTING)
    try:
        return Pubkey.from_string(text)
    except ValueError:
        return text
