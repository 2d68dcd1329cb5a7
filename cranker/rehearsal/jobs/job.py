"""Chooses how a run is planned: by rehearsal while that can be trusted, else by probing."""

import asyncio

from cranker.chain.errors import ChainError
from cranker.chain.retries import pause_s
from cranker.curta import DecodeError, ProgramError, error_name
from cranker.model.actions import Doubt, WantPlan
from cranker.model.backoff import backoff_s
from cranker.model.events import PlanEnd
from cranker.rehearsal.jobs.plan import Plan
from cranker.rehearsal.jobs.prober import Prober
from cranker.rehearsal.jobs.rehearser import Rehearser
from cranker.rehearsal.jobs.shared import RunNotes, Shared
from cranker.rehearsal.jobs.trust import Fault
from cranker.rehearsal.node.downloads import Unsettled
from cranker.rehearsal.node.simulator import NoPayer
from cranker.rehearsal.trials import Subject
from cranker.rehearsal.workers.loading import CannotRehearse, ProgramRefused
from cranker.rehearsal.workers.process import WorkerDied
from cranker.rehearsal.workers.rehearsal import Closed

_UPGRADE_RETRIES = 3  # few, since an earlier doubt may have loaded the new version already
_FIRST_PROBING_SPELL_S = 5.0  # before rehearsal is tried again
_LONGEST_PROBING_SPELL_S = 600.0


class Job:
    """Plans one run, until the engine discards that plan and asks for a new generation."""

    def __init__(self, want: WantPlan, shared: Shared) -> None:
        self._shared = shared
        self._plan = Plan(want, shared.runs.use(want.run, RunNotes), shared.emit)
        self._prober = Prober(self._plan, shared)
        self._rehearser = Rehearser(self._plan, shared, self._prober)

    @property
    def want(self) -> WantPlan:
        return self._plan.want

    def update(self, want: WantPlan) -> None:
        """The head has moved, and the engine found it as planned."""
        self._plan.update(want)
        self._rehearser.vouch_if_proved()

    async def run(self) -> None:
        """The engine asks again only when the head moves, so no wait here may need a reminder."""
        await self._plan_to_the_end()
        while self._plan.complete_at is not None:
            await self._plan.outlived()
            await self._plan_to_the_end()

    async def _plan_to_the_end(self) -> None:
        while True:
            try:
                return await self._attempt()
            except Closed:
                return self._plan.end(PlanEnd.COMPLETE, self.want.head.turns)
            except (ChainError, Unsettled, NoPayer, WorkerDied) as error:
                self._plan.log.warning(
                    "planning_interrupted", reason=f"{type(error).__name__}: {error}"
                )
            except Exception:  # a stranger's run must not take the others down with it
                self._plan.log.exception("planning_failed")
            self._plan.failures += 1
            await asyncio.sleep(pause_s(self._plan.failures))

    async def _attempt(self) -> None:
        trust, pool, run = self._shared.trust, self._shared.pool, self.want.run
        try:
            survey = await self._shared.downloads.survey(self.want.head.model, self.want.slot)
        except DecodeError:
            detail = error_name(ProgramError.INVALID_MODEL)
            return self._plan.end(PlanEnd.FAILS, self.want.head.turns, detail)
        self._plan.footprint = survey.subject.footprint
        trust.meet(survey.subject)
        self._weigh_doubt(survey.subject)

        failures = 0
        while pool and trust.allows(survey.subject, run):
            try:
                return await self._rehearser.rehearse(pool, survey)
            except ProgramRefused as refusal:
                trust.refuse_program(survey.subject, str(refusal))
            except (CannotRehearse, ChainError) as reason:  # a node may refuse only large reads
                failures += 1
                if failures == 1:
                    self._plan.log.info("probing_instead", reason=str(reason))
                spell_s = backoff_s(failures, _FIRST_PROBING_SPELL_S, _LONGEST_PROBING_SPELL_S)
                if await self._prober.probe(survey, for_s=spell_s):
                    return None
        await self._prober.probe(survey)
        return None

    def _weigh_doubt(self, subject: Subject) -> None:
        """A doubt counts against rehearsal only if that made the plan, on this same program."""
        notes = self._plan.notes
        if notes.rehearsed is None or notes.rehearsed[0] >= self.want.generation:
            return
        doubt, unchanged = self.want.doubt, notes.rehearsed[1] == subject.deployed_slot
        if unchanged and doubt is Doubt.UPGRADE and self._plan.failures < _UPGRADE_RETRIES:
            raise Unsettled("the node does not show the program's upgrade yet")
        notes.rehearsed = None
        if unchanged and doubt in (Doubt.MISMATCH, Doubt.COMPUTE):
            self._shared.trust.blame(subject, self.want.run, Fault.DOUBT)
            if doubt is Doubt.COMPUTE:
                self._shared.model_notes(subject).calibration = None
