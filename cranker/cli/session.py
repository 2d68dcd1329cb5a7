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

import httpx2
import typer
from solana.exceptions import SolanaRpcException, handle_async_exceptions
from solana.rpc.jsonrpc import JsonRpcErrorObject, JsonRpcRequest, SolanaJsonRpcError
from solders.keypair import Keypair

from cranker.chain.access import Access
from cranker.chain.rpc.refusals import rpc_error
from cranker.cli.consent import Consent
from cranker.cli.exits import BAD_SETTING, fail, settings_or_exit, wallets_or_exit
from cranker.cli.pending import RESUME, locked_journal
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
        files.enter_context(locked_journal(path))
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


class _Connection(httpx2.AsyncClient):
    """In place of solana's AsyncClient, which chooses a proxy by rules of its own, and loses a
    refusal whose `id` is null, as a gateway's often is."""

    def __init__(self, access: Access) -> None:
        super().__init__(
            headers={"Content-Type": "application/json", **access.headers},
            transport=httpx2.AsyncHTTPTransport(proxy=access.proxy, http2=True),
        )
        self._url = access.url

    @handle_async_exceptions(SolanaRpcException, httpx2.HTTPError)
    async def send_rpc_request(self, request: JsonRpcRequest, result_type: Any) -> Any:
        response = (await self.post(self._url, content=request.to_json())).raise_for_status()
        if (reply := response.json()).get("error") is None:
            return reply["result"]
        error = rpc_error(reply["error"])
        refusal = JsonRpcErrorObject(code=error.code, message=str(error))
        raise SolanaJsonRpcError.from_error_object(refusal, request_id=request.id)


def _call(settings: Settings, work: Callable[[Client], Awaitable[T]], consent: Consent | None) -> T:
    async def connected() -> T:
        async with _Connection(settings.rpc_access[0]) as rpc:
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
