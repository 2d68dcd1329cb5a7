"""Plans a run one turn at a time, by simulation on the node."""

import math
from collections.abc import Iterator

from cranker.clock import monotonic
from cranker.curta.search import Choice, Trail
from cranker.model.events import PlanEnd
from cranker.model.records import PlannedTurn
from cranker.rehearsal.jobs.plan import Plan
from cranker.rehearsal.jobs.shared import Shared
from cranker.rehearsal.jobs.trust import Fault
from cranker.rehearsal.node.downloads import Survey
from cranker.rehearsal.node.probing import Allowance, search
from cranker.rehearsal.trials import Trial
from cranker.rehearsal.workers.messages import plan_end


class Prober:
    def __init__(self, plan: Plan, shared: Shared) -> None:
        self._plan = plan
        self._shared = shared

    async def probe(
        self, survey: Survey, *, for_s: float = math.inf, failed: Trial | None = None
    ) -> bool:
        """Find each turn as the head reaches it. Says whether the plan ended in that time.

        `failed` is rehearsal's verdict on the turn at the head, which the node may overrule.
        """
        subject, run = survey.subject, self._plan.want.run
        guesser = self._shared.model_notes(subject).guesser
        if self._plan.notes.allowance is None:
            self._plan.notes.allowance = Allowance(
                self._plan.want.head, subject.matrices, monotonic()
            )
        allowance = self._plan.notes.allowance
        trail, trail_turn = Trail(), 0
        deadline = monotonic() + for_s
        while monotonic() < deadline:
            head, slot = self._plan.want.head, self._plan.want.slot
            if end := plan_end(head):
                self._plan.end(end, head.turns)
                return True
            hint = failed.sections if failed else ()
            trial = await self._search(survey, allowance, guesser.choices(trail, hint))
            if trial is None:
                if self._plan.want.head.turns == head.turns:
                    self._plan.end(PlanEnd.TOO_COSTLY, head.turns)
                    return True
            elif trial.error is None:
                if failed:
                    self._plan.log.info("probing_instead", reason=f"no {failed.error} on the node")
                    self._shared.trust.blame(subject, run, Fault.REFUTED)
                allowance.earn_turn()
                if head.turns == trail_turn:
                    guesser.learn(trail, trial.sections)
                trail, trail_turn, failed = trail.then(trial.sections), head.turns + 1, None
                turn = PlannedTurn(head.turns, trial.sections, trial.compute_units, head.core)
                self._plan.tell((turn,), rehearsed=False)
                await self._plan.head_leaves(head.turns, deadline - monotonic())
            elif await self._shared.simulator.outdated(run, head, slot, trial):
                await self._plan.stale_head_leaves(head.turns)
            else:
                self._plan.end(PlanEnd.FAILS, head.turns, trial.error)
                return True
        return False

    async def _search(
        self, survey: Survey, allowance: Allowance, choices: Iterator[Choice]
    ) -> Trial | None:
        """None if the allowance ran out, or the head moved on."""
        run, head, slot = self._plan.want.run, self._plan.want.head, self._plan.want.slot

        async def attempt(sections: Choice) -> Trial:
            trial = await self._shared.simulator.attempt(survey, run, head, slot, sections)
            allowance.spend(1)
            return trial

        def may_try() -> int:
            return allowance.left(monotonic()) if self._plan.want.head.turns == head.turns else 0

        return await search(choices, attempt, may_try)
