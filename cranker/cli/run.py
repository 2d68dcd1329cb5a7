"""`cranker run`: the daemon."""

import asyncio
import gc
import os
import signal
from typing import Annotated

import typer

from cranker.cli.exits import BAD_SETTING, fail, settings_or_exit, wallets_or_exit

_OBJECTS_BETWEEN_SWEEPS = 5_000  # more than come and go with a slot's turns


def run(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Send nothing, and forecast the profit.")
    ] = False,
) -> None:
    """Turn runs until stopped.

    Needs CRANKER_RPC_URL, CRANKER_PROGRAM_ID and CRANKER_KEYPAIR, from the environment or .env.

    \b
    Examples:
      cranker run
      cranker run --dry-run
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is a daemon to reload

    import uvloop

    from cranker.cli.dry_run import serve_and_forecast, summary
    from cranker.ledger.errors import LedgerError, OthersLedger
    from cranker.service import serve
    from cranker.settings import SettingsError
    from cranker.telemetry.logs import flush_logs
    from cranker.telemetry.server import MetricsError

    if dry_run:
        os.environ["CRANKER_DRY_RUN"] = "on"  # where a reload by signal finds it too
    settings = settings_or_exit()
    wallets = wallets_or_exit(settings)

    async def until_signalled() -> None:
        stop, hangup = asyncio.Event(), asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        if settings.dry_run:
            outlook = await serve_and_forecast(settings, wallets, stop, hangup)
            flush_logs()
            typer.echo(summary(outlook))
        else:
            await serve(settings, wallets, stop, hangup=hangup)

    # A sweep for cycles holds up every send. Through all the imports, it would take 0.1 s.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_SWEEPS)
    try:
        uvloop.run(until_signalled())
    except (SettingsError, MetricsError, OthersLedger) as error:
        fail(str(error), BAD_SETTING)
    except LedgerError as error:
        fail(str(error))
