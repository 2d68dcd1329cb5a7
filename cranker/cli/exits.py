"""How a command gives up: one line on standard error, and an exit code."""

from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import typer

if TYPE_CHECKING:
    from solders.keypair import Keypair

    from cranker.settings import Settings

T = TypeVar("T")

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


def folder_or_exit(given: Path | None = None) -> Path:
    """The state folder, for commands that need no other setting."""
    from cranker.settings import SettingsError, load_state_dir

    try:
        return given.expanduser() if given else load_state_dir()
    except (SettingsError, RuntimeError) as error:  # the second is an unknown ~user
        fail(str(error), BAD_SETTING)


def wallets_or_exit(settings: "Settings") -> "list[Keypair]":
    from cranker.settings import SettingsError

    try:
        return settings.wallets()
    except SettingsError as error:
        fail(str(error), BAD_SETTING)


def run_or_exit(work: Coroutine[Any, Any, T], cure: str = "nothing is lost, so try again") -> T:
    import uvloop

    from cranker.chain.errors import ChainError, WrongCluster
    from cranker.control.protocol import ControlError
    from cranker.ledger.errors import FolderInUse, LedgerError, OthersLedger
    from cranker.telemetry.logs import configure_logs
    from cranker.treasury.transfers import TreasuryError

    configure_logs("critical")  # a failure ends in one line of our own
    try:
        return uvloop.run(work)
    except FolderInUse as error:
        fail(f"{error.fact}; stop the daemon, then run this again")
    except OthersLedger as error:
        fail(str(error), BAD_SETTING)
    except WrongCluster as error:
        fail(f"CRANKER_RPC_URL is not on the ledger's cluster ({error})", BAD_SETTING)
    except ChainError as error:
        fail(f"the node did not answer ({error}); {cure}")
    except KeyboardInterrupt:
        fail(f"interrupted; {cure}")
    except (LedgerError, TreasuryError, ControlError) as error:
        fail(str(error))
