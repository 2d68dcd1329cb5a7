"""Calls through `solana`'s AsyncClient, with deadlines, retries and no secret in an error.

Every call is raw: the typed ones panic on some error replies, return an int for others, and cannot
ask for `minContextSlot`.
"""

import asyncio
import json
import logging
from base64 import b64decode
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from math import inf
from typing import Any, Protocol, TypeVar

from solana.exceptions import SolanaRpcException
from solana.rpc.jsonrpc import JsonRpcRequest, SolanaJsonRpcError
from solders.account import Account
from solders.pubkey import Pubkey
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

from cranker.clock import monotonic
from cranker.curta.client.errors import RpcError
from cranker.rpc import shapes
from cranker.rpc.refusals import INVALID_PARAMS, Refusal, classify
from cranker.rpc.shapes import decoded

T = TypeVar("T")

_MOST_ADDRESSES = 100
_CALL_DEADLINE_S = 30.0
_PATIENCE_S = 60.0
_FIRST_PATIENCE_S = 3.0  # an endpoint that has never answered is more likely mistyped than busy
_THROTTLE_PAUSE_S = 0.5
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 2.0
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_LASTING = (
    Refusal.QUOTA_SPENT,
    Refusal.TOO_MANY_KEYS,
    Refusal.CALL_REFUSED,
    Refusal.CALLER_REFUSED,
)

# The HTTP library logs each request's whole URL, key and all. Its lines about ours are dropped.
_calling = ContextVar("calling", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _calling.get())


class CallFailed(RpcError):
    def __init__(
        self, method: str, why: str, refusal: Refusal = Refusal.OTHER, code: int | None = None
    ) -> None:
        spent = ": its quota is spent" * (refusal is Refusal.QUOTA_SPENT)
        super().__init__(f"the endpoint {why} to {method}{spent}")
        self.refusal, self.code = refusal, code
        self.lasting = refusal in _LASTING
        self.throttled = refusal is Refusal.THROTTLED


class Connection(Protocol):
    """All that is used of an AsyncClient."""

    async def send_rpc_request(self, request: JsonRpcRequest, result_type: Any) -> Any: ...


class Rpc:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.commitment = "confirmed"
        self._slot = 0
        self.read_slot = 0  # of the latest read
        self._quiet_until_s = 0.0
        self._has_answered = False

    def reached(self, slot: int) -> None:
        """No later read may come from before this slot."""
        self._slot = max(self._slot, slot)

    def is_settled(self, confirmation_status: object) -> bool:
        return confirmation_status in (self.commitment, "finalized")

    async def account(self, address: Pubkey, length: int | None = None) -> Account | None:
        return await self.read("getAccountInfo", [str(address)], _account, **_encoding(length))

    async def accounts(self, addresses: Sequence[Pubkey], length: int) -> list[Account | None]:
        accounts: list[Account | None] = []
        for at in range(0, len(addresses), _MOST_ADDRESSES):
            part = list(map(str, addresses[at : at + _MOST_ADDRESSES]))
            accounts += await self.read(
                "getMultipleAccounts", [part], lambda v: [*map(_account, v)], **_encoding(length)
            )
        return accounts

    async def balance(self, address: Pubkey) -> int:
        return await self.read("getBalance", [str(address)], int)

    async def rent(self, data_bytes: int) -> int:
        return await self.call("getMinimumBalanceForRentExemption", [data_bytes], int)

    async def scan(
        self, program_id: Pubkey, patterns: dict[int, Pubkey | str], length: int | None = None
    ) -> dict[Pubkey, Account]:
        """The program's accounts that hold each base58 pattern at its offset."""

        def parse(value: object) -> dict[Pubkey, Account]:
            found = decoded(value, list[shapes.KeyedAccount])
            return {each.pubkey: _from_shape(each.account) for each in found}

        filters = [{"memcmp": {"offset": at, "bytes": str(text)}} for at, text in patterns.items()]
        options = {"filters": filters, **_encoding(length)}
        return await self.read("getProgramAccounts", [str(program_id)], parse, **options)

    async def read(
        self, method: str, params: list[Any], parse: Callable[[Any], T], **options: Any
    ) -> T:
        """A call that takes a commitment. `parse` gets the value, out of its context."""

        def unwrap(result: Any) -> T:
            if not (isinstance(result, dict) and "context" in result):
                return parse(result)
            reply = decoded(result, shapes.InContext[Any])
            if reply.context.slot < self._slot:
                raise ValueError("a node that is behind, and ignores minContextSlot")
            self.read_slot = reply.context.slot
            return parse(reply.value)

        async def at(commitment: str) -> T:
            config = {"commitment": commitment, "minContextSlot": self._slot, **options}
            return await self.call(method, [*params, config], unwrap)

        commitment = self.commitment
        try:
            return await at(commitment)
        except CallFailed as failure:
            if failure.code != INVALID_PARAMS or commitment == "finalized":
                raise
        # Under Alpenglow the two levels are one, and `confirmed` is due for removal.
        value = await at("finalized")
        self.commitment = "finalized"
        return value

    async def call(self, method: str, params: list[Any], parse: Callable[[Any], T]) -> T:
        return await self.persist(partial(self.attempt, method, params, parse))

    async def persist(
        self,
        attempt: Callable[[], Awaitable[T]],
        longest_pause_s: float = _LONGEST_PAUSE_S,
        most_tries: float = inf,
    ) -> T:
        """Try again after each failure that may pass, for as long as patience lasts."""
        started_s = monotonic()

        def out_of_patience(state: RetryCallState) -> bool:
            if state.attempt_number >= most_tries:
                return True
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
        pause_s, token = _THROTTLE_PAUSE_S, _calling.set(True)
        try:
            async with asyncio.timeout(deadline_s):
                request = JsonRpcRequest(method=method, params=params)
                value = parse(await self._connection.send_rpc_request(request, Any))
            self._has_answered = True
            return value
        except SolanaJsonRpcError as error:
            why = f"answered error {error.code}"
            why += f" ({error.name.removeprefix('SERVER_ERROR_')})" if error.name else ""
            failure = CallFailed(method, why, classify(200, error.code, error.message), error.code)
        except (SolanaRpcException, TimeoutError) as error:
            cause = error.__cause__ if isinstance(error, SolanaRpcException) else error
            if (response := getattr(cause, "response", None)) is None:
                failure = CallFailed(method, f"gave no answer ({type(cause).__name__})")
            else:
                failure = _refused(method, response.status_code, response.text)
                with suppress(KeyError, ValueError):
                    pause_s = max(pause_s, int(response.headers["Retry-After"]))
        except _UNREADABLE:
            failure = CallFailed(method, "gave an unreadable answer")
        finally:
            _calling.reset(token)
        if failure.throttled:
            self._has_answered = True
            self._quiet_until_s = monotonic() + min(pause_s, _PATIENCE_S)
        # Out here it is not chained to the original, whose traceback holds the whole URL.
        raise failure


def _refused(method: str, status: int, body: str) -> CallFailed:
    code: int | None = None
    with suppress(*_UNREADABLE):
        code = int(json.loads(body)["error"]["code"])
    return CallFailed(method, f"answered HTTP {status}", classify(status, code, body), code)


def _account(value: object) -> Account | None:
    return None if value is None else _from_shape(decoded(value, shapes.Account))


def _from_shape(entry: shapes.Account) -> Account:
    return Account(entry.lamports, b64decode(entry.data[0], validate=True), entry.owner)


def _encoding(length: int | None) -> dict[str, Any]:
    data_slice = {} if length is None else {"dataSlice": {"offset": 0, "length": length}}
    return {"encoding": "base64", **data_slice}
