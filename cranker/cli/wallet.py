"""`cranker wallet`: the wallets and their fuses."""

import typer

from cranker.cli.exits import BAD_SETTING, fail, settings_or_exit, wallets_or_exit
from cranker.cli.printing import columns, sol

wallet = typer.Typer(rich_markup_mode=None)


@wallet.callback()
def _group() -> None:
    """Look after the wallets and their fuses.

    \b
    Examples:
      cranker wallet sweep
    """


@wallet.command()
def sweep() -> None:
    """Return all that the fuses hold to their wallets.

    Stop the daemon first. Takes about a minute, and needs the same settings as `cranker run`.
    Run it before you retire a key or go back to a release without fuses.

    \b
    Examples:
      cranker wallet sweep
      CRANKER_KEYPAIR=old.json cranker wallet sweep
    """
    import uvloop

    from cranker import sweep as sweeping
    from cranker.chain.errors import ChainError, WrongCluster
    from cranker.ledger.errors import LedgerError, OthersLedger

    settings = settings_or_exit()
    wallets = wallets_or_exit(settings)
    if settings.dry_run:
        fail("a sweep sends transactions, and CRANKER_DRY_RUN is set; unset it", BAD_SETTING)

    def waiting() -> None:
        typer.echo("Waiting about a minute for all that was signed earlier to expire.", err=True)

    try:
        swept = uvloop.run(sweeping.sweep(settings, wallets, waiting))
    except OthersLedger as error:
        fail(str(error), BAD_SETTING)
    except WrongCluster as error:
        fail(f"CRANKER_RPC_URL is not on the ledger's cluster ({error})", BAD_SETTING)
    except ChainError as error:
        fail(f"the sweep did not finish ({error}); nothing is lost, so sweep again")
    except (LedgerError, sweeping.SweepError) as error:
        fail(str(error))
    rows = [("Wallet", "Returned SOL", "Fees SOL", "Balance SOL")]
    for each in swept:
        amounts = (each.returned_lamports, each.fee_lamports, each.balance_lamports)
        rows.append((str(each.wallet), sol(amounts[0]), sol(amounts[1]), sol(amounts[2])))
    typer.echo(f"{columns(rows, '<>>>')}\n\nEvery fuse is empty.")
