"""Failover: tries one read on endpoint after endpoint until its deadline."""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from cranker.chain.errors import (
    BadReply,
    Behind,
    ChainError,
    Interrupted,
    QuotaSpent,
    RateLimited,
    RpcError,
    TooLarge,
    Unavailable,
    WrongCluster,
)
from cranker.chain.replies import AtSlot, Simulation
from cranker.chain.rpc.endpoint import Endpoint, at_finalized, commitment_of
from cranker.chain.rpc.pool import Pool
from cranker.chain.rpc.refusals import INVALID_PARAMS
from cranker.chain.rpc.transport import Request
from cranker.chain.rpc.vetting import vet
from cranker.clock import monotonic
from cranker.model.backoff import backoff_s

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Urgency:
    patience_s: float  # before a second attempt starts beside a silent first
    deadline_s: float
    repeat_s: float = 0.0  # before the second may go to the endpoint that has the first


HOT = Urgency(patience_s=1.0, deadline_s=5.0)
SLOW = Urgency(patience_s=3.0, deadline_s=15.0)
# A hang is often one connection's, but a second copy of a download slows the first.
BULK = Urgency(patience_s=10.0, deadline_s=120.0, repeat_s=30.0)

_TRIES_PER_ENDPOINT = 3
_TRIES_WHILE_BEHIND = 5
_FIRST_BEHIND_WAIT_S = 0.04
_ADMISSION_POLL_S = 0.02
_LONGEST_RATE_WAIT_S = 15.0


@dataclass(slots=True)
class _Attempt:
    endpoint: Endpoint
    started_at: float
    finalized: bool  # asked in place of confirmed
    answered: bool = False  # and now being vetted


