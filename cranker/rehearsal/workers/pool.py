"""The worker pool: places models and runs on workers, within the allowed cores and memory."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import structlog

from cranker.chain.retries import pause_s
from cranker.clock import monotonic
from cranker.curta import RunHead
from cranker.model.records import Footprint, RunKey
from cranker.rehearsal.node.downloads import Survey
from cranker.rehearsal.trials import Subject
from cranker.rehearsal.workers.loading import MIB, CannotRehearse, Loader
from cranker.rehearsal.workers.messages import CloseStage, Request, RunRequest, UnloadRun
from cranker.rehearsal.workers.process import Worker

log = structlog.get_logger()

_WORKER_BYTES = 36 * MIB  # Python and solders
_STAGE_BYTES = 6 * MIB  # an empty LiteSVM
_RUNS_A_WORKER = 4  # beyond this, another worker is worth its memory
_LINGER_S = 24 * 3_600.0  # loading a model again takes longer than a short run lasts
_DEATHS_FORGOTTEN_S = 120.0


@dataclass(eq=False, slots=True)
class _Seat:
    """One model in one worker."""

    subject: Subject
    worker: Worker
    runs: dict[RunKey, RunHead] = field(default_factory=dict)
    loaded: asyncio.Task[None] = field(init=False)
    eviction: asyncio.TimerHandle | None = None

    def rewards_lamports(self) -> int:
        return sum(map(rewards_left_lamports, self.runs.values()))


class _Tenant(NamedTuple):
    """A seat's inputs to the memory estimate. `worker` is None for one yet to be started."""

    worker: Worker | None
    footprint: Footprint
    run_bytes: tuple[int, ...]


def rewards_left_lamports(head: RunHead) -> int:
    """The most that a run's budget can still pay its crankers."""
    return head.budget_remaining // max(1, head.next_turn_cost) * head.turn_reward


def _estimate_bytes(tenants: list[_Tenant]) -> int:
    held = 0
    scratch: dict[Worker | None, int] = {}
    for worker, footprint, run_bytes in tenants:
        metadata, *matrices = footprint.section_bytes
        # The program is held as given, as verified, and as machine code.
        held += _STAGE_BYTES + 8 * footprint.program_bytes
        held += sum(footprint.section_bytes) + sum(run_bytes)
        # A turn copies the accounts that it loads, and the allocator keeps a freed copy to hand.
        turn_bytes = metadata + sum(sorted(matrices)[-2:]) + 2 * max(run_bytes, default=0)
        scratch[worker] = max(scratch.get(worker, 0), 2 * turn_bytes)
    return held + sum(_WORKER_BYTES + each for each in scratch.values())


def _spare_cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (usable or 1) - 1)


