"""One RPC endpoint: single calls without retries, and the health that they show."""

import asyncio
import math
from collections.abc import Callable
from typing import TypeVar

import aiohttp
import structlog

from cranker.chain.access import Access
from cranker.chain.errors import (
    BadReply,
    Behind,
    Busy,
    ChainError,
    Interrupted,
    NoBlock,
    QuotaSpent,
    RateLimited,
    RpcError,
    Unavailable,
)
from cranker.chain.pauses import Pauses
from cranker.chain.replies import CallMade, EndpointView
from cranker.chain.rpc.health import Health
from cranker.chain.rpc.rates import SEND_METHOD, Allowance
from cranker.chain.rpc.transport import Request, post
from cranker.clock import monotonic

T = TypeVar("T")

MAX_REQUESTS_IN_FLIGHT = 128  # for each endpoint, sends and reads apart

_FULL_WAIT_S = 0.05
_LONGEST_ASK_WAIT_S = 4.0
_LOG_THROTTLING_S = 600.0

log = structlog.get_logger()


class Endpoint:
    def __init__(
        self,
        access: Access,
        label: str,
        session: aiohttp.ClientSession,
        allowance: Allowance,
        pauses: Pauses,
        observe: Callable[[CallMade], None] | None,
        received: Callable[[int], None],
    ) -> None:
        self.label, self.allowance, self.health = label, allowance, Health(label)
        self._access, self._session, self._pauses = access, session, pauses
        self._observe, self._received = observe, received
        self._tried_at = {False: -math.inf, True: -math.inf}  # by whether it was a send
        self._in_flight = {False: 0, True: 0}
        self._heard_at = self._throttling_logged_at = -math.inf

    def view(self) -> EndpointView:
        health = self.health
        return EndpointView(
            label=self.label,
            healthy=health.good,
            latency_s=health.latency_s,
            slot=health.motion.slot or None,
            lag_slots=health.lag_slots,
            wrong_cluster=health.wrong_cluster,
            request_rate=self.allowance.requests.rate,
            send_rate=self.allowance.sends.rate,
            problem=health.problem,
        )

    def wait_s(self, method: str, now: float) -> float:
        """How long before there is room for another call."""
        send = method == SEND_METHOD
        return max(
            self.allowance.wait_s(method, now),
            self._tried_at[send] + self.health.gap_s - now,
            _FULL_WAIT_S if self._in_flight[send] >= MAX_REQUESTS_IN_FLIGHT else 0.0,
        )

    def no_room(self, method: str, now: float) -> Unavailable:
        """The error for a call that could not be made."""
        if (wait_s := self.allowance.wait_s(method, now)) > 0:
            return RateLimited(self.health.problem or "its rate limit leaves no room", wait_s)
        return Busy(self.health.problem or "it has yet to answer too many earlier calls")

    async def ask(self, request: Request[T]) -> T:
        """Make the call, after a short wait for room if need be."""
        give_up_at = monotonic() + _LONGEST_ASK_WAIT_S
        while (wait_s := self.wait_s(request.method, monotonic())) > 0:
            if monotonic() + wait_s > give_up_at:
                break
            await asyncio.sleep(wait_s)
        return await self.call(request)

    async def call(self, request: Request[T]) -> T:
        """Make the call now, or raise `no_room`."""
        method, send, started_at = request.method, request.method == SEND_METHOD, monotonic()
        if self.wait_s(method, started_at) > 0:
            raise self.no_room(method, started_at)
        self.allowance.start(method, started_at)
        self._tried_at[send] = started_at
        self._in_flight[send] += 1
        result = Interrupted.result
        try:
            async with asyncio.timeout(request.urgency.deadline_s):
                value = await post(self._session, self._access, request, self._received)
        except TimeoutError:
            self._excuse_a_pause(started_at)
            result = "timeout"
            raise self.was_silent(started_at) from None
        except ChainError as error:
            if type(error) is Unavailable:
                self._excuse_a_pause(started_at)
            result = error.result
            self._note_error(error, method, started_at)
            raise
        else:
            result = "ok"
            self._heard_at = now = monotonic()
            self.allowance.accepted(method, now)
            timed = request.urgency.timed and not self._pauses.may_have_spoilt(started_at)
            self.health.answered(method, now - started_at if timed else None)
            return value
        finally:
            self._in_flight[send] -= 1
            if self._observe:
                self._observe(CallMade(self.label, method, result, monotonic() - started_at))

    def was_silent(self, since: float) -> Unavailable:
        """A call was given up. If others were answered meanwhile, only its connection hung."""
        error = Unavailable("no answer in time")
        if self._heard_at < since and not self._pauses.may_have_spoilt(since):
            self.health.failed(str(error), monotonic(), for_sure=True)
        return error

    def _excuse_a_pause(self, started_at: float) -> None:
        if self._pauses.may_have_spoilt(started_at):
            raise Interrupted("this process was paused during the call") from None

    def _note_error(self, error: ChainError, method: str, started_at: float) -> None:
        self._heard_at = now = monotonic()
        match error:
            case QuotaSpent():
                self.allowance.pause(method, now, error.retry_after_s)
                self.health.failed(str(error), now, for_sure=True)
            case RateLimited():
                self.allowance.refused(method, started_at, now, error.retry_after_s)
                if now - self._throttling_logged_at >= _LOG_THROTTLING_S:
                    self._throttling_logged_at = now
                    log.info("throttled", endpoint=self.label, method=method, problem=str(error))
            case Behind() | NoBlock():
                pass
            case RpcError():
                self.health.refused(method, str(error), now)
            case BadReply():
                self.health.failed(f"{method}: {error}", now)
            case _:
                self.health.failed(str(error), now)
