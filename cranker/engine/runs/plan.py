"""A run's known future turns, checked against the chain as it gets there."""

from itertools import islice

from cranker.curta import RunHead
from cranker.engine import tuning
from cranker.model import packing
from cranker.model.actions import Doubt, WantPlan
from cranker.model.events import PlanEnd, Planned
from cranker.model.records import Footprint, PlannedTurn, RunKey


class Plan:
    def __init__(self) -> None:
        self.generation = 0
        self.turns: dict[int, PlannedTurn] = {}
        self.footprint: Footprint | None = None
        self.rehearsed = True
        self.end: PlanEnd | None = None
        self.end_turn = 0
        self.detail = ""
        self._doubt: Doubt | None = None
        self._deposited_lamports: int | None = None
        self._asked: tuple[int, int, int] | None = None
        self._stranded_reads = 0
        self._packs: list[packing.Pack] = []
        self._most_pack_turns = 0

    def restart(self, doubt: Doubt | None) -> None:
        self.generation += 1
        self.turns.clear()
        self._packs = []
        self.end = None
        self._doubt, self._stranded_reads = doubt, 0
        self._deposited_lamports = self._asked = None

    def extend(self, planned: Planned) -> None:
        if planned.generation != self.generation:
            return
        self.turns.update((turn.index, turn) for turn in planned.turns)
        self._packs = self._packs[:-1]  # the last may grow
        self.footprint, self.rehearsed = planned.footprint, planned.rehearsed
        self.end, self.end_turn, self.detail = planned.end, planned.end_turn, planned.detail

    def check(self, head: RunHead) -> None:
        if doubt := self.doubt(head):
            self.restart(doubt)

    def doubt(self, head: RunHead) -> Doubt | None:
        """Forget the turns that have passed, and say if this head disproves the rest."""
        for index in [index for index in self.turns if index < head.turns]:
            del self.turns[index]
        expected = self.turns.get(head.turns)
        if expected and expected.core and head.core and expected.core != head.core:
            return Doubt.MISMATCH
        if self.end is PlanEnd.BUDGET and head.budget_deposited != self._deposited_lamports:
            return Doubt.MOVED
        if self.end in (PlanEnd.BUDGET, PlanEnd.COMPLETE, PlanEnd.FAILS):
            return Doubt.MISMATCH if head.turns > self.end_turn else None
        return None

    def stranded(self, head: RunHead) -> bool:
        """Called once a read: whether the plan starts beyond a head that is not catching up.

        Rehearsal may have copied the run from a block that then died.
        """
        answered = bool(self.turns) or self.end is not None
        beyond = answered and min(self.turns, default=self.end_turn) > head.turns
        self._stranded_reads = self._stranded_reads + 1 if beyond else 0
        return self._stranded_reads >= tuning.STRANDED_READS

    @property
    def units_per_turn(self) -> int:
        """Zero until a turn has been planned."""
        turns = list(islice(self.turns.values(), packing.MAX_PACK_TURNS))
        return sum(turn.compute_units for turn in turns) // max(1, len(turns))

    def packs(self, head: RunHead, most_turns: int) -> list[packing.Pack]:
        """The transactions into which the planned turns fit, from the head on."""
        if self.footprint is None:
            return []
        kept = [pack for pack in self._packs if pack[0].index >= head.turns]
        if most_turns != self._most_pack_turns or (kept and kept[0][0].index != head.turns):
            kept = []
        first = kept[-1][-1].index + 1 if kept else head.turns
        more = packing.packs_from(self.turns, first, most_turns, self.footprint, head.account_bytes)
        self._packs, self._most_pack_turns = [*kept, *more], most_turns
        return self._packs

    def ends_at(self, turn: int) -> bool:
        return self.end is not None and turn >= self.end_turn

    def request(self, run: RunKey, head: RunHead, slot: int, lead_turns: int) -> WantPlan | None:
        """What to ask for, if that has changed since the last time."""
        if self._asked == (self.generation, head.turns, lead_turns):
            return None
        self._asked = (self.generation, head.turns, lead_turns)
        if self._deposited_lamports is None:
            self._deposited_lamports = head.budget_deposited
        return WantPlan(run, head, slot, head.turns + lead_turns, self.generation, self._doubt)