class Pool:
    """Starts workers when runs need them, and ends each with its last model to free its memory."""

    def __init__(
        self, loader: Loader, memory_bytes: int, on_crash: Callable[[Subject, RunKey | None], None]
    ) -> None:
        self._loader = loader
        self._memory_bytes = memory_bytes
        self._on_crash = on_crash
        self._max_workers = _spare_cores()
        self._workers: dict[Worker, asyncio.Task[None]] = {}
        self._seats: list[_Seat] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._deaths = 0
        self._died_at = 0.0

    @asynccontextmanager
    async def lease(self, survey: Survey, run: RunKey, head: RunHead) -> AsyncIterator[Worker]:
        """A worker that holds the model and has room for the run, or else CannotRehearse."""
        seat = self._seat(survey, head)
        seat.runs[run] = head
        if seat.eviction:
            seat.eviction.cancel()
        try:
            await asyncio.shield(seat.loaded)
            yield seat.worker
        finally:
            del seat.runs[run]
            if seat in self._seats:
                seat.worker.tell(UnloadRun(seat.subject, run))
                if not seat.runs:
                    loop = asyncio.get_running_loop()
                    seat.eviction = loop.call_later(_LINGER_S, self._evict, seat)

    async def close(self) -> None:
        for seat in list(self._seats):
            self._evict(seat)
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _seat(self, survey: Survey, head: RunHead) -> _Seat:
        subject = survey.subject
        if _estimate_bytes([_Tenant(None, subject.footprint, (head.account_bytes,))]) > (
            self._memory_bytes
        ):
            raise CannotRehearse("the model is too large for rehearsal's memory")
        while not (places := [w for w in self._places(subject) if self._fits(w, subject, head)]):
            idle = next((s for s in self._seats if not s.runs and s.subject != subject), None)
            if idle is None:
                raise CannotRehearse("other runs fill rehearsal's memory")
            self._evict(idle)
        worker = places[0] or self._start_worker()
        if seat := self._find(worker, subject):
            return seat
        twins = [seat.loaded for seat in self._seats if seat.subject == subject]
        seat = _Seat(subject, worker)
        seat.loaded = self._start(self._load(seat, survey, twins))
        seat.loaded.add_done_callback(lambda task: self._evict_if_failed(seat, task))
        self._seats.append(seat)
        return seat

    def _places(self, subject: Subject) -> list[Worker | None]:
        """Where a run could go, the best first. None is a new worker."""
        holders = [seat.worker for seat in self._seats if seat.subject == subject]
        places: list[Worker | None] = [*self._workers]
        if len(places) < self._max_workers:
            places.append(None)
        if holders and sum(subject.footprint.section_bytes) >= self._loader.cache_bytes:
            places = [*holders]  # a second copy would be a second download

        def crowding(worker: Worker | None) -> tuple[int, bool]:
            runs = sum(len(seat.runs) for seat in self._seats if seat.worker is worker)
            return runs // _RUNS_A_WORKER, worker not in holders

        return sorted(places, key=crowding)

    def _fits(self, worker: Worker | None, subject: Subject, head: RunHead) -> bool:
        joined = self._find(worker, subject)

        def run_bytes(seat: _Seat | None) -> tuple[int, ...]:
            return tuple(each.account_bytes for each in seat.runs.values()) if seat else ()

        tenants = [
            _Tenant(seat.worker, seat.subject.footprint, run_bytes(seat))
            for seat in self._seats
            if seat is not joined
        ]
        tenants.append(_Tenant(worker, subject.footprint, (*run_bytes(joined), head.account_bytes)))
        return _estimate_bytes(tenants) <= self._memory_bytes

    def _find(self, worker: Worker | None, subject: Subject) -> _Seat | None:
        return next((s for s in self._seats if s.worker is worker and s.subject == subject), None)

    async def _load(self, seat: _Seat, survey: Survey, twins: list[asyncio.Task[None]]) -> None:
        if twins:
            await asyncio.wait(twins)  # and then find the weights in the cache
        await self._loader.load(seat.worker, survey, seat.rewards_lamports)

    def _evict_if_failed(self, seat: _Seat, loading: asyncio.Task[None]) -> None:
        if not loading.cancelled() and loading.exception():
            self._evict(seat)

    def _evict(self, seat: _Seat) -> None:
        if seat not in self._seats:
            return
        self._seats.remove(seat)
        if seat.eviction:
            seat.eviction.cancel()
        if not seat.runs:  # those who wait must get the loader's own error
            seat.loaded.cancel()
        if any(other.worker is seat.worker for other in self._seats):
            seat.worker.tell(CloseStage(seat.subject))
        elif running := self._workers.pop(seat.worker, None):
            running.cancel()

    def _start_worker(self) -> Worker:
        worker = Worker(self._bury)
        start_in_s = max(0.0, self._died_at + pause_s(self._deaths) - monotonic())
        self._workers[worker] = self._start(worker.run(start_in_s))
        return worker

    def _bury(self, worker: Worker, culprit: Request | None, reason: str) -> None:
        model = str(culprit.subject.model) if culprit else None
        log.warning("rehearsal_worker_died", reason=reason, model=model)
        now = monotonic()
        self._deaths = 1 + self._deaths * (now - self._died_at < _DEATHS_FORGOTTEN_S)
        self._died_at = now
        self._workers.pop(worker, None)
        for seat in [seat for seat in self._seats if seat.worker is worker]:
            self._evict(seat)
        if culprit:
            run = culprit.run if isinstance(culprit, RunRequest) else None
            self._on_crash(culprit.subject, run)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
