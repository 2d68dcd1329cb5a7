"""Plans a run far ahead, by playing a copy of it in a worker."""

import asyncio
from contextlib import AsyncExitStack, suppress

from msgspec.structs import replace

from cranker.chain.errors import ChainError
from cranker.curta import RunHead
from cranker.model.records import PlannedTurn
from cranker.rehearsal.jobs.plan import Plan
from cranker.rehearsal.jobs.prober import Prober
from cranker.rehearsal.jobs.shared import Shared
from cranker.rehearsal.jobs.trust import Fault
from cranker.rehearsal.node.downloads import Survey, Unsettled
from cranker.rehearsal.node.simulator import NoPayer
from cranker.rehearsal.trials import Calibration, Subject
from cranker.rehearsal.workers.loading import MIB, CannotRehearse
from cranker.rehearsal.workers.messages import Advanced
from cranker.rehearsal.workers.pool import Pool
from cranker.rehearsal.workers.rehearsal import Rehearsal

_FIRST_BATCH_TURNS = 8
_LARGE_MODEL_BYTES = 4 * MIB
_LOADING_PATIENCE_S = 1.0
_CALIBRATION_TRIES = 3
_VOUCHING_TURNS = 16


class Rehearser:
    def __init__(self, plan: Plan, shared: Shared, prober: Prober) -> None:
        self._plan = plan
        self._shared = shared
        self._prober = prober
        self._proof: tuple[Subject, int] | None = None  # a turn that the chain has yet to reach

    def vouch_if_proved(self) -> None:
        want = self._plan.want
        if self._proof and want.head.turns >= self._proof[1]:
            self._shared.trust.vouch(self._proof[0], want.run)
            self._proof = None

    async def rehearse(self, pool: Pool, survey: Survey) -> None:
        subject = survey.subject
        async with AsyncExitStack() as stack:
            meanwhile = asyncio.create_task(self._probe_while_loading(survey))
            try:
                lease = pool.lease(survey, self._plan.want.run, self._plan.want.head)
                worker = await stack.enter_async_context(lease)
            finally:
                meanwhile.cancel()
            rehearsal = Rehearsal(self._shared.downloads, worker, subject, self._plan.want.run)
            advanced = await self._begin(rehearsal, survey)
            self._proof = subject, rehearsal.next_turn + _VOUCHING_TURNS
            while True:
                self._tell_rehearsed(subject, advanced, rehearsal.next_turn)
                if advanced.end or advanced.failure:
                    break
                await self._plan.until(lambda: self._plan.want.until_turn > rehearsal.next_turn)
                if rehearsal.better_reloaded(self._plan.want.head.turns):
                    await rehearsal.load(self._plan.want.head, self._plan.want.slot)
                advanced = await rehearsal.advance(self._plan.want.until_turn)
        if advanced.failure:
            # The node's runtime is newer than ours, and it can be asked only at the chain's head.
            told_until = min(rehearsal.next_turn, self._plan.planned_until)
            await self._plan.until(lambda: self._plan.want.head.turns >= told_until)
            if self._plan.want.head.turns < rehearsal.next_turn:
                raise Unsettled("the run was copied at a turn that its head has not reached")
            self._proof = None
            await self._prober.probe(survey, failed=advanced.failure)

    async def _probe_while_loading(self, survey: Survey) -> None:
        """A large model's run need not stand still until its weights have arrived."""
        if sum(survey.subject.footprint.section_bytes) > _LARGE_MODEL_BYTES:
            await asyncio.sleep(_LOADING_PATIENCE_S)
            with suppress(ChainError, NoPayer):  # rehearsal is about to take over anyway
                await self._prober.probe(survey)

    async def _begin(self, rehearsal: Rehearsal, survey: Survey) -> Advanced:
        """Play the first few turns, and check the first with the node if its model is new."""
        notes = self._shared.model_notes(survey.subject)
        for _ in range(_CALIBRATION_TRIES):
            head, slot = await rehearsal.load(self._plan.want.head, self._plan.want.slot)
            advanced = await rehearsal.begin(_FIRST_BATCH_TURNS)
            if not advanced.turns:
                break
            async with notes.calibrating:
                try:
                    if notes.calibration is None:
                        first = advanced.turns[0]
                        notes.calibration = await self._calibrate(survey, head, slot, first)
                except (ChainError, NoPayer) as error:
                    self._plan.log.warning("units_unchecked", reason=str(error))
                    break
            if notes.calibration:
                break
        return advanced

    async def _calibrate(
        self, survey: Survey, head: RunHead, slot: int, turn: PlannedTurn
    ) -> Calibration | None:
        """None if another cranker took the turn first."""
        simulator, run = self._shared.simulator, self._plan.want.run
        trial = await simulator.attempt(survey, run, head, slot, turn.sections)
        if trial.error is None:
            return Calibration(turn.compute_units, trial.compute_units)
        if await simulator.outdated(run, head, slot, trial):
            return None
        self._shared.trust.blame(survey.subject, run, Fault.REFUTED)
        raise CannotRehearse(f"a turn that was rehearsed fails on the node with {trial.error}")

    def _tell_rehearsed(self, subject: Subject, advanced: Advanced, next_turn: int) -> None:
        calibration = self._shared.model_notes(subject).calibration or Calibration()
        turns = [
            replace(turn, compute_units=calibration.correct(turn.compute_units))
            for turn in advanced.turns
            if turn.index >= self._plan.planned_until  # a new worker plays again what was told
        ]
        if turns or advanced.end:
            self._plan.notes.rehearsed = self._plan.want.generation, subject.deployed_slot
            self._plan.tell(turns, rehearsed=True, end=advanced.end, end_turn=next_turn)
