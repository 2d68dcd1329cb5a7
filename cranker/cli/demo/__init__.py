"""`cranker demo`: the real daemon on a stand-in cluster."""

import os
from typing import Annotated

import typer

from cranker.cli.exits import BAD_SETTING, fail


def demo(
    forever: Annotated[
        bool, typer.Option("--forever", help="Keep opening runs until Ctrl-C or SIGTERM.")
    ] = False,
) -> None:
    """Watch the daemon race a rival on a stand-in cluster.

    Needs no settings and no network, and spends nothing real. It ends with our books beside the
    chain's, and fails if they differ. Of the settings it reads only CRANKER_METRICS_ADDR.

    \b
    Examples:
      cranker demo
      CRANKER_METRICS_ADDR=127.0.0.1:9464 cranker demo --forever
    """
    import uvloop

    from cranker.cli.demo.show import perform
    from cranker.cli.demo.view import closing_words, open_view
    from cranker.ledger.errors import LedgerError
    from cranker.localnet.handle import LocalnetError
    from cranker.settings import SettingsError
    from cranker.telemetry.logs import configure_logs
    from cranker.telemetry.server import MetricsError

    configure_logs("error")
    metrics_addr = os.environ.get("CRANKER_METRICS_ADDR", "").strip() or "127.0.0.1:0"
    try:
        with open_view() as view:
            books = uvloop.run(perform(view, metrics_addr, forever=forever))
    except (SettingsError, MetricsError) as error:
        fail(str(error), BAD_SETTING)
    except (LedgerError, LocalnetError) as error:
        fail(str(error))
    typer.echo(closing_words(books))
    if not books.agree:
        fail("our books differ from the chain's")
