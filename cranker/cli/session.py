"""Sets up the Curta client for a command, and turns its errors into one line."""

import asyncio
import hashlib
import json
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import typer
from solana.rpc.async_api import AsyncClient
from solders.keypair import Keypair

from cranker.cli.consent import Consent
from cranker.cli.exits import BAD_SETTING, fail, settings_or_exit, wallets_or_exit
from cranker.cli.pending import RESUME, held
from cranker.curta.client import Client, ClientError, RpcError
from cranker.settings import Settings

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Payment:
    """The client, key, confirmation prompt and journal of a command that spends."""

    client: Client
    key: Keypair
    consent: Consent
    # Commands that give it the same identity, with one key, share a file until one has reported.
    journal: Callable[..., Path]


@dataclass(frozen=True, slots=True)
class Result:
    """A command's output, as text and as JSON fields."""

    words: str
    fields: Mapping[str, Any]
    then: Callable[[bool], None] | None = None  # is told whether output is JSON


Work = Callable[[Payment], Awaitable[Result]]


def print_json(fields: Mapping[str, Any]) -> None:
    # JSON leaves this one control character as it is.
    typer.echo(json.dumps(fields, default=str).replace("\x7f", "\\u007f"))


def read(work: Callable[[Client], Awaitable[T]]) -> T:
    """Needs no key."""
    return _call(_settings(Path(os.devnull)), work, None)


def own_key(key_file: Path | None) -> tuple[Settings, Keypair]:
    settings = _settings(key_file)
    key, *others = wallets_or_exit(settings)
    if others:
        fail(f"there are {1 + len(others)} keys; name one key file with --keypair", BAD_SETTING)
    return settings, key


def spend(work: Work, key_file: Path | None, *, yes: bool, as_json: bool) -> None:
    settings, key = own_key(key_file)
    consent = Consent(yes=yes, dry_run=settings.dry_run)
    interrupted: dict[Path, bool] = {}

    def journal(*identity: object) -> Path:
        name = json.dumps([settings.program_id, key.pubkey(), *identity], default=str)
        digest = hashlib.sha256(name.encode()).hexdigest()[:32]
        path = settings.state_dir / "pending" / f"{digest}.log"
        files.enter_context(held(path))
        interrupted[path] = path.stat().st_size > 0
        if interrupted[path] and settings.dry_run:
            fail("this command was interrupted, and finishing it may send; unset CRANKER_DRY_RUN")
        return path

    with ExitStack() as files:
        result = _call(
            settings, lambda client: work(Payment(client, key, consent, journal)), consent
        )
        resumed = any(interrupted.values()) and consent.cost is None
        if as_json:
            cost = consent.cost and asdict(consent.cost)
            print_json({**result.fields, "cost": cost, "resumed": resumed})
        else:
            if resumed:
                typer.echo("This finished an interrupted command, and paid nothing more.", err=True)
            typer.echo(result.words)
        for path in interrupted:
            os.truncate(path, 0)
    if result.then:
        result.then(as_json)


def _settings(key_file: Path | None) -> Settings:
    if key_file:
        os.environ["CRANKER_KEYPAIR"] = str(key_file)
    return settings_or_exit()


def _connection(settings: Settings) -> AsyncClient:
    """The settings choose the proxy. Left alone, the library would choose one by other rules."""
    first, environment = settings.rpc_access[0], dict(os.environ)
    os.environ["no_proxy"] = "*"
    try:
        return AsyncClient(first.url, extra_headers=dict(first.headers), proxy=first.proxy)
    finally:
        del os.environ["no_proxy"]
        os.environ.update(environment)


def _call(settings: Settings, work: Callable[[Client], Awaitable[T]], consent: Consent | None) -> T:
    async def connected() -> T:
        async with _connection(settings) as rpc:
            return await work(Client(rpc, settings.program_id, approve=consent))

    try:
        return asyncio.run(connected())
    except ValueError as error:
        fail(str(error), BAD_SETTING)
    except RpcError as error:
        cure = RESUME if consent and consent.cost else "`cranker check` tests the endpoint"
        fail(f"{error}; {cure}")
    except ClientError as error:
        fail(str(error))
    except KeyboardInterrupt:
        if consent is None:
            raise
        fail(f"interrupted; {RESUME}")
