"""Calls through `solana`'s AsyncClient, with deadlines, retries and no secret in an error.

Every call is raw: the typed ones panic on some error replies, return an int for others, and cannot
ask for `minContextSlot`.
"""

import asyncio
import logging
import time
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from solana.exceptions import SolanaRpcException
from solana.rpc.async_api import AsyncClient
from solana.rpc.jsonrpc import JsonRpcRequest, SolanaJsonRpcError
from solders.account import Account
from solders.pubkey import Pubkey

from cranker.curta.client.errors import RpcError

T = TypeVar("T")
Json = dict[str, Any]

INVALID_PARAMS = -32602

_CALL_DEADLINE_S = 30.0
_PATIENCE_S = 60.0
_FIRST_PATIENCE_S = 3.0  # an endpoint that has never answered is more likely mistyped than busy
_THROTTLE_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 2.0
_LASTING_STATUSES = (401, 402, 403, 404, 405, 410)
_LASTING_CODES = (-32600, -32601, INVALID_PARAMS, -32010)
_THROTTLING_CODES = (429, -32429)

# The HTTP library logs each request's whole URL, key and all. Its lines about ours are dropped.
_calling = ContextVar("calling", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _calling.get())


class CallFailed(RpcError):
    def __init__(self, method: str, why: str, code: int | None = None) -> None:
        """`code` is an HTTP status or a JSON-RPC error's."""
        super().__init__(f"the endpoint {why} to {method}")
        self.code = code
        self.lasting = code in _LASTING_STATUSES + _LASTING_CODES
        self.throttled = code in _THROTTLING_CODES


class Rpc:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._commitment = "confirmed"
        self._slot = 0  # of our latest transaction: no read may come from before it
        self.read_slot = 0  # of the latest read: what is signed now lands after it
        self._quiet_until_s = 0.0
        self._has_answered = False

    def landed_in(self, slot: int) -> None:
        self._slot = max(self._slot, slot)

    def is_settled(self, confirmation_status: object) -> bool:
        return confirmation_status in (self._commitment, "finalized")

    async def account(self, address: Pubkey, length: int | None = None) -> Account | None:
        def parse(value: Json | None) -> Account | None:
            return None if value is None else parse_account(value)

        return await self.read("getAccountInfo", [str(address)], parse, **_encoding(length))

    async def balance(self, address: Pubkey) -> int:
        return await self.read("getBalance", [str(address)], int)

    async def rent(self, data_bytes: int) -> int:
        return await self.call("getMinimumBalanceForRentExemption", [data_bytes], int)

    async def scan(
        self, program_id: Pubkey, patterns: dict[int, Pubkey | str], length: int | None = None
    ) -> dict[Pubkey, Account]:
        """The program's accounts that hold each base58 pattern at its offset."""

        def parse(found: list[Json]) -> dict[Pubkey, Account]:
            return {Pubkey.from_string(e["pubkey"]): parse_account(e["account"]) for e in found}

        filters = [{"memcmp": {"offset": at, "bytes": str(text)}} for at, text in patterns.items()]
        options = {"filters": filters, **_encoding(length)}
        return await self.read("getProgramAccounts", [str(program_id)], parse, **options)

    async def read(
        self,
        method: str,
        params: list[Any],
        parse: Callable[[Any], T],
        longest_pause_s: float = _LONGEST_PAUSE_S,
        **options: Any,
    ) -> T:
        """A call that takes a commitment. `parse` gets the value, out of its context."""

        def unwrap(result: Any) -> T:
            if not (isinstance(result, dict) and "context" in result):
                return parse(result)
            self.read_slot = int(result["context"]["slot"])
            return parse(result["value"])

        async def at(commitment: str) -> T:
            config = {"commitment": commitment, "minContextSlot": self._slot, **options}
            return await self.call(method, [*params, config], unwrap, longest_pause_s)

        commitment = self._commitment
        try:
            return await at(commitment)
        except CallFailed as failure:
            if failure.code != INVALID_PARAMS or commitment == "finalized":
                raise
        # Under Alpenglow the two levels are one, and `confirmed` is due for removal.
        value = await at("finalized")
        self._commitment = "finalized"
        return value

    async def call(
        self,
        method: str,
        params: list[Any],
        parse: Callable[[Any], T],
        longest_pause_s: float = _LONGEST_PAUSE_S,
    ) -> T:
        started_s, pause_s = time.monotonic(), 0.1
        while True:
            try:
                return await self.attempt(method, params, parse)
            except CallFailed as failure:
                patience_s = _PATIENCE_S if self._has_answered else _FIRST_PATIENCE_S
                if failure.lasting or max(time.monotonic(), self._quiet_until_s) > (
                    started_s + patience_s
                ):
                    raise
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 1.5, longest_pause_s)

    async def attempt(
        self,
        method: str,
        params: list[Any],
        parse: Callable[[Any], T],
        deadline_s: float = _CALL_DEADLINE_S,
    ) -> T:
        await asyncio.sleep(max(0.0, self._quiet_until_s - time.monotonic()))
        pause_s = _THROTTLE_PAUSE_S
        try:
            async with asyncio.timeout(deadline_s):
                value = parse(await self._request(method, params))
            self._has_answered = True
            return value
        except SolanaJsonRpcError as error:
            name = f" ({error.name.removeprefix('SERVER_ERROR_')})" if error.name else ""
            failure = CallFailed(method, f"answered error {error.code}{name}", error.code)
        except (SolanaRpcException, TimeoutError) as error:
            cause = error.__cause__ if isinstance(error, SolanaRpcException) else error
            if (response := getattr(cause, "response", None)) is None:
                failure = CallFailed(method, f"gave no answer ({type(cause).__name__})")
            else:
                status = response.status_code
                failure = CallFailed(method, f"answered HTTP {status}", status)
                with suppress(KeyError, ValueError):
                    pause_s = max(pause_s, int(response.headers["Retry-After"]))
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            failure = CallFailed(method, "gave an unreadable answer")
        if failure.throttled:
            self._has_answered = True
            self._quiet_until_s = time.monotonic() + min(pause_s, _PATIENCE_S)
        # Out here it is not chained to the original, whose traceback holds the whole URL.
        raise failure

    async def _request(self, method: str, params: list[Any]) -> Any:
        request = JsonRpcRequest(method=method, params=params)
        token = _calling.set(True)
        try:
            return await self._client.send_rpc_request(request, Any)
        finally:
            _calling.reset(token)


def parse_account(value: Json) -> Account:
    return Account(
        value["lamports"], b64decode(value["data"][0]), Pubkey.from_string(value["owner"])
    )


def _encoding(length: int | None) -> Json:
    data_slice = {} if length is None else {"dataSlice": {"offset": 0, "length": length}}
    return {"encoding": "base64", **data_slice}
