"""One run's plan in progress: the turns that the engine wants, and those already reported."""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog

from cranker.model.actions import WantPlan
from cranker.model.events import PlanEnd, Planned
from cranker.model.records import Footprint, PlannedTurn
from cranker.rehearsal.jobs.shared import RunNotes
from cranker.rehearsal.workers.messages import plan_end

log = structlog.get_logger()

_STALE_WAIT_S = 5.0  # on a fork the head may never move


class Plan:
    def __init__(self, want: WantPlan, notes: RunNotes, emit: Callable[[Planned], None]) -> None:
        self.want = want
        self.notes = notes
        self.log = log.bind(run=str(want.run.address))
        self.footprint = Footprint((), (), 0)
        self.planned_until = 0
        self.complete_at: int | None = None
        self.failures = 0  # of planning, since anything was last told
        self._emit = emit
        self._updated = asyncio.Event()

    def update(self, want: WantPlan) -> None:
        self.want = want
        self._updated.set()

    async def outlived(self) -> None:
        """The engine drops a run that has ended. If it does not, that end was a dead fork's."""
        await self.until(
            lambda: self.want.head.turns == self.complete_at and plan_end(self.want.head) is None
        )
        await asyncio.sleep(_STALE_WAIT_S)
        self.planned_until = 0

    async def stale_head_leaves(self, turns: int) -> None:
        await self.head_leaves(turns, _STALE_WAIT_S)

    async def head_leaves(self, turns: int, longest_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(longest_s if longest_s < math.inf else None):
                await self.until(lambda: self.want.head.turns != turns)

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._updated.clear()
            await self._updated.wait()

    def end(self, end: PlanEnd, end_turn: int, detail: str = "") -> None:
        self.tell((), rehearsed=False, end=end, end_turn=end_turn, detail=detail)

    def tell(
        self,
        turns: Sequence[PlannedTurn],
        *,
        rehearsed: bool,
        end: PlanEnd | None = None,
        end_turn: int = 0,
        detail: str = "",
    ) -> None:
        self.failures = 0
        if not rehearsed:
            self.notes.rehearsed = None
        if turns:
            self.planned_until = turns[-1].index + 1
        run, generation = self.want.run, self.want.generation
        end_turn = end_turn if end else 0
        self.complete_at = end_turn if end is PlanEnd.COMPLETE else None
        self._emit(
            Planned(run, generation, self.footprint, tuple(turns), rehearsed, end, end_turn, detail)
        )
