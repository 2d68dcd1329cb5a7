"""The endpoints as a group: which are on our cluster, which lag, and which have recovered.

Checks are prompted by calls, never by a timer, so an idle daemon pays for none.
"""

import asyncio
from collections.abc import Sequence
from time import monotonic
from typing import Any, TypeVar

import structlog
from solders.hash import Hash

from cranker.chain import parsing
from cranker.chain.endpoint import Endpoint
from cranker.chain.errors import ChainError, RateLimited, RpcError
from cranker.chain.transport import Request

T = TypeVar("T")

_GENESIS = Request("getGenesisHash", [], parsing.hash_value)
_SLOT = Request("getSlot", [{"commitment": "processed"}], parsing.whole)

_CHECK_TIMEOUT_S = 4.0
_PRECEDENCE_S = 2.0  # how long an earlier endpoint may take to name the cluster
_SURVEY_S = 20.0
_RECHECK_CLUSTER_S = 300.0

log = structlog.get_logger()


class Pool:
    def __init__(self, endpoints: Sequence[Endpoint], genesis: Hash | None) -> None:
        self.endpoints = endpoints
        self.genesis = genesis
        self._checks: dict[Endpoint, asyncio.Task[None]] = {}
        self._surveyed_at = dict.fromkeys(endpoints, monotonic())
        self._background: set[asyncio.Task[Any]] = set()

    def admitted(self) -> list[Endpoint]:
        return [endpoint for endpoint in self.endpoints if endpoint.admitted]

    def checks_of_strangers(self) -> list[asyncio.Task[None]]:
        """Running checks that may yet admit an endpoint."""
        return [task for endpoint, task in self._checks.items() if not endpoint.admitted]

    def keep(self, task: asyncio.Task[Any]) -> None:
        """Let a task outlive the call that began it, but not the pool."""
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def close(self) -> None:
        tasks = list(self._background)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def tend(self, now: float) -> None:
        """Start whichever checks are due."""
        for endpoint in self.endpoints:
            if endpoint not in self._checks and self._is_due(endpoint, now):
                self._checks[endpoint] = task = asyncio.create_task(self._check(endpoint))
                self.keep(task)

    def saw_slot(self, endpoint: Endpoint, slot: int, asked_at: float) -> None:
        # Only what the others said before we asked shows that this one is behind.
        known = [
            other.slot or 0
            for other in self.admitted()
            if other is not endpoint and other.slot_seen_at <= asked_at
        ]
        endpoint.lag_slots = max(0, max(known, default=0) - slot)
        endpoint.slot, endpoint.slot_seen_at = slot, monotonic()

    def _is_due(self, endpoint: Endpoint, now: float) -> bool:
        if endpoint.wrong_cluster:
            due = now >= endpoint.rest_until
        elif not endpoint.admitted:
            due = now >= endpoint.rest_until or not any(e.healthy for e in self.endpoints)
        elif len(self.endpoints) == 1:
            due = False  # the calls themselves try it
        elif endpoint.failures:
            due = now >= endpoint.rest_until
        else:
            due = now - max(endpoint.slot_seen_at, self._surveyed_at[endpoint]) >= _SURVEY_S
        return due and endpoint.wait_s(now, send=False) <= 0

    async def _check(self, endpoint: Endpoint) -> None:
        method = _GENESIS.method
        try:
            # What answers at a URL after an outage need not be what answered before it.
            if not endpoint.healthy:
                endpoint.genesis = await self._ask(endpoint, _GENESIS)
                await self._judge(endpoint)
            if endpoint.admitted and len(self.endpoints) > 1:
                method = _SLOT.method
                await asyncio.sleep(endpoint.wait_s(monotonic(), send=False))
                self._surveyed_at[endpoint] = asked_at = monotonic()
                self.saw_slot(endpoint, await self._ask(endpoint, _SLOT), asked_at)
        except RateLimited as error:
            endpoint.problem = str(error)
        except ChainError as error:
            if isinstance(error, RpcError) and endpoint.healthy:
                endpoint.failures = 0  # it answers, and only lacks getSlot
            elif not endpoint.failures or isinstance(error, RpcError):
                endpoint.failed(f"{method}: {error}", monotonic())
        finally:
            del self._checks[endpoint]

    async def _ask(self, endpoint: Endpoint, request: Request[T]) -> T:
        return await endpoint.start(request, timeout_s=_CHECK_TIMEOUT_S, timed=True)

    async def _judge(self, endpoint: Endpoint) -> None:
        earlier = self.endpoints[: self.endpoints.index(endpoint)]
        give_up_at = monotonic() + _PRECEDENCE_S
        while self.genesis is None and monotonic() < give_up_at:
            running = [self._checks[e] for e in earlier if e in self._checks and not e.failures]
            if not running:
                break
            await asyncio.wait(running, timeout=0.02)
        if self.genesis is None:
            self.genesis = next(e.genesis for e in self.endpoints if e.genesis is not None)

        endpoint.admitted = endpoint.genesis == self.genesis
        if not endpoint.admitted:
            endpoint.problem = f"on another cluster: genesis {endpoint.genesis}, not {self.genesis}"
            endpoint.rest_until = monotonic() + _RECHECK_CLUSTER_S
            if not endpoint.wrong_cluster:
                log.error("endpoint_refused", endpoint=endpoint.label, problem=endpoint.problem)
        endpoint.wrong_cluster = not endpoint.admitted
