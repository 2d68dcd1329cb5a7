"""Failover: tries one read on endpoint after endpoint until its deadline."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from cranker.chain.errors import (
    BadReply,
    Behind,
    Busy,
    ChainError,
    Interrupted,
    RateLimited,
    RpcError,
    TooLarge,
    Unavailable,
    WrongCluster,
)
from cranker.chain.pauses import Pauses
from cranker.chain.rpc.endpoint import Endpoint
from cranker.chain.rpc.transport import Request
from cranker.clock import monotonic
from cranker.model.backoff import backoff_s

T = TypeVar("T")

# The failures after which a read gives an endpoint up, by the kind of the last. Otherwise one.
_TRIES = {Unavailable: 3, BadReply: 3, Behind: 5}
_UNCOUNTED = (RateLimited, Busy, Interrupted)
_FIRST_RETRY_S = 0.04
_LONGEST_WAIT_S = 15.0


class Failover(Generic[T]):
    def __init__(self, endpoints: Sequence[Endpoint], request: Request[T], pauses: Pauses) -> None:
        self._endpoints, self._pauses = endpoints, pauses
        self._method, self._urgency = request.method, request.urgency
        self._began_at = monotonic()
        self._running: dict[asyncio.Task[T], tuple[Endpoint, float]] = {}
        self._errors: dict[Endpoint, ChainError] = {}
        self._failures: Counter[Endpoint] = Counter()
        self._given_up: set[Endpoint] = set()
        self._not_before = dict.fromkeys(endpoints, -math.inf)

    async def first_answer(self, attempt: Callable[[Endpoint], asyncio.Task[T]]) -> T:
        try:
            while (now := monotonic()) < (deadline := self._deadline()):
                endpoint, due_at = self._next(now)
                if due_at <= now:
                    self._running[attempt(endpoint)] = endpoint, now
                    self._not_before[endpoint] = now + self._urgency.repeat_s
                elif self._running:
                    done, _ = await asyncio.wait(
                        self._running,
                        timeout=min(due_at, deadline) - now,
                        return_when=asyncio.FIRST_COMPLETED,
                    )
                    for task in done:
                        endpoint, _ = self._running.pop(task)
                        if not isinstance(error := task.exception(), ChainError):
                            self._blame_the_silent()
                            return task.result()
                        self._failed(endpoint, error)
                elif due_at < min(deadline, now + _LONGEST_WAIT_S):
                    await asyncio.sleep(due_at - now)
                else:
                    break
            self._blame_the_silent()
            raise self._verdict()
        finally:
            for task in self._running:
                task.cancel()

    def _deadline(self) -> float:
        """A pause of this process gives the read its whole time again."""
        return max(self._began_at, self._pauses.resumed_at) + self._urgency.deadline_s

    def _next(self, now: float) -> tuple[Endpoint, float]:
        """The endpoint to try next, and when."""
        patience_s = self._urgency.patience_s
        busy = dict(self._running.values())

        def ready_at(endpoint: Endpoint) -> float:
            # One that was given up may recover while a silent attempt keeps the read open.
            if endpoint.health.wrong_cluster or (endpoint in self._given_up and not busy):
                return math.inf
            return max(now + endpoint.wait_s(self._method, now), self._not_before[endpoint])

        def cost(endpoint: Endpoint) -> tuple[object, ...]:
            # A poor choice is worth trying only when the others are a long wait away.
            poor = (not endpoint.health.good, endpoint in busy, endpoint in self._given_up)
            rank = endpoint.health.rank(self._method, now)
            return ready_at(endpoint) + patience_s * sum(poor), endpoint in busy, rank

        best = min(self._endpoints, key=cost)
        return best, max(ready_at(best), max(busy.values(), default=-math.inf) + patience_s)

    def _failed(self, endpoint: Endpoint, error: ChainError) -> None:
        self._errors[endpoint] = error
        counted = type(error) not in _UNCOUNTED
        self._failures[endpoint] += counted
        wait_s = backoff_s(self._failures[endpoint] or 1, _FIRST_RETRY_S, math.inf)
        if type(error) is RateLimited:
            wait_s = max(wait_s, error.retry_after_s)
        elif counted and self._failures[endpoint] >= _TRIES.get(type(error), 1):
            self._given_up.add(endpoint)
            wait_s = math.inf if isinstance(error, TooLarge) else self._urgency.patience_s
        self._not_before[endpoint] = monotonic() + wait_s

    def _blame_the_silent(self) -> None:
        for endpoint, started_at in self._running.values():
            if monotonic() - started_at >= self._urgency.patience_s:
                self._errors[endpoint] = endpoint.was_silent(started_at)

    def _verdict(self) -> ChainError:
        def error_of(endpoint: Endpoint) -> ChainError:
            if endpoint.health.wrong_cluster:
                return WrongCluster(endpoint.health.problem)
            return self._errors.get(endpoint) or endpoint.no_room(self._method, monotonic())

        admitted = [each for each in self._endpoints if each.health.admitted]
        errors = {each: error_of(each) for each in admitted or self._endpoints}
        return combined(self._method, errors)


def combined(method: str, errors: dict[Endpoint, ChainError]) -> ChainError:
    """One error for a call that failed everywhere. It is an answer only if all gave one."""
    message = "; ".join(f"{each.label}: {error}" for each, error in errors.items())
    if any(each.health.admitted for each in errors):  # or else the method was never called
        message = f"{method}: {message}"
    kinds = {type(error) for error in errors.values()}
    refusals = [error for error in errors.values() if isinstance(error, RpcError)]
    limited = [each for each, error in errors.items() if isinstance(error, RateLimited)]
    whole: ChainError
    if refusals and len(refusals) == len(errors):
        whole = RpcError(message, refusals[0].code, refusals[0].data)
    elif limited:
        whole = RateLimited(message, min(each.wait_s(method, monotonic()) for each in limited))
    elif kinds and kinds <= {BadReply, TooLarge}:
        whole = BadReply(message)
    elif kinds in ({Behind}, {Interrupted}, {WrongCluster}):
        whole = kinds.pop()(message)
    else:
        whole = Unavailable(message)
    whole.refusal = next(iter(refusals), None)
    return whole
