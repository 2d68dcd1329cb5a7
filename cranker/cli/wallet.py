"""`cranker wallet`: the wallets, their fuses, and taking money out."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.cli import options
from cranker.cli.exits import (
    BAD_SETTING,
    complain,
    fail,
    run_or_exit,
    settings_or_exit,
    wallets_or_exit,
)
from cranker.cli.pending import RESUME, locked_journal
from cranker.cli.printing import columns, sol

if TYPE_CHECKING:
    from cranker.settings import Settings
    from cranker.treasury.requests import Request
    from cranker.treasury.withdrawals import Quote, Slip

wallet = options.group(
    """Look after the wallets, and take money out.

    \b
    Examples:
      cranker wallet new wallet.json
      cranker wallet show
      cranker wallet withdraw ADDRESS "0.5 SOL"
      cranker wallet sweep
    """
)


@wallet.command()
def show(as_json: options.AsJson = False) -> None:
    """Show each wallet's address and balance, and what its fuses hold.

    \b
    Examples:
      cranker wallet show
      cranker wallet show --json | jq -r '.wallets[].address'
    """
    from cranker.treasury.balances import read_holdings

    settings = settings_or_exit()
    holdings = run_or_exit(read_holdings(settings, wallets_or_exit(settings)))
    if as_json:
        document = {
            "wallets": [each._asdict() for each in holdings],
            "payout": settings.payout,
            "working_balance_lamports": settings.working_balance,
        }
        typer.echo(json.dumps(document, indent=2, default=str))
        return
    rows = [("Wallet", "Balance SOL", "In fuses SOL", "Total SOL")]
    for address, balance, in_fuses in holdings:
        rows.append((str(address), sol(balance), sol(in_fuses), sol(balance + in_fuses)))
    typer.echo(columns(rows, "<>>>"))
    if settings.payout:
        kept = sol(settings.working_balance)
        typer.echo(f"\nThe daemon pays what a wallet holds above {kept} SOL to {settings.payout}.")


@wallet.command()
def new(
    path: Annotated[Path, typer.Argument(help="A new file, or a folder of keys to add one to.")],
) -> None:
    """Make a key, and print its address.

    Needs no settings, and never overwrites a file.

    \b
    Examples:
      cranker wallet new wallet.json
    """
    from cranker.chain.keys.wallets import WalletError, write_key

    key = Keypair()
    try:
        file = write_key(path, key)
    except WalletError as error:
        fail(str(error), BAD_SETTING)
    typer.echo(f"The key is in {file}, and nowhere else: back it up before you fund it.", err=True)
    typer.echo(key.pubkey())


@wallet.command()
def withdraw(
    payee: Annotated[
        Pubkey, typer.Argument(parser=options.address, metavar="ADDRESS", help="Where to send it.")
    ],
    lamports: Annotated[
        int | None,
        typer.Argument(parser=options.lamports, metavar="AMOUNT", help=options.AMOUNT_HELP),
    ] = None,
    spare: Annotated[
        bool, typer.Option("--all", help="All but the rent minimum and a sweep's fee.")
    ] = False,
    empty: Annotated[
        bool, typer.Option("--empty", help="Sweep, then leave nothing. Stop the daemon first.")
    ] = False,
    source: Annotated[
        Pubkey | None,
        typer.Option("--from", parser=options.address, metavar="WALLET", help="Only this wallet."),
    ] = None,
    yes: options.Yes = False,
) -> None:
    """Send money to another address, and book it as a withdrawal.

    Works beside a running daemon, and raises no alert.

    \b
    Examples:
      cranker wallet withdraw ADDRESS "0.5 SOL"
      cranker wallet withdraw ADDRESS --all
      cranker wallet withdraw ADDRESS --empty    # to stop for good
    """
    from cranker.cli.consent import confirmed
    from cranker.treasury import pending, requests

    if (lamports is not None) + spare + empty != 1 or lamports == 0:
        fail("give exactly one of an amount above zero, --all and --empty", BAD_SETTING)
    settings = settings_or_exit()
    keys = [key for key in wallets_or_exit(settings) if source in (None, key.pubkey())]
    if not keys:
        fail("--from is not a wallet of CRANKER_KEYPAIR; see cranker wallet show", BAD_SETTING)
    if lamports and len(keys) > 1:
        fail(f"there are {len(keys)} wallets; choose one with --from", BAD_SETTING)
    _refuse_dry_run(settings.dry_run, "a withdrawal")

    request = requests.Request(keys, payee, lamports, empty)
    with ExitStack() as files:
        paths = [pending.path_of(settings.state_dir, key.pubkey()) for key in keys]
        for path in paths:
            files.enter_context(locked_journal(path))
        resumed = [_finish_interrupted(settings, request, path) for path in paths]
        amounts = run_or_exit(requests.preview(settings, request))
        if not (empty or any(amount for _, amount in amounts)):
            if any(resumed):
                return
            fail(
                "no wallet holds more than its rent minimum and a sweep's fee; --empty takes those"
            )
        typer.echo(_proposal(payee, amounts, empty=empty), err=True)
        if not (yes or confirmed()):
            fail("nothing was sent; answer y, or give --yes")
        run_or_exit(requests.withdraw(settings, request, sent=_sent, waiting=_waiting), RESUME)


def _sent(slip: "Slip") -> None:
    typer.echo(f"Sent {sol(slip.lamports)} SOL from {slip.wallet}: {slip.signature}")


def _finish_interrupted(settings: "Settings", request: "Request", path: Path) -> bool:
    """Whether an earlier withdrawal paid. Only a request for all that is spare may then go on."""
    from cranker.treasury import pending

    if (earlier := pending.load(path)) is None:
        return False
    typer.echo("Finding out how an interrupted withdrawal ended.", err=True)
    slip = earlier.slip
    landed = run_or_exit(pending.finish(settings, request.wallets, earlier, path), RESUME)
    if landed and request.lamports:
        complain(str(pending.did_land(slip.lamports, slip.signature)))
    elif landed:
        _sent(slip)
    pending.save(path, None)  # only once it has been told
    if landed and request.lamports:
        raise typer.Exit(1)
    return landed


def _proposal(payee: Pubkey, amounts: Sequence[tuple["Quote", int]], *, empty: bool) -> str:
    rows = [("  From", "Sends SOL", "Fee SOL", "Keeps SOL")]
    for terms, lamports in amounts:
        fee = terms.fee_lamports if lamports else 0
        kept = terms.balance_lamports - lamports - fee
        rows.append((f"  {terms.wallet}", sol(lamports), sol(fee), sol(kept)))
    fuses = (
        "\nThe fuses are swept first. These amounts include what they hold, and that fee.\n" * empty
    )
    return f"Withdraw to {payee}\n\n{columns(rows, '<>>>')}\n{fuses}"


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
    from cranker.treasury import sweep as sweeping
    from cranker.treasury.offline import offline_session

    settings = settings_or_exit()
    wallets = wallets_or_exit(settings)
    _refuse_dry_run(settings.dry_run, "a sweep")

    async def in_session() -> list[sweeping.Swept]:
        async with offline_session(settings, wallets) as session:
            return await sweeping.sweep(session, _waiting)

    rows = [("Wallet", "Returned SOL", "Fees SOL", "Balance SOL")]
    stuck = []
    for each in run_or_exit(in_session()):
        stuck += [f"The fuse {fuse} {fault}, and was left." for fuse, fault in each.stuck.items()]
        amounts = (each.returned_lamports, each.fee_lamports, each.balance_lamports)
        rows.append((str(each.wallet), sol(amounts[0]), sol(amounts[1]), sol(amounts[2])))
    typer.echo("\n".join([columns(rows, "<>>>"), "", *(stuck or ["Every fuse is empty."])]))


def _refuse_dry_run(dry_run: bool, what: str) -> None:
    if dry_run:
        fail(f"{what} sends transactions, and CRANKER_DRY_RUN is set; unset it", BAD_SETTING)


def _waiting() -> None:
    typer.echo("Waiting about a minute for all that was signed earlier to expire.", err=True)
