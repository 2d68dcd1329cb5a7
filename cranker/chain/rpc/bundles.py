"""A Jito block engine: takes up to five transactions, which land in order or not at all."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self, TypeVar
from urllib.parse import urlsplit

from solders.pubkey import Pubkey

from cranker.chain.access import Access
from cranker.chain.errors import BadReply, ChainError, RateLimited, Unavailable
from cranker.chain.keys.secrets import endpoint_label
from cranker.chain.pauses import timeout_excusing_pauses
from cranker.chain.replies import CallMade
from cranker.chain.rpc import parsing
from cranker.chain.rpc.rates import RateLimit, paced_interval_s
from cranker.chain.rpc.transport import Request, open_session, post
from cranker.clock import monotonic

T = TypeVar("T")

_TIMEOUT_S = 3.0
_API_PATH = "/api/v1"


class BundleEngine:
    """A block engine's client. Both calls share one rate limit, and raise RateLimited past it."""

    def __init__(
        self,
        url: str,
        *,
        key: str | None = None,
        proxy: str | None = None,
        rate: float,
        observe: Callable[[CallMade], None] | None = None,
    ) -> None:
        # People paste the address of the bundles method as often as the base.
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix("/bundles").removesuffix(_API_PATH)
        headers = {"x-jito-auth": key} if key else {}
        self._routes = {
            route: Access(
                parts._replace(path=f"{path}{_API_PATH}/{route}").geturl(), headers, proxy
            )
            for route in ("bundles", "getTipAccounts")
        }
        self._limit = RateLimit(rate, least=1)
        self._observe = observe
        self._tip_accounts: tuple[Pubkey, ...] = ()
        self.label = endpoint_label(url)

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
        await self._call(
            "bundles", Request("sendBundle", params, partial(parsing.decoded, shape=str))
        )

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
        result = "abandoned"
        try:
            async with timeout_excusing_pauses(_TIMEOUT_S):
                value = await post(self._session, self._routes[route], request)
        except TimeoutError:
            result = "timeout"
            raise Unavailable(f"{self.label}: no answer in time") from None
        except ChainError as error:
            result = error.result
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


def _tip_accounts(result: object) -> tuple[Pubkey, ...]:
    accounts = tuple(parsing.decoded(result, list[Pubkey]))
    if not accounts:
        raise BadReply("the engine names no tip account")
    return accounts