class Read(Generic[T]):
    def __init__(
        self, pool: Pool, request: Request[T], urgency: Urgency, min_slot: int | None = None
    ) -> None:
        self._pool = pool
        self._request = request
        self._urgency = urgency
        self._min_slot = min_slot or 0
        self._commitment = commitment_of(request)
        self._deadline = monotonic() + urgency.deadline_s
        self._running: dict[asyncio.Task[T], _Attempt] = {}
        self._errors: dict[Endpoint, ChainError] = {}
        self._tries: Counter[Endpoint] = Counter()
        self._not_before: dict[Endpoint, float] = {}
        self._try_finalized: set[Endpoint] = set()

    async def result(self) -> T:
        await await_admission(self._pool, self._deadline)
        try:
            while (now := self._now()) < self._deadline:
                wake_at = self._start_next(now)
                if self._running:
                    done, _ = await asyncio.wait(
                        self._running,
                        timeout=min(wake_at, self._deadline) - now,
                        return_when=asyncio.FIRST_COMPLETED,
                    )
                    for task in done:
                        if self._succeeded(task):
                            self._blame_the_silent()
                            return task.result()
                elif wake_at < min(self._deadline, now + _LONGEST_RATE_WAIT_S):
                    await asyncio.sleep(wake_at - now)
                else:
                    break
            self._blame_the_silent()
            raise self._verdict()
        finally:
            for task in self._running:
                task.cancel()

    def _now(self) -> float:
        """A pause of this process gives the read its whole time again."""
        resumed_at = self._pool.pauses.resumed_at
        self._deadline = max(self._deadline, resumed_at + self._urgency.deadline_s)
        return monotonic()

    def _start_next(self, now: float) -> float:
        """Start an attempt if one is due, and say when to look again."""
        patience_s = self._urgency.patience_s
        latest = max((attempt.started_at for attempt in self._running.values()), default=-math.inf)
        if now < latest + patience_s:
            return latest + patience_s

        candidates = self._candidates()
        if not candidates:
            # An endpoint whose first check is still under way may be able to answer.
            new = any(
                not (e.admitted or e.wrong_cluster or e.failures) for e in self._pool.endpoints
            )
            waiting = new and self._pool.checks_of_strangers()
            return now + _ADMISSION_POLL_S if waiting else math.inf

        def ready_at(endpoint: Endpoint) -> float:
            wait_s = endpoint.wait_s(self._request.method, now)
            return max(now + wait_s, self._not_before.get(endpoint, now))

        def cost(endpoint: Endpoint) -> tuple[Any, ...]:
            # A sick endpoint is worth trying only when the healthy ones are a long wait away.
            wait_s = ready_at(endpoint) - now + (0 if endpoint.healthy else patience_s)
            return wait_s, self._tries[endpoint], endpoint.rank(self._request.method, now)

        endpoint = min(candidates, key=cost)
        if (start_at := ready_at(endpoint)) > now:
            return start_at
        finalized = self._commitment == "confirmed" and (
            endpoint in self._try_finalized or endpoint.asks_finalized(now)
        )
        request = at_finalized(self._request) if finalized else self._request
        call = endpoint.start(
            replace(request, parse=self._parse) if self._min_slot else request,
            timeout_s=self._urgency.deadline_s,
            timed=self._urgency is HOT,
        )
        attempt = _Attempt(endpoint, now, finalized)
        task = asyncio.create_task(self._vetted(call, attempt))
        task.add_done_callback(partial(_end_with, call))
        self._running[task] = attempt
        self._tries[endpoint] += 1
        self._not_before[endpoint] = now + self._urgency.repeat_s
        return now + patience_s

    async def _vetted(self, call: asyncio.Task[T], attempt: _Attempt) -> T:
        value = await call
        attempt.answered = True
        await vet(self._pool, attempt.endpoint, self._request, value, attempt.started_at)
        return value

    def _candidates(self) -> list[Endpoint]:
        left = [endpoint for endpoint in self._pool.admitted() if self._has_tries_left(endpoint)]
        busy = {attempt.endpoint for attempt in self._running.values()}
        idle = [endpoint for endpoint in left if endpoint not in busy]
        return idle or left or self._last_resorts()

    def _last_resorts(self) -> list[Endpoint]:
        """A silent attempt keeps the read open, and those that failed may recover meanwhile."""
        failed = [e for e, error in self._errors.items() if not isinstance(error, TooLarge)]
        return [endpoint for endpoint in failed if endpoint.admitted] if self._running else []

    def _has_tries_left(self, endpoint: Endpoint) -> bool:
        match self._errors.get(endpoint):
            case RpcError() | TooLarge() | QuotaSpent():
                return False
            case RateLimited() | Interrupted():
                return True
            case Behind():
                return self._tries[endpoint] < _TRIES_WHILE_BEHIND
        return self._tries[endpoint] < _TRIES_PER_ENDPOINT

    def _parse(self, result: object) -> T:
        # Some nodes ignore minContextSlot, and some methods have none.
        value = self._request.parse(result)
        if isinstance(value, AtSlot | Simulation) and value.slot < self._min_slot:
            raise Behind(f"the node is at slot {value.slot}, before {self._min_slot}")
        return value

    def _succeeded(self, task: asyncio.Task[T]) -> bool:
        attempt = self._running.pop(task)
        endpoint, now = attempt.endpoint, monotonic()
        self._not_before[endpoint] = now
        try:
            value = task.result()
        except ChainError as error:
            self._errors[endpoint] = error
            if isinstance(error, Behind):
                wait_s = backoff_s(self._tries[endpoint], _FIRST_BEHIND_WAIT_S, math.inf)
                self._not_before[endpoint] = now + wait_s
                if self._commitment == "processed" and self._min_slot and endpoint.slot:
                    endpoint.lag_slots = max(endpoint.lag_slots, self._lag_shown(endpoint))
            elif self._may_lack_confirmed(error, attempt):
                self._try_finalized.add(endpoint)
                del self._errors[endpoint]
                return False
            if not self._has_tries_left(endpoint):
                self._not_before[endpoint] = now + self._urgency.patience_s
            return False
        if attempt.finalized and endpoint in self._try_finalized:
            endpoint.refused_confirmed(now)
        if self._commitment == "processed" and isinstance(value, AtSlot):
            self._pool.saw_slot(endpoint, value.slot, attempt.started_at)
        return True

    def _lag_shown(self, endpoint: Endpoint) -> int:
        """How far another endpoint is known to be ahead of the last slot that this one reached."""
        ahead = max((other.slot or 0 for other in self._pool.admitted()), default=0)
        return ahead - (endpoint.slot or 0) if ahead >= self._min_slot - 1 else 0

    def _may_lack_confirmed(self, error: ChainError, attempt: _Attempt) -> bool:
        return (
            type(error) is RpcError
            and error.code == INVALID_PARAMS
            and self._commitment == "confirmed"
            and not attempt.finalized
        )

    def _blame_the_silent(self) -> None:
        now = monotonic()
        for endpoint in {
            attempt.endpoint
            for attempt in self._running.values()
            if now - attempt.started_at >= self._urgency.patience_s
            and not (attempt.answered or self._pool.pauses.may_have_spoilt(attempt.started_at))
        }:
            self._errors[endpoint] = Unavailable("no answer in time")
            if self._tries[endpoint] == 1 or now >= self._deadline:
                endpoint.hung(now)

    def _verdict(self) -> ChainError:
        now, method = monotonic(), self._request.method
        errors = {
            endpoint: self._errors.get(endpoint) or _why_untried(endpoint, method, now)
            for endpoint in self._pool.admitted() or self._pool.endpoints
        }
        return combined(method, errors)


