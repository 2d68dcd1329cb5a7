"""One RPC endpoint: makes single attempts, and remembers what they showed."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import TypeVar

import aiohttp
import structlog
from solders.hash import Hash

from cranker.chain.errors import BadReply, Behind, ChainError, RateLimited, RpcError, Unavailable
from cranker.chain.rates import Allowance
from cranker.chain.replies import CallMade, EndpointView
from cranker.chain.transport import Request, post, result_name

T = TypeVar("T")

SEND_METHOD = "sendTransaction"
MAX_REQUESTS_IN_FLIGHT = 128  # for each endpoint, sends and reads apart

_SICK_AFTER_FAILURES = 2  # one dropped connection is ordinary
_SICK_AFTER_REFUSED_METHODS = 4  # with no answer between them: a spent or revoked key
LAGGING_SLOTS = 4
_SLOW_S = 0.25
_LONGEST_REST_S = 30.0
_LONGEST_RETRY_S = 1.0
_SHUN_METHOD_S = 60.0
_ASK_FINALIZED_S = 600.0

log = structlog.get_logger()


class Endpoint:
    def __init__(
        self,
        url: str,
        label: str,
        session: aiohttp.ClientSession,
        allowance: Allowance,
        observe: Callable[[CallMade], None] | None,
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
        self._url = url
        self._session = session
        self._observe = observe
        self._latency_s: float | None = None
        self._rest_s = 0.0
        self._failed_at = -math.inf
        self._tried_at = {False: -math.inf, True: -math.inf}  # by whether it was a send
        self._in_flight = {False: 0, True: 0}
        self._shunned_until: dict[str, float] = {}
        self._refused_methods: set[str] = set()
        self._finalized_until = -math.inf

    @property
    def healthy(self) -> bool:
        return self.admitted and self.failures < _SICK_AFTER_FAILURES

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

    def rank(self, method: str, now: float) -> tuple[int, ...]:
        """Lower is better. Small differences tie, which leaves the operator's order to decide."""
        return (
            not self.healthy,
            self.shuns(method, now),
            self.lag_slots > LAGGING_SLOTS,
            self.failures > 0,
            int((self._latency_s or 0) / _SLOW_S),
        )

    def wait_s(self, now: float, *, send: bool) -> float:
        """How long before another request may start."""
        wait_s = self.allowance.wait_s(now, send=send)
        if self._in_flight[send] >= MAX_REQUESTS_IN_FLIGHT:
            wait_s = max(wait_s, 0.05)
        if self.failures >= _SICK_AFTER_FAILURES:
            gap_s = min(0.025 * 2.0 ** min(self.failures, 10), _LONGEST_RETRY_S)
            wait_s = max(wait_s, self._tried_at[send] + gap_s - now)
        return wait_s

    def start(self, request: Request[T], *, timeout_s: float, timed: bool) -> asyncio.Task[T]:
        """Takes the allowance at once, so that no other caller sees it as free.

        `timed` is for small requests, whose duration is the endpoint's latency.
        """
        now, send = monotonic(), request.method == SEND_METHOD
        self.allowance.start(now, send=send)
        self._tried_at[send] = now
        self._in_flight[send] += 1

        def finished(task: asyncio.Task[T]) -> None:
            self._in_flight[send] -= 1
            if not task.cancelled():
                task.exception()  # already recorded here, whether or not a caller still waits

        task = asyncio.create_task(self._attempt(request, now, timeout_s, timed))
        task.add_done_callback(finished)
        return task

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
            self._rest_s = min(2 * self._rest_s, _LONGEST_REST_S) if relapsed else 0.25
            self.rest_until = now + self._rest_s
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
                value = await post(self._session, self._url, request)
        except TimeoutError:
            result = "timeout"
            self.hung(monotonic())
            raise Unavailable("no answer in time") from None
        except ChainError as error:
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

    def _note_answer(self, method: str, started_at: float, timed: bool) -> None:
        now = monotonic()
        self.allowance.accepted(now, send=method == SEND_METHOD)
        self._shunned_until.pop(method, None)
        self._refused_methods.clear()
        if self.admitted and not self.healthy:
            log.info("endpoint_back", endpoint=self.label)
        self.failures = 0
        if timed:
            seconds = now - started_at
            self._latency_s = 0.8 * (self._latency_s or seconds) + 0.2 * seconds

    def _note_error(self, error: ChainError, method: str, started_at: float) -> None:
        now = monotonic()
        match error:
            case RateLimited():
                self.allowance.refused(
                    started_at, now, error.retry_after_s, send=method == SEND_METHOD
                )
            case RpcError():
                self._shunned_until[method] = now + _SHUN_METHOD_S
                self._refused_methods.add(method)
                if len(self._refused_methods) >= _SICK_AFTER_REFUSED_METHODS:
                    self._fell_sick(f"refuses every method: {error}", now)
            case Behind():
                pass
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
