"""How a command gives up: one line on standard error, and an exit code."""

from typing import TYPE_CHECKING, NoReturn

import typer

if TYPE_CHECKING:
    from solders.keypair import Keypair

    from cranker.settings import Settings

BAD_SETTING = 2


def fail(message: str, code: int = 1) -> NoReturn:
    complain(message)
    raise typer.Exit(code)


def complain(message: str) -> None:
    from cranker.chain.keys.secrets import scrub
    from cranker.telemetry.logs import flush_logs
    from cranker.telemetry.text import inert

    flush_logs()
    typer.echo(f"cranker: {inert(scrub(message))}", err=True)


def settings_or_exit() -> "Settings":
    """The settings, with logs configured by them. Exits if one is missing or bad."""
    from cranker.settings import SettingsError, review_environment
    from cranker.telemetry.logs import configure_logs

    review = review_environment()
    try:
        settings = review.settings_or_raise()
    except SettingsError as error:
        fail(str(error), BAD_SETTING)
    configure_logs(settings.log_level)
    review.log_warnings()
    return settings


def wallets_or_exit(settings: "Settings") -> "list[Keypair]":
    from cranker.settings import SettingsError

    try:
        return settings.wallets()
    except SettingsError as error:
        fail(str(error), BAD_SETTING)