def _end_with(call: asyncio.Task[Any], vetting: asyncio.Task[Any]) -> None:
    call.cancel()  # a task that is cancelled before its first step never awaited it
    if not vetting.cancelled():
        vetting.exception()  # the read may have ended with another attempt


def _why_untried(endpoint: Endpoint, method: str, now: float) -> ChainError:
    if (wait_s := endpoint.allowance.wait_s(method, now)) > 0:
        reason = "its rate limit leaves no room" if endpoint.healthy else endpoint.problem
        return RateLimited(reason, wait_s)
    return Unavailable("too busy to be asked in time" if endpoint.healthy else endpoint.problem)


def combined(method: str, errors: dict[Endpoint, ChainError]) -> ChainError:
    """One error for a call that failed everywhere. It is an answer only if all gave one."""
    message = f"{method}: " + "; ".join(f"{e.label}: {error}" for e, error in errors.items())
    kinds = {type(error) for error in errors.values()}
    refusals = [error for error in errors.values() if isinstance(error, RpcError)]
    now = monotonic()
    waits_s = [
        endpoint.wait_s(method, now)
        for endpoint, error in errors.items()
        if isinstance(error, RateLimited)
    ]
    whole: ChainError
    if refusals and len(refusals) == len(errors):
        whole = RpcError(message, refusals[0].code, refusals[0].data)
    elif waits_s:
        whole = RateLimited(message, min(waits_s))
    elif kinds and kinds <= {BadReply, TooLarge}:
        whole = BadReply(message)
    elif kinds in ({Behind}, {Interrupted}, {WrongCluster}):
        whole = kinds.pop()(message)
    else:
        whole = Unavailable(message)
    whole.refusal = next(iter(refusals), None)
    return whole


async def await_admission(pool: Pool, deadline: float) -> None:
    """Return once some endpoint is known to be on our cluster."""
    pool.tend(monotonic())
    failures_before = [endpoint.failures for endpoint in pool.endpoints]
    while not pool.admitted():
        hopeless = all(
            endpoint.wrong_cluster or endpoint.failures >= before + _TRIES_PER_ENDPOINT - 1
            for endpoint, before in zip(pool.endpoints, failures_before, strict=True)
        )
        if hopeless or monotonic() >= deadline:
            message = "; ".join(f"{e.label}: {e.problem}" for e in pool.endpoints)
            if all(endpoint.wrong_cluster for endpoint in pool.endpoints):
                raise WrongCluster(message)
            raise Unavailable(message)
        if checks := pool.checks_of_strangers():
            await asyncio.wait(
                checks, timeout=_ADMISSION_POLL_S, return_when=asyncio.FIRST_COMPLETED
            )
        else:
            await asyncio.sleep(_ADMISSION_POLL_S)
        pool.tend(monotonic())
