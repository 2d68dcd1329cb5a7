"""Planning one generation of one run: by rehearsal while that can be trusted, else by probing."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace

import structlog

from cranker.chain.errors import ChainError
from cranker.chain.retries import pause_s
from cranker.curta import DecodeError, ProgramError, RunHead, error_name
from cranker.model.actions import Doubt, WantPlan
from cranker.model.events import PlanEnd, Planned
from cranker.model.records import Footprint, PlannedTurn, RunKey
from cranker.rehearsal.downloads import Downloads, Survey, Unsettled
from cranker.rehearsal.loading import MIB, CannotRehearse, ProgramRefused
from cranker.rehearsal.messages import Advanced, plan_end
from cranker.rehearsal.pool import Pool
from cranker.rehearsal.probing import Allowance, search
from cranker.rehearsal.process import WorkerDied
from cranker.rehearsal.recent import Recent
from cranker.rehearsal.rehearsal import Closed, Rehearsal
from cranker.rehearsal.search import Choice, Guesser, Trail
from cranker.rehearsal.simulator import NoPayer, Simulator
from cranker.rehearsal.trials import Calibration, Subject, Trial
from cranker.rehearsal.trust import Fault, Trust

log = structlog.get_logger()

_FIRST_BATCH_TURNS = 8
_LARGE_MODEL_BYTES = 4 * MIB
_LOADING_PATIENCE_S = 1.0
_CALIBRATION_TRIES = 3
_UPGRADE_RETRIES = 3  # few, since an earlier doubt may have loaded the new version already
_VOUCHING_TURNS = 16
_STALE_WAIT_S = 5.0  # on a fork the head may never move
_FIRST_PROBING_SPELL_S = 5.0  # before rehearsal is tried again
_LONGEST_PROBING_SPELL_S = 600.0


@dataclass(slots=True)
class _ModelNotes:
    guesser: Guesser
    calibration: Calibration | None = None
    calibrating: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(slots=True)
class _RunNotes:
    """What must outlast a generation, and a pause in turning the run."""

    allowance: Allowance | None = None
    rehearsed: tuple[int, int] | None = None  # the generation, and the program's deployed slot


@dataclass(frozen=True, slots=True)
class Shared:
    """What all jobs use."""

    downloads: Downloads
    simulator: Simulator
    pool: Pool | None  # None: rehearsal is switched off
    trust: Trust
    emit: Callable[[Planned], None]
    models: Recent[Subject, _ModelNotes] = field(default_factory=lambda: Recent(64))
    runs: Recent[RunKey, _RunNotes] = field(default_factory=lambda: Recent(1024))


class Job:
    def __init__(self, want: WantPlan, shared: Shared) -> None:
        self.want = want
        self._shared = shared
        self._notes = shared.runs.use(want.run, _RunNotes)
        self._log = log.bind(run=str(want.run.address))
        self._updated = asyncio.Event()
        self._footprint = Footprint((), (), 0)
        self._planned_until = 0
        self._complete_at: int | None = None
        self._failures = 0
        self._proof: tuple[Subject, int] | None = None  # a turn that the chain has yet to reach

    def update(self, want: WantPlan) -> None:
        """The head has moved, and the engine found it as planned."""
        self.want = want
        self._updated.set()
        if self._proof and want.head.turns >= self._proof[1]:
            self._shared.trust.vouch(self._proof[0], want.run)
            self._proof = None

    async def run(self) -> None:
        """The engine asks again only when the head moves, so no wait here may need a reminder."""
        await self._plan_to_the_end()
        while self._complete_at is not None:
            # The engine drops a run that has ended. If it does not, that end was a dead fork's.
            await self._until(self._outlives_its_plan)
            await asyncio.sleep(_STALE_WAIT_S)
            self._planned_until = 0
            await self._plan_to_the_end()

    def _outlives_its_plan(self) -> bool:
        return self.want.head.turns == self._complete_at and plan_end(self.want.head) is None

    async def _plan_to_the_end(self) -> None:
        while True:
            try:
                return await self._plan()
            except Closed:
                return self._end(PlanEnd.COMPLETE, self.want.head.turns)
            except (ChainError, Unsettled, NoPayer, WorkerDied) as error:
                self._log.warning("planning_interrupted", reason=f"{type(error).__name__}: {error}")
            except Exception:  # a stranger's run must not take the others down with it
                self._log.exception("planning_failed")
            self._failures += 1
            await asyncio.sleep(pause_s(self._failures))

    async def _plan(self) -> None:
        trust, pool, run = self._shared.trust, self._shared.pool, self.want.run
        try:
            survey = await self._shared.downloads.survey(self.want.head.model, self.want.slot)
        except DecodeError:
            detail = error_name(ProgramError.INVALID_MODEL)
            return self._end(PlanEnd.FAILS, self.want.head.turns, detail)
        self._footprint = survey.subject.footprint
        trust.meet(survey.subject)
        self._weigh_doubt(survey.subject)

        spell_s = _FIRST_PROBING_SPELL_S
        while pool and trust.allows(survey.subject, run):
            try:
                return await self._rehearse(pool, survey)
            except ProgramRefused as refusal:
                trust.refuse_program(survey.subject, str(refusal))
            except (CannotRehearse, ChainError) as reason:  # a node may refuse only large reads
                if spell_s == _FIRST_PROBING_SPELL_S:
                    self._log.info("probing_instead", reason=str(reason))
                if await self._probe(survey, for_s=spell_s):
                    return None
                spell_s = min(2 * spell_s, _LONGEST_PROBING_SPELL_S)
        await self._probe(survey)
        return None

    def _weigh_doubt(self, subject: Subject) -> None:
        """A doubt counts against rehearsal only if that made the plan, on this same program."""
        if self._notes.rehearsed is None or self._notes.rehearsed[0] >= self.want.generation:
            return
        doubt, unchanged = self.want.doubt, self._notes.rehearsed[1] == subject.deployed_slot
        if unchanged and doubt is Doubt.UPGRADE and self._failures < _UPGRADE_RETRIES:
            raise Unsettled("the node does not show the program's upgrade yet")
        self._notes.rehearsed = None
        if unchanged and doubt in (Doubt.MISMATCH, Doubt.COMPUTE):
            self._shared.trust.blame(subject, self.want.run, Fault.DOUBT)
            if doubt is Doubt.COMPUTE:
                self._model_notes(subject).calibration = None

    async def _rehearse(self, pool: Pool, survey: Survey) -> None:
        subject = survey.subject
        async with AsyncExitStack() as stack:
            meanwhile = asyncio.create_task(self._probe_while_loading(survey))
            try:
                lease = pool.lease(survey, self.want.run, self.want.head)
                worker = await stack.enter_async_context(lease)
            finally:
                meanwhile.cancel()
            rehearsal = Rehearsal(self._shared.downloads, worker, subject, self.want.run)
            advanced = await self._begin(rehearsal, survey)
            self._proof = subject, rehearsal.next_turn + _VOUCHING_TURNS
            while True:
                self._tell_rehearsed(subject, advanced, rehearsal.next_turn)
                if advanced.end or advanced.failure:
                    break
                await self._until(lambda: self.want.until_turn > rehearsal.next_turn)
                if rehearsal.better_reloaded(self.want.head.turns):
                    await rehearsal.load(self.want.head, self.want.slot)
                advanced = await rehearsal.advance(self.want.until_turn)
        if advanced.failure:
            # The node's runtime is newer than ours, and it can be asked only at the chain's head.
            told_until = min(rehearsal.next_turn, self._planned_until)
            await self._until(lambda: self.want.head.turns >= told_until)
            if self.want.head.turns < rehearsal.next_turn:
                raise Unsettled("the run was copied at a turn that its head has not reached")
            self._proof = None
            await self._probe(survey, failed=advanced.failure)

    async def _probe_while_loading(self, survey: Survey) -> None:
        """A large model's run need not stand still until its weights have arrived."""
        if sum(survey.subject.footprint.section_bytes) > _LARGE_MODEL_BYTES:
            await asyncio.sleep(_LOADING_PATIENCE_S)
            with suppress(ChainError, NoPayer):  # rehearsal is about to take over anyway
                await self._probe(survey)

    async def _begin(self, rehearsal: Rehearsal, survey: Survey) -> Advanced:
        """Play the first few turns, and check the first with the node if its model is new."""
        notes = self._model_notes(survey.subject)
        for _ in range(_CALIBRATION_TRIES):
            head, slot = await rehearsal.load(self.want.head, self.want.slot)
            advanced = await rehearsal.begin(_FIRST_BATCH_TURNS)
            if not advanced.turns:
                break
            async with notes.calibrating:
                try:
                    if notes.calibration is None:
                        first = advanced.turns[0]
                        notes.calibration = await self._calibrate(survey, head, slot, first)
                except (ChainError, NoPayer) as error:
                    self._log.warning("units_unchecked", reason=str(error))
                    break
            if notes.calibration:
                break
        return advanced

    async def _calibrate(
        self, survey: Survey, head: RunHead, slot: int, turn: PlannedTurn
    ) -> Calibration | None:
        """None if another cranker took the turn first."""
        simulator, run = self._shared.simulator, self.want.run
        trial = await simulator.attempt(survey, run, head, slot, turn.sections)
        if trial.error is None:
            return Calibration(turn.compute_units, trial.compute_units)
        if await simulator.outdated(run, head, slot, trial):
            return None
        self._shared.trust.blame(survey.subject, run, Fault.REFUTED)
        raise CannotRehearse(f"a turn that was rehearsed fails on the node with {trial.error}")

    async def _probe(
        self, survey: Survey, *, for_s: float = math.inf, failed: Trial | None = None
    ) -> bool:
        """Find each turn as the head reaches it. Says whether the plan ended in that time.

        `failed` is rehearsal's verdict on the turn at the head, which the node may overrule.
        """
        subject, run = survey.subject, self.want.run
        guesser = self._model_notes(subject).guesser
        if self._notes.allowance is None:
            self._notes.allowance = Allowance(self.want.head, subject.matrices, time.monotonic())
        allowance = self._notes.allowance
        trail, trail_turn = Trail(), 0
        deadline = time.monotonic() + for_s
        while time.monotonic() < deadline:
            head, slot = self.want.head, self.want.slot
            if end := plan_end(head):
                self._end(end, head.turns)
                return True
            hint = failed.sections if failed else ()
            trial = await self._search(survey, allowance, guesser.choices(trail, hint))
            if trial is None:
                if self.want.head.turns == head.turns:
                    self._end(PlanEnd.TOO_COSTLY, head.turns)
                    return True
            elif trial.error is None:
                if failed:
                    self._log.info("probing_instead", reason=f"no {failed.error} on the node")
                    self._shared.trust.blame(subject, run, Fault.REFUTED)
                allowance.earn_turn()
                if head.turns == trail_turn:
                    guesser.learn(trail, trial.sections)
                trail, trail_turn, failed = trail.then(trial.sections), head.turns + 1, None
                turn = PlannedTurn(head.turns, trial.sections, trial.compute_units, head.core)
                self._tell((turn,), rehearsed=False)
                await self._head_leaves(head.turns, deadline - time.monotonic())
            elif await self._shared.simulator.outdated(run, head, slot, trial):
                await self._head_leaves(head.turns, _STALE_WAIT_S)
            else:
                self._end(PlanEnd.FAILS, head.turns, trial.error)
                return True
        return False

    async def _search(
        self, survey: Survey, allowance: Allowance, choices: Iterator[Choice]
    ) -> Trial | None:
        """None if the allowance ran out, or the head moved on."""
        run, head, slot = self.want.run, self.want.head, self.want.slot

        async def attempt(sections: Choice) -> Trial:
            trial = await self._shared.simulator.attempt(survey, run, head, slot, sections)
            allowance.spend(1)
            return trial

        def may_try() -> int:
            return allowance.left(time.monotonic()) if self.want.head.turns == head.turns else 0

        return await search(choices, attempt, may_try)

    def _model_notes(self, subject: Subject) -> _ModelNotes:
        return self._shared.models.use(subject, lambda: _ModelNotes(Guesser(subject.matrices)))

    async def _head_leaves(self, turns: int, longest_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(longest_s if longest_s < math.inf else None):
                await self._until(lambda: self.want.head.turns != turns)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._updated.clear()
            await self._updated.wait()

    def _tell_rehearsed(self, subject: Subject, advanced: Advanced, next_turn: int) -> None:
        calibration = self._model_notes(subject).calibration or Calibration()
        turns = [
            replace(turn, compute_units=calibration.correct(turn.compute_units))
            for turn in advanced.turns
            if turn.index >= self._planned_until  # a new worker plays again what was told
        ]
        if turns or advanced.end:
            self._notes.rehearsed = self.want.generation, subject.deployed_slot
            self._tell(turns, rehearsed=True, end=advanced.end, end_turn=next_turn)

    def _end(self, end: PlanEnd, end_turn: int, detail: str = "") -> None:
        self._tell((), rehearsed=False, end=end, end_turn=end_turn, detail=detail)

    def _tell(
        self,
        turns: Sequence[PlannedTurn],
        *,
        rehearsed: bool,
        end: PlanEnd | None = None,
        end_turn: int = 0,
        detail: str = "",
    ) -> None:
        self._failures = 0
        if not rehearsed:
            self._notes.rehearsed = None
        if turns:
            self._planned_until = turns[-1].index + 1
        run, generation = self.want.run, self.want.generation
        end_turn = end_turn if end else 0
        self._complete_at = end_turn if end is PlanEnd.COMPLETE else None
        self._shared.emit(
            Planned(
                run, generation, self._footprint, tuple(turns), rehearsed, end, end_turn, detail
            )
        )
