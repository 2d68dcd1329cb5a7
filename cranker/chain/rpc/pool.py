"""The endpoints as a group: which are on our cluster, and which of them a call goes to.

Checks are prompted by calls, never by a timer, so an idle daemon pays for none.
"""

import asyncio
import math
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

from msgspec.structs import replace
from solders.hash import Hash

from cranker.chain.errors import BadReply, ChainError, RpcError, Unavailable, WrongCluster
from cranker.chain.pauses import Pauses
from cranker.chain.replies import AtSlot
from cranker.chain.rpc import parsing
from cranker.chain.rpc.endpoint import Endpoint
from cranker.chain.rpc.failover import Failover, combined
from cranker.chain.rpc.transport import HOT, Request, Urgency
from cranker.chain.rpc.vetting import SLOT, vet
from cranker.clock import monotonic
from cranker.rpc.refusals import INVALID_PARAMS

T = TypeVar("T")

_GENESIS = Request("getGenesisHash", [], parsing.hash_value)
_GATHER_S, _LONGEST_GATHER_S = 0.01, 1.0
_ASK_FINALIZED_S = 600.0  # not for good: where both work, finalized is many seconds slower


class Pool:
    def __init__(self, endpoints: Sequence[Endpoint], genesis: Hash | None, pauses: Pauses) -> None:
        self.endpoints, self._genesis, self._pauses = endpoints, genesis, pauses
        self._tasks: set[asyncio.Task[Any]] = set()
        self._checking: set[Endpoint] = set()
        self._identifying: dict[Endpoint, asyncio.Task[Hash]] = {}  # whose call has not left yet
        self._finalized_until: dict[Endpoint, float] = {}

    def admitted(self) -> list[Endpoint]:
        return [endpoint for endpoint in self.endpoints if endpoint.health.admitted]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def genesis_hash(self, urgency: Urgency) -> Hash:
        """Returns once some endpoint is known to be on our cluster."""
        self._start_checks()
        if self._genesis is not None and self.admitted():
            return self._genesis
        return await self._admit_one(self.endpoints, urgency)

    async def switch(self, endpoints: Sequence[Endpoint]) -> None:
        """Use these endpoints from now on, unless none answers or one is on another cluster."""
        tries = (self._admit_one([each], HOT) for each in endpoints)
        found = await asyncio.gather(*tries, return_exceptions=True)
        if stray := next((each for each in found if isinstance(each, WrongCluster)), None):
            raise stray
        if not any(each.health.admitted for each in endpoints):
            raise Unavailable("; ".join(map(str, found)))
        self.endpoints = endpoints

    async def read(self, request: Request[T]) -> T:
        self._start_checks()
        # While others serve, one that has only ever failed is left to the checks.
        usable = [e for e in self.endpoints if e.health.admitted or not e.health.failures]
        failover = Failover(usable if self.admitted() else self.endpoints, request, self._pauses)
        return await failover.first_answer(lambda each: self._spawn(self._read_from(each, request)))

    def send_targets(self, method: str) -> list[Endpoint]:
        admitted, now = self.admitted(), monotonic()
        willing = [e for e in admitted if e.health.good and not e.health.shuns(method, now)]
        return willing or admitted

    async def send(self, request: Request[T]) -> None:
        """Hand it once to every endpoint that has room, and await the first to take it."""
        await self.genesis_hash(request.urgency)
        calls = {e: self._spawn(e.call(request)) for e in self.send_targets(request.method)}
        for call in asyncio.as_completed(calls.values()):
            with suppress(ChainError):
                await call
                return
        errors = {each: cast(ChainError, call.exception()) for each, call in calls.items()}
        raise combined(request.method, errors)

    async def _read_from(self, endpoint: Endpoint, request: Request[T]) -> T:
        if not endpoint.health.admitted:
            await self._identify(endpoint)
        asked_at = monotonic()
        value = await self._call(endpoint, request)
        if await vet(endpoint, value, asked_at) or request.binding:
            # Asked after the reply, so that a URL which changed clusters before it is found out.
            await self._identify(endpoint)
        if not endpoint.health.admitted:
            raise WrongCluster(endpoint.health.problem)
        if request.commitment == "processed" and isinstance(value, AtSlot):
            # Only what the others said before we asked shows that this one is behind.
            others = [each.health.motion for each in self.admitted() if each is not endpoint]
            known = max((each.slot for each in others if each.moved_at <= asked_at), default=0)
            endpoint.health.surveyed(monotonic(), max(0, known - value.slot))
        return value

    async def _call(self, endpoint: Endpoint, request: Request[T]) -> T:
        """`finalized` stands in for `confirmed` where that is refused."""
        if request.commitment != "confirmed":
            return await endpoint.call(request)
        if monotonic() < self._finalized_until.get(endpoint, -math.inf):
            return await endpoint.call(request.at_finalized())
        try:
            return await endpoint.call(request)
        except RpcError as error:
            if type(error) is not RpcError or error.code != INVALID_PARAMS:
                raise
        value = await endpoint.ask(request.at_finalized())
        self._finalized_until[endpoint] = monotonic() + _ASK_FINALIZED_S
        return value

    async def _admit_one(self, endpoints: Sequence[Endpoint], urgency: Urgency) -> Hash:
        failover = Failover(endpoints, replace(_GENESIS, urgency=urgency), self._pauses)
        return await failover.first_answer(lambda each: self._spawn(self._identify(each)))

    async def _identify(self, endpoint: Endpoint) -> Hash:
        """Admit or expel it by a call made after this moment. The parts of one read share one."""
        if endpoint not in self._identifying:
            self._identifying[endpoint] = self._spawn(self._ask_genesis(endpoint))
        return await asyncio.shield(self._identifying[endpoint])

    async def _ask_genesis(self, endpoint: Endpoint) -> Hash:
        wait_s = endpoint.wait_s(_GENESIS.method, monotonic())
        await asyncio.sleep(min(max(_GATHER_S, wait_s), _LONGEST_GATHER_S))
        del self._identifying[endpoint]
        try:
            genesis = await endpoint.ask(_GENESIS)
        except (RpcError, BadReply) as error:  # which is no answer to the caller's own method
            endpoint.health.failed(problem := f"{_GENESIS.method}: {error}", monotonic())
            raise Unavailable(problem) from None
        if self._genesis not in (None, genesis):
            problem = f"on another cluster: genesis {genesis}, not {self._genesis}"
            endpoint.health.expel(problem, monotonic())
            raise WrongCluster(problem)
        self._genesis = genesis
        endpoint.health.admit()
        self._start_checks()
        return genesis

    def _start_checks(self) -> None:
        """Until the cluster is known there are none, so that the operator's order decides it."""
        now = monotonic()
        for endpoint in self.endpoints if self._genesis is not None else ():
            # The calls themselves try a lone endpoint.
            wanted = len(self.endpoints) > 1 or endpoint.health.wrong_cluster
            due = wanted and endpoint.health.check_due(now) and endpoint not in self._checking
            if due and endpoint.wait_s(_GENESIS.method, now) <= 0:
                self._checking.add(endpoint)
                self._spawn(self._check(endpoint))

    async def _check(self, endpoint: Endpoint) -> None:
        health = endpoint.health
        try:
            with suppress(ChainError):
                # What answers at a URL after an outage need not be what answered before it.
                if health.failures or not health.good:
                    await self._identify(endpoint)
                health.surveyed(monotonic(), health.lag_slots)  # even if it lacks getSlot
                await self._read_from(endpoint, SLOT)
        finally:
            self._checking.remove(endpoint)

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that may outlive the call that began it, but not the pool."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.remove(task)
        with suppress(ChainError, asyncio.CancelledError):  # its caller may have gone
            task.result()
