"""The endpoints as a group: which are on our cluster, which lag, and which have recovered.

Checks are prompted by calls, never by a timer, so an idle daemon pays for none.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Any

import structlog
from solders.commitment_config import CommitmentLevel
from solders.hash import Hash
from solders.rpc.config import RpcContextConfig
from solders.rpc.requests import GetGenesisHash, GetSlot

from cranker.chain.errors import ChainError, Interrupted, RateLimited, RpcError
from cranker.chain.pauses import Pauses
from cranker.chain.rpc import parsing
from cranker.chain.rpc.endpoint import Endpoint
from cranker.chain.rpc.slots import SlotClock
from cranker.chain.rpc.transport import request_for
from cranker.clock import monotonic
from cranker.model.backoff import backoff_s

GENESIS = request_for(GetGenesisHash(), parsing.hash_value)
SLOT = request_for(GetSlot(RpcContextConfig(CommitmentLevel.Processed)), parsing.whole)

_PRECEDENCE_S = 2.0  # how long an earlier endpoint may take to name the cluster
_GATHER_S, _LONGEST_GATHER_S = 0.01, 1.0
_SURVEY_S = 20.0
_FIRST_RECHECK_S, _LONGEST_RECHECK_S = 1.0, 300.0  # of an endpoint on another cluster

log = structlog.get_logger()


class Pool:
    def __init__(self, endpoints: Sequence[Endpoint], genesis: Hash | None, pauses: Pauses) -> None:
        self.pauses = pauses
        self.endpoints = endpoints
        self.genesis = genesis
        self._checks: dict[Endpoint, asyncio.Task[None]] = {}
        self._rechecks: dict[Endpoint, asyncio.Task[None]] = {}  # whose request has not left yet
        self._surveyed_at = dict.fromkeys(endpoints, monotonic())
        self._refusals: Counter[Endpoint] = Counter()  # in a row, for its cluster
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

    def succeed(self, older: "Pool") -> None:
        """Calls that are under way finish on the older endpoints, or when this pool closes."""
        older._background.update(self._background)
        for task in self._background:
            task.add_done_callback(older._background.discard)
        self._background = older._background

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

    async def recheck_cluster(self, endpoint: Endpoint) -> None:
        """Ask for the genesis hash after this moment. The parts of one read share the call."""
        if endpoint not in self._rechecks:
            self._rechecks[endpoint] = task = asyncio.create_task(self._recheck(endpoint))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            self.keep(task)
        await asyncio.shield(self._rechecks[endpoint])

    async def _recheck(self, endpoint: Endpoint) -> None:
        wait_s = endpoint.allowance.wait_s(GENESIS.method, monotonic())
        await asyncio.sleep(min(max(_GATHER_S, wait_s), _LONGEST_GATHER_S))
        del self._rechecks[endpoint]
        self.admit(endpoint, await endpoint.ask(GENESIS))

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
        return due and endpoint.wait_s(GENESIS.method, now) <= 0

    async def _check(self, endpoint: Endpoint) -> None:
        method = GENESIS.method
        try:
            # What answers at a URL after an outage need not be what answered before it.
            if not endpoint.healthy:
                endpoint.genesis = await endpoint.ask(GENESIS)
                await self._choose_cluster(endpoint)
                self.admit(endpoint, endpoint.genesis)
            if endpoint.admitted and len(self.endpoints) > 1:
                method = SLOT.method
                self._surveyed_at[endpoint] = asked_at = monotonic()
                await self._survey(endpoint, asked_at)
        except (RateLimited, Interrupted) as error:
            endpoint.problem = str(error)
        except ChainError as error:
            if isinstance(error, RpcError) and endpoint.healthy:
                endpoint.failures = 0  # it answers, and only lacks getSlot
            elif not endpoint.failures or isinstance(error, RpcError):
                endpoint.failed(f"{method}: {error}", monotonic())
        finally:
            del self._checks[endpoint]

    async def _survey(self, endpoint: Endpoint, asked_at: float) -> None:
        slot = await endpoint.ask(SLOT)
        if not endpoint.clock.fits(slot, asked_at, monotonic()):
            if endpoint.clock.slot is not None:
                self.admit(endpoint, await endpoint.ask(GENESIS))
                slot = await endpoint.ask(SLOT)
            endpoint.clock.set(slot, monotonic())
        endpoint.reached(slot, asked_at)
        self.saw_slot(endpoint, slot, asked_at)

    async def _choose_cluster(self, endpoint: Endpoint) -> None:
        earlier = self.endpoints[: self.endpoints.index(endpoint)]
        give_up_at = monotonic() + _PRECEDENCE_S
        while self.genesis is None and monotonic() < give_up_at:
            running = [self._checks[e] for e in earlier if e in self._checks and not e.failures]
            if not running:
                break
            await asyncio.wait(running, timeout=0.02)
        if self.genesis is None:
            self.genesis = next(e.genesis for e in self.endpoints if e.genesis is not None)

    def admit(self, endpoint: Endpoint, genesis: Hash) -> None:
        """Let the endpoint in, or shut it out, by the genesis hash that it has just named."""
        endpoint.admitted = genesis == self.genesis
        if endpoint.admitted:
            if self._refusals.pop(endpoint, 0):
                log.info("endpoint_back", endpoint=endpoint.label)
        else:
            self._refusals[endpoint] += 1
            rest_s = backoff_s(self._refusals[endpoint], _FIRST_RECHECK_S, _LONGEST_RECHECK_S)
            endpoint.problem = f"on another cluster: genesis {genesis}, not {self.genesis}"
            endpoint.rest_until = monotonic() + rest_s
            endpoint.clock = SlotClock()
            if not endpoint.wrong_cluster:
                log.error("endpoint_refused", endpoint=endpoint.label, problem=endpoint.problem)
        endpoint.wrong_cluster = not endpoint.admitted
