"""`cranker rebuild`: book a wallet's past from the chain."""

import asyncio
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from math import ceil
from types import NoneType
from typing import Annotated

import typer
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.keys.fuses import fuse_keys
from cranker.chain.rpc.node import Node
from cranker.cli.book_options import iso, period_or_exit
from cranker.cli.consent import confirmed
from cranker.cli.exits import fail, run_or_exit, settings_or_exit, wallets_or_exit
from cranker.cli.printing import sol
from cranker.clock import unix_time
from cranker.control.client import ask
from cranker.control.protocol import ControlError, NoDaemon
from cranker.ledger.errors import explain
from cranker.ledger.history import past
from cranker.ledger.history.catchup import calls_a_second
from cranker.ledger.storage import database
from cranker.settings import Settings
from cranker.treasury.offline import offline_session

_PROGRESS_S = 5.0


def rebuild(
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="A date, an ISO time, or an age like 24h or 7d.")
    ],
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Make the calls without asking.")
    ] = False,
) -> None:
    """Book what the wallets did before these books began, from the chain's history.

    Shows what the calls will cost, and asks. Sends no transaction. A running daemon does the
    work in the background; with none, this command does. Either goes on where it was stopped.

    \b
    Examples:
      cranker rebuild --since 2026-12-01
      cranker rebuild --since 7d --yes
    """
    start, settings = period_or_exit(since, None).since or 0.0, settings_or_exit()
    wallets = wallets_or_exit(settings)
    count, rate = run_or_exit(_survey(settings, wallets, start))
    if count.transactions:
        calls = count.transactions + count.calls
        about = "about " * count.estimated
        typer.echo(
            f"The books lack {about}{count.transactions:,} transactions since {iso(start)}. "
            f"Fetching them takes about {calls:,} calls, which cost "
            f"{sol(calls * settings.call_cost)} SOL at CRANKER_CALL_COST, and lasts "
            f"{timedelta(seconds=ceil(calls / rate))} at {rate:g} calls a second.",
            err=True,
        )
        if not (yes or confirmed()):
            fail("nothing was fetched; answer y, or give --yes")
    else:
        typer.echo(f"The node shows nothing since {iso(start)} from before the books.", err=True)
    try:
        ask(settings.state_dir, "rebuild", NoneType, start)
        typer.echo("The daemon does the rest in the background; `cranker status` shows how far.")
    except NoDaemon:
        run_or_exit(_rebuild_here(settings, wallets, start))
        typer.echo("The books have caught up; see `cranker report`.")
    except ControlError as error:
        fail(str(error))


def _accounts(wallets: Sequence[Keypair]) -> dict[Pubkey, list[Pubkey]]:
    return {key.pubkey(): [fuse.pubkey() for fuse in fuse_keys(key)] for key in wallets}


async def _survey(
    settings: Settings, wallets: Sequence[Keypair], since: float
) -> tuple[past.Count, float]:
    path, accounts, count = (
        database.ledger_path(settings.state_dir),
        _accounts(wallets),
        past.Count(),
    )
    edges = {}
    try:
        with suppress(FileNotFoundError):
            edges = database.read(path, lambda db: {w: past.unbooked(db, w) for w in accounts})
    except (OSError, sqlite3.Error) as error:
        raise explain(error, path) from None
    async with Node(settings.rpc_access, request_rate=settings.rpc_rate) as node:
        for wallet, fuses in accounts.items():
            await count.add(node, [wallet, *fuses], since, edges.get(wallet), unix_time())
        return count, calls_a_second(node)


async def _rebuild_here(settings: Settings, wallets: Sequence[Keypair], since: float) -> None:
    async with offline_session(settings, wallets) as session, asyncio.TaskGroup() as group:
        catch_up, accounts = session.auditor.catch_up, _accounts(wallets)
        await catch_up.fetch_past(accounts, since)
        fetching = group.create_task(catch_up.run(accounts, lambda: None))
        while not await catch_up.done(_PROGRESS_S):
            status = catch_up.status
            done, left = status.fetched_transactions, status.waiting_transactions
            typer.echo(f"{done:,} transactions read, {left:,} to go.", err=True)
            for wallet in accounts:
                catch_up.take_findings(wallet)
        fetching.cancel()
