"""A Jito block engine: takes up to five transactions, which land in order or not at all."""

import asyncio
from base64 import b64encode
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Self, TypeVar
from urllib.parse import urlsplit

from solders.pubkey import Pubkey

from cranker.chain import parsing
from cranker.chain.errors import BadReply, ChainError, RateLimited, Unavailable
from cranker.chain.rates import RateLimit, paced_interval_s
from cranker.chain.replies import CallMade
from cranker.chain.secrets import endpoint_label, hide, hide_url
from cranker.chain.transport import Request, open_session, post, result_name

T = TypeVar("T")

_TIMEOUT_S = 3.0
_API_PATH = "/api/v1"


class BundleEngine:
    """Neither call waits for the rate limit, which both count against: they raise RateLimited."""

    def __init__(
        self,
        url: str,
        *,
        key: str | None = None,
        rate: float,
        observe: Callable[[CallMade], None] | None = None,
    ) -> None:
        # People paste the address of the bundles method as often as the base.
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix("/bundles").removesuffix(_API_PATH)
        self._base = parts._replace(path=path)
        self._headers = {"x-jito-auth": key} if key else None
        self._limit = RateLimit(rate, least=1)
        self._observe = observe
        self._tip_accounts: tuple[Pubkey, ...] = ()
        self.label = endpoint_label(url)
        hide_url(self._base.geturl())
        hide(key or "")

    async def __aenter__(self) -> Self:
        self._session = open_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @property
    def interval_s(self) -> float:
        """The least gap between calls that the engine accepts."""
        return paced_interval_s(self._limit.rate) if self._limit.rate else 0.0

    async def send(self, wires: Sequence[bytes]) -> None:
        """Returning means only that the engine has the bundle."""
        params = [[b64encode(wire).decode() for wire in wires], {"encoding": "base64"}]
        await self._call("bundles", Request("sendBundle", params, _bundle_id))

    async def tip_accounts(self) -> tuple[Pubkey, ...]:
        if not self._tip_accounts:
            request = Request("getTipAccounts", [], _tip_accounts)
            self._tip_accounts = await self._call("getTipAccounts", request)
        return self._tip_accounts

    async def _call(self, route: str, request: Request[T]) -> T:
        started_at = monotonic()
        if (wait_s := self._limit.wait_s(started_at)) > 0:
            raise RateLimited(f"{self.label}: its rate limit leaves no room", wait_s)
        self._limit.start(started_at)
        url = self._base._replace(path=f"{self._base.path}{_API_PATH}/{route}").geturl()
        result = "abandoned"
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                value = await post(self._session, url, request, self._headers)
        except TimeoutError:
            result = "timeout"
            raise Unavailable(f"{self.label}: no answer in time") from None
        except ChainError as error:
            result = result_name(error)
            if isinstance(error, RateLimited):
                self._limit.refused(started_at, monotonic(), error.retry_after_s)
                error.retry_after_s = self._limit.wait_s(monotonic())
            elif not isinstance(error, Unavailable):  # an answer, about this method alone
                error.args = (f"{request.method}: {error}",)
            raise
        else:
            result = "ok"
            self._limit.accepted(monotonic())
            return value
        finally:
            if self._observe:
                seconds = monotonic() - started_at
                self._observe(CallMade(self.label, request.method, result, seconds))


def _bundle_id(result: object) -> str:
    if not isinstance(result, str):
        raise BadReply("the reply holds no bundle id")
    return result


def _tip_accounts(result: object) -> tuple[Pubkey, ...]:
    accounts = tuple(map(parsing.address, parsing.items(result, "the list of tip accounts")))
    if not accounts:
        raise BadReply("the engine names no tip account")
    return accounts
