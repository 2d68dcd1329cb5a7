"""`cranker localnet`: the stand-in cluster alone."""

import asyncio
import shlex
import signal
import tempfile
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cranker.cli.convert import convert
from cranker.cli.exits import BAD_SETTING, fail
from cranker.model.constants import LAMPORTS_PER_SOL

if TYPE_CHECKING:
    from solders.keypair import Keypair

    from cranker.localnet.handle import Localnet

_WALLET_LAMPORTS = 10 * LAMPORTS_PER_SOL
_AUTHOR_LAMPORTS = 1_000 * LAMPORTS_PER_SOL  # the rent of the largest model that converts
_RIVAL_PRICE = 1_000


localnet = typer.Typer(rich_markup_mode=None, subcommand_metavar="[convert ...]")
localnet.command()(convert)


@localnet.callback(invoke_without_command=True)
def serve_cluster(
    context: typer.Context,
    profile: Annotated[
        str,
        typer.Option(help="classic, today, fast, public, mainnet, or a variation of those two."),
    ] = "classic",
    port: Annotated[
        int,
        typer.Option(min=0, max=65_534, help="For RPC; the websocket takes the next. 0: any free."),
    ] = 0,
    runs: Annotated[int, typer.Option(min=0, max=1_000, help="Runs to open.")] = 3,
    model: Annotated[
        list[str] | None,
        typer.Option(help="A stand-in model for the runs; repeat to mix them.", metavar="NAME"),
    ] = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="Tokens that each run generates.")] = 8,
    rival: Annotated[
        list[str] | None,
        typer.Option(
            help="eager, pipelining, streaming, escalating or front-runner, with a price in "
            "micro-lamports; repeat for more.",
            metavar="KIND[:PRICE]",
        ),
    ] = None,
    forever: Annotated[
        bool, typer.Option("--forever", help="Open another run whenever one ends.")
    ] = False,
    keypair: Annotated[
        Path | None,
        typer.Option(help="Key file to fund, written if missing. Default: a temporary one."),
    ] = None,
    author: Annotated[
        Path | None,
        typer.Option(help="A second key file, funded for publishing models and opening runs."),
    ] = None,
) -> None:
    """Run a stand-in cluster alone.

    Prints the settings that point a cranker at it.

    \b
    Examples:
      cranker localnet > localnet.env
      cranker localnet --runs 4 --rival eager:2000 --forever
      cranker localnet convert stories260K.bin stories260K/
    """
    if context.invoked_subcommand:
        return
    from cranker.localnet.handle import Localnet, LocalnetError, RunOrder

    names = model or ["stories15M", "stories260K", "sections40"]
    orders = [RunOrder(name, max_tokens=max_tokens) for name in names]

    async def populate(net: Localnet, wallets: "list[Keypair]") -> None:
        for kind, price in rivals:
            await net.add_rival(kind, price)
        openings: list[Awaitable[object]]
        if forever:
            openings = [net.keep_runs_open(runs, orders)]
        else:
            openings = [
                net.open_run(names[n % len(names)], max_tokens=max_tokens, seed=n)
                for n in range(runs)
            ]
        await asyncio.gather(*openings, *(net.fund(each, _WALLET_LAMPORTS) for each in wallets))

    async def serve(scratch: Path) -> None:
        key_path = (keypair or scratch / "key.json").expanduser().absolute()
        async with Localnet(profile, port=port) as net:
            await populate(net, _wallets_at(key_path, "--keypair"))
            for each in _wallets_at(author.expanduser(), "--author") if author else []:
                await net.fund(each, _AUTHOR_LAMPORTS)
            _announce(net, key_path, scratch / "state")
            await net.ended()
        raise LocalnetError("the cluster's process died")

    try:
        rivals = [_rival(each) for each in rival or []]
        with tempfile.TemporaryDirectory(prefix="cranker-localnet-") as scratch:
            asyncio.run(_until_signalled(serve(Path(scratch))))
    except ValueError as error:
        fail(str(error), BAD_SETTING)
    except (LocalnetError, OSError) as error:
        fail(str(error))


async def _until_signalled(work: Awaitable[None]) -> None:
    task = asyncio.ensure_future(work)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task


def _rival(text: str) -> tuple[str, int]:
    kind, _, price = text.partition(":")
    if price and not price.isdecimal():
        raise ValueError(f"--rival {text}: the price is a whole number of micro-lamports")
    return kind, int(price or _RIVAL_PRICE)


def _wallets_at(path: Path, flag: str) -> "list[Keypair]":
    """An existing key is funded, never replaced."""
    from solders.keypair import Keypair

    from cranker.chain.keys.wallets import WalletError, load_wallets, write_key

    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_key(path, Keypair())
        return load_wallets(path)
    except WalletError as error:
        raise ValueError(f"{flag}: {error}") from None


def _announce(net: "Localnet", key_path: Path, state_dir: Path) -> None:
    """Only settings go to standard output, so that it can be saved as it is."""
    typer.echo(
        "This chain is a stand-in: a modelled cluster, and a program written from Curta's "
        "specification.\nPaste these lines into a shell or .env. Ctrl-C stops the cluster.\n",
        err=True,
    )
    settings = {
        "CRANKER_RPC_URL": net.rpc_url,
        "CRANKER_PROGRAM_ID": net.program_id,
        "CRANKER_KEYPAIR": key_path,
        "CRANKER_STATE_DIR": state_dir,  # keeps play money out of the real books
    }
    lines = [f"export {name}={shlex.quote(str(value))}" for name, value in settings.items()]
    typer.echo("\n".join(lines))
    typer.echo(f"\nFor bundles, also set CRANKER_BUNDLE_URL to {net.bundle_url}", err=True)
