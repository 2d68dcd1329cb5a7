"""Calls through `solana`'s AsyncClient, with deadlines, retries and no secret in an error.

Every call is raw: the typed ones panic on some error replies, return an int for others, and cannot
ask for `minContextSlot`.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from msgspec import ValidationError
from solana.exceptions import SolanaRpcException
from solana.rpc.async_api import AsyncClient
from solana.rpc.jsonrpc import JsonRpcRequest, SolanaJsonRpcError
from solders.account import Account
from solders.pubkey import Pubkey
from tenacity import AsyncRetrying, retry_if_exception, wait_exponential

from cranker.clock import monotonic
from cranker.curta.client import replies
from cranker.curta.client.errors import RpcError
from cranker.curta.client.replies import decoded

T = TypeVar("T")

INVALID_PARAMS = -32602

_CALL_DEADLINE_S = 30.0
_PATIENCE_S = 60.0
_FIRST_PATIENCE_S = 3.0  # an endpoint that has never answered is more likely mistyped than busy
_THROTTLE_PAUSE_S = 0.5
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 2.0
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
        def parse(value: object) -> Account | None:
            return None if value is None else _account(decoded(value, replies.Account))

        return await self.read("getAccountInfo", [str(address)], parse, **_encoding(length))

    async def balance(self, address: Pubkey) -> int:
        return await self.read("getBalance", [str(address)], int)

    async def rent(self, data_bytes: int) -> int:
        return await self.call("getMinimumBalanceForRentExemption", [data_bytes], int)

    async def scan(
        self, program_id: Pubkey, patterns: dict[int, Pubkey | str], length: int | None = None
    ) -> dict[Pubkey, Account]:
        """The program's accounts that hold each base58 pattern at its offset."""

        def parse(value: object) -> dict[Pubkey, Account]:
            found = decoded(value, list[replies.KeyedAccount])
            return {each.pubkey: _account(each.account) for each in found}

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
            reply = decoded(result, replies.InContext[Any])
            self.read_slot = reply.context.slot
            return parse(reply.value)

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
        return await self.persist(partial(self.attempt, method, params, parse), longest_pause_s)

    async def persist(
        self, attempt: Callable[[], Awaitable[T]], longest_pause_s: float = _LONGEST_PAUSE_S
    ) -> T:
        """Try again after each failure that may pass, for as long as patience lasts."""
        started_s = monotonic()

        def out_of_patience(_: object) -> bool:
            patience_s = _PATIENCE_S if self._has_answered else _FIRST_PATIENCE_S
            return max(monotonic(), self._quiet_until_s) > started_s + patience_s

        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda e: isinstance(e, CallFailed) and not e.lasting),
            stop=out_of_patience,
            wait=wait_exponential(_FIRST_PAUSE_S, longest_pause_s, exp_base=1.5),
            reraise=True,
        )
        return await retrying(attempt)

    async def attempt(
        self,
        method: str,
        params: list[Any],
        parse: Callable[[Any], T],
        deadline_s: float = _CALL_DEADLINE_S,
    ) -> T:
        await asyncio.sleep(max(0.0, self._quiet_until_s - monotonic()))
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
        except (ValidationError, ValueError, TypeError, LookupError, AttributeError, OverflowError):
            failure = CallFailed(method, "gave an unreadable answer")
        if failure.throttled:
            self._has_answered = True
            self._quiet_until_s = monotonic() + min(pause_s, _PATIENCE_S)
        # Out here it is not chained to the original, whose traceback holds the whole URL.
        raise failure

    async def _request(self, method: str, params: list[Any]) -> Any:
        request = JsonRpcRequest(method=method, params=params)
        token = _calling.set(True)
        try:
            return await self._client.send_rpc_request(request, Any)
        finally:
            _calling.reset(token)


def _account(reply: replies.Account) -> Account:
    return Account(reply.lamports, reply.data[0], reply.owner)


def _encoding(length: int | None) -> dict[str, Any]:
    data_slice = {} if length is None else {"dataSlice": {"offset": 0, "length": length}}
    return {"encoding": "base64", **data_slice}
