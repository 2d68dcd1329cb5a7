"""One RPC endpoint: single requests without retries, and its measured health."""

import asyncio
import math
from collections.abc import Callable
from typing import TypeVar

import aiohttp
import structlog
from msgspec.structs import replace
from solders.hash import Hash

from cranker.chain.access import Access
from cranker.chain.errors import (
    BadReply,
    Behind,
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
from cranker.chain.rpc.rates import SEND_METHOD, Allowance
from cranker.chain.rpc.refusals import result_name
from cranker.chain.rpc.slots import Motion, SlotClock
from cranker.chain.rpc.transport import Request, post
from cranker.clock import monotonic
from cranker.model.backoff import backoff_s

T = TypeVar("T")

MAX_REQUESTS_IN_FLIGHT = 128  # for each endpoint, sends and reads apart

_SICK_AFTER_FAILURES = 2  # one dropped connection is ordinary
_SICK_AFTER_REFUSED_METHODS = 4  # with no answer between them: a spent or revoked key
LAGGING_SLOTS = 4
_SLOW_S = 0.25
_FIRST_REST_S, _LONGEST_REST_S = 0.25, 30.0
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.05, 1.0
_ASK_TIMEOUT_S = 4.0
_LOG_THROTTLING_S = 600.0
_SHUN_METHOD_S = 60.0
_ASK_FINALIZED_S = 600.0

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
        self.label = label
        self.allowance = allowance
        self.genesis: Hash | None = None
        self.admitted = False  # its genesis hash is the cluster's
        self.wrong_cluster = False
        self.failures = 0  # in a row
        self.problem = "not reached yet"
        self.rest_until = -math.inf  # when it is worth checking on again
        self.slot: int | None = None
        self.slot_seen_at = -math.inf
        self.lag_slots = 0
        self.clock = SlotClock()
        self.doubted_slot: int | None = None
        self.skipped_slots: int | None = None  # its slot less its block height
        self.motion = Motion()
        self._access = access
        self._pauses = pauses
        self._session = session
        self._observe, self._received = observe, received
        self._latency_s: float | None = None
        self._rests = 0  # in a row
        self._throttling_logged_at = -math.inf
        self._failed_at = self._excused_at = -math.inf
        self._tried_at = {False: -math.inf, True: -math.inf}  # by whether it was a send
        self._in_flight = {False: 0, True: 0}
        self._shunned_until: dict[str, float] = {}
        self._refused_methods: set[str] = set()
        self._finalized_until = -math.inf

    @property
    def healthy(self) -> bool:
        return self.admitted and self.failures < _SICK_AFTER_FAILURES and not self.motion.still

    def view(self) -> EndpointView:
        return EndpointView(
            label=self.label,
            healthy=self.healthy,
            latency_s=self._latency_s,
            slot=self.slot,
            lag_slots=self.lag_slots,
            wrong_cluster=self.wrong_cluster,
            request_rate=self.allowance.requests.rate,
            send_rate=self.allowance.sends.rate,
            problem="" if self.healthy else self.problem,
        )

    def shuns(self, method: str, now: float) -> bool:
        """Whether it has lately answered this method with an error."""
        return now < self._shunned_until.get(method, -math.inf)

    def shun(self, method: str, now: float) -> None:
        self._shunned_until[method] = now + _SHUN_METHOD_S

    def reached(self, slot: int, asked_at: float) -> None:
        """Take note of a slot that has been vetted."""
        now, was_still = monotonic(), self.motion.still
        self.clock.advance(slot, now)
        self.motion.saw(slot, asked_at, now)
        if self.motion.still:
            self.problem = f"it answers, but stands still at slot {slot}"
            if not was_still:
                log.warning("endpoint_down", endpoint=self.label, problem=self.problem)
        elif was_still and self.healthy:
            log.info("endpoint_back", endpoint=self.label)

    def rank(self, method: str, now: float) -> tuple[int, ...]:
        """Lower is better. Small differences tie, which leaves the operator's order to decide."""
        return (
            not self.healthy,
            self.shuns(method, now),
            self.lag_slots > LAGGING_SLOTS,
            self.failures > 0,
            int((self._latency_s or 0) / _SLOW_S),
        )

    def wait_s(self, method: str, now: float) -> float:
        """How long before another request may start."""
        wait_s, send = self.allowance.wait_s(method, now), method == SEND_METHOD
        # A network that is not back yet fails at once, and such failures are not counted.
        wait_s = max(wait_s, self._excused_at + _FIRST_RETRY_S - now)
        if self._in_flight[send] >= MAX_REQUESTS_IN_FLIGHT:
            wait_s = max(wait_s, 0.05)
        if self.failures >= _SICK_AFTER_FAILURES:
            gap_s = backoff_s(self.failures, _FIRST_RETRY_S, _LONGEST_RETRY_S)
            wait_s = max(wait_s, self._tried_at[send] + gap_s - now)
        return wait_s

    def start(self, request: Request[T], *, timeout_s: float, timed: bool) -> asyncio.Task[T]:
        """Takes the allowance at once, so that no other caller sees it as free.

        `timed` is for small requests, whose duration is the endpoint's latency.
        """
        now, send = monotonic(), request.method == SEND_METHOD
        self.allowance.start(request.method, now)
        self._tried_at[send] = now
        self._in_flight[send] += 1

        def finished(task: asyncio.Task[T]) -> None:
            self._in_flight[send] -= 1
            if not task.cancelled():
                task.exception()  # already recorded here, whether or not a caller still waits

        task = asyncio.create_task(self._attempt(request, now, timeout_s, timed))
        task.add_done_callback(finished)
        return task

    async def ask(self, request: Request[T]) -> T:
        """One small request to this endpoint alone, as soon as its rate has room."""
        give_up_at = monotonic() + _ASK_TIMEOUT_S
        while (wait_s := self.allowance.wait_s(request.method, monotonic())) > 0:
            if monotonic() + wait_s > give_up_at:
                raise RateLimited(f"its rate limit leaves no room for {request.method}", wait_s)
            await asyncio.sleep(wait_s)
        return await self.start(request, timeout_s=_ASK_TIMEOUT_S, timed=True)

    def asks_finalized(self, now: float) -> bool:
        return now < self._finalized_until

    def refused_confirmed(self, now: float) -> None:
        # Not for good: on a cluster that still has both, finalized is many seconds slower.
        self._finalized_until = now + _ASK_FINALIZED_S

    def failed(self, problem: str, now: float) -> None:
        was_healthy = self.healthy
        self.failures += 1
        self.problem = problem
        if now >= self.rest_until:
            # The rest keeps growing for an endpoint that passes its check and then fails again.
            relapsed = now - self._failed_at < 2 * _LONGEST_REST_S
            self._rests = self._rests + 1 if relapsed else 1
            self.rest_until = now + backoff_s(self._rests, _FIRST_REST_S, _LONGEST_REST_S)
        self._failed_at = now
        if not self.healthy and (was_healthy or self.failures == 1):
            log.warning("endpoint_down", endpoint=self.label, problem=problem)

    def hung(self, now: float) -> None:
        self._fell_sick("no answer in time", now)

    def _fell_sick(self, problem: str, now: float) -> None:
        self.failures = max(self.failures, _SICK_AFTER_FAILURES - 1)
        self.failed(problem, now)

    async def _attempt(
        self, request: Request[T], started_at: float, timeout_s: float, timed: bool
    ) -> T:
        result = "abandoned"
        try:
            async with asyncio.timeout(timeout_s):
                value = await post(self._session, self._access, request, self._received)
        except TimeoutError:
            self._excuse_a_pause(started_at)
            result = "timeout"
            self.hung(monotonic())
            raise Unavailable("no answer in time") from None
        except ChainError as error:
            if type(error) is Unavailable:
                self._excuse_a_pause(started_at)
            result = result_name(error)
            self._note_error(error, request.method, started_at)
            raise
        else:
            result = "ok"
            self._note_answer(request.method, started_at, timed)
            return value
        finally:
            if self._observe:
                self._observe(
                    CallMade(self.label, request.method, result, monotonic() - started_at)
                )

    def _excuse_a_pause(self, started_at: float) -> None:
        if self._pauses.may_have_spoilt(started_at):
            self._excused_at = monotonic()
            raise Interrupted("this process was paused during the call") from None

    def _note_answer(self, method: str, started_at: float, timed: bool) -> None:
        now = monotonic()
        self.allowance.accepted(method, now)
        self._shunned_until.pop(method, None)
        self._refused_methods.clear()
        was_healthy, self.failures = self.healthy, 0
        if self.healthy and not was_healthy:
            log.info("endpoint_back", endpoint=self.label)
        if timed and not self._pauses.may_have_spoilt(started_at):
            seconds = now - started_at
            self._latency_s = 0.8 * (self._latency_s or seconds) + 0.2 * seconds

    def _note_error(self, error: ChainError, method: str, started_at: float) -> None:
        now = monotonic()
        match error:
            case QuotaSpent():
                self.allowance.pause(method, now, error.retry_after_s)
                self._fell_sick(str(error), now)
            case RateLimited():
                self.allowance.refused(method, started_at, now, error.retry_after_s)
                if now - self._throttling_logged_at >= _LOG_THROTTLING_S:
                    self._throttling_logged_at = now
                    log.info("throttled", endpoint=self.label, method=method, problem=str(error))
            case Behind() | NoBlock():
                pass
            case RpcError():
                self.shun(method, now)
                self._refused_methods.add(method)
                if len(self._refused_methods) >= _SICK_AFTER_REFUSED_METHODS:
                    self._fell_sick(f"refuses every method: {error}", now)
            case BadReply():
                self.failed(f"{method}: {error}", now)
            case Unavailable():
                self.failed(str(error), now)


def commitment_of(request: Request[T]) -> object:
    options = request.params[-1] if request.params else None
    return options.get("commitment") if isinstance(options, dict) else None


def at_finalized(request: Request[T]) -> Request[T]:
    *arguments, options = request.params
    return replace(request, params=[*arguments, {**options, "commitment": "finalized"}])
