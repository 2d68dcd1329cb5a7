"""Answers the engine's WantPlan actions with Planned events, one job for each run."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from solders.pubkey import Pubkey

from cranker.chain.rpc.node import Node
from cranker.model.actions import WantPlan
from cranker.model.events import Planned, RehearsalChanged
from cranker.model.records import RunKey
from cranker.rehearsal.jobs.job import Job
from cranker.rehearsal.jobs.shared import Shared
from cranker.rehearsal.jobs.trust import Fault, Trust
from cranker.rehearsal.node.downloads import Downloads
from cranker.rehearsal.node.simulator import Simulator
from cranker.rehearsal.trials import Subject
from cranker.rehearsal.workers.loading import Loader
from cranker.rehearsal.workers.pool import Pool


class Planner:
    def __init__(
        self,
        node: Node,
        *,
        program_id: Pubkey,
        payer: Callable[[], Pubkey],
        cache_dir: Path,
        rehearse: bool,
        memory_bytes: int,
        cache_bytes: int,
        emit: Callable[[Planned | RehearsalChanged], None],
    ) -> None:
        """`memory_bytes` is for all the workers together; `payer` only appears in simulations."""
        downloads = Downloads(node, program_id)
        loader = Loader(downloads, cache_dir, cache_bytes)
        self._emit = emit
        self._pool = Pool(loader, memory_bytes, self._blame_crash)
        self._shared = Shared(
            downloads,
            Simulator(node, downloads, payer),
            self._pool if rehearse else None,
            Trust(self._tell_outage),
            emit,
        )
        self._jobs: dict[Pubkey, Job] = {}  # by address, since a stage holds one run at each
        self._changed = asyncio.Event()

    def want(self, want: WantPlan) -> None:
        job = self._jobs.get(want.run.address)
        if job is None or job.want.run != want.run or job.want.generation < want.generation:
            self._jobs[want.run.address] = Job(want, self._shared)
            self._changed.set()
        elif job.want.generation == want.generation:
            job.update(want)

    def drop(self, run: RunKey) -> None:
        job = self._jobs.get(run.address)
        if job and job.want.run == run:
            del self._jobs[run.address]
            self._changed.set()

    async def run(self) -> None:
        tasks: dict[Job, asyncio.Task[None]] = {}
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    await self._changed.wait()
                    self._changed.clear()
                    for job in tasks.keys() - self._jobs.values():
                        tasks.pop(job).cancel()
                    for job in self._jobs.values():
                        if job not in tasks:
                            tasks[job] = group.create_task(job.run())
        finally:
            await self._pool.close()

    def _blame_crash(self, subject: Subject, run: RunKey | None) -> None:
        self._shared.trust.blame(subject, run, Fault.CRASH)

    def _tell_outage(self, outage: str | None) -> None:
        reason = outage or "the program changed, or a model is rehearsed correctly"
        self._emit(RehearsalChanged(working=outage is None, reason=reason))
