"""Finds the fee of a run's next transaction, on clusters where fees depend on its size."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.chain.errors import ChainError
from cranker.chain.rpc.node import Node
from cranker.curta import DecodeError, RunHead
from cranker.curta.search import Choice, Guesser, Trail
from cranker.inspection import reads
from cranker.model.packing import MAX_PACK_TURNS, pack_at, shape_for
from cranker.model.records import Footprint, PlannedTurn, RunKey, Shape
from cranker.rehearsal.node.downloads import Downloads, Survey, Unsettled
from cranker.rehearsal.node.probing import search
from cranker.rehearsal.node.simulator import NoPayer, Simulator
from cranker.rehearsal.trials import Trial
from cranker.settings import Settings

MAX_SIMULATIONS = 128
_SIMULATIONS_A_RUN = 32
_DEADLINE_S = 15.0


def shape_of(turns: Sequence[PlannedTurn], footprint: Footprint, head: RunHead) -> Shape:
    """Of the transaction that starts with the first of these, as the engine packs it."""
    planned = {turn.index: turn for turn in turns}
    pack = pack_at(planned, turns[0].index, MAX_PACK_TURNS, footprint, head.account_bytes)
    return shape_for([pack], footprint, head.account_bytes)


class Sizer:
    """Sizes runs' next turns by simulation. Past its quota, it reuses the model's last result."""

    def __init__(self, node: Node, settings: Settings) -> None:
        self._node, self._settings = node, settings
        self._downloads = Downloads(node, settings.program_id)
        self._simulator = Simulator(node, self._downloads, lambda: self._payer)
        self._payer = reads.ANY_PAYER
        self._simulations = 0
        self._surveys: dict[Pubkey, Survey] = {}
        self._turns: dict[Pubkey, Trial] = {}  # the latest found, by model
        self._quotes: dict[Shape, int] = {}

    async def fees_lamports(self, heads: Mapping[Pubkey, RunHead]) -> dict[Pubkey, int]:
        """Leaves out the runs whose next turn it did not find."""
        fees = {}
        with suppress(TimeoutError):
            async with asyncio.timeout(_DEADLINE_S):
                for address, head in sorted(heads.items(), key=lambda run: -run[1].turn_reward):
                    with suppress(ChainError, DecodeError, NoPayer, Unsettled):
                        if trial := await self._next_turn(address, head):
                            fees[address] = await self._fee_lamports(trial, head)
        return fees

    async def _next_turn(self, address: Pubkey, head: RunHead) -> Trial | None:
        like = self._turns.get(head.model)
        last = min(MAX_SIMULATIONS, self._simulations + _SIMULATIONS_A_RUN)
        if self._simulations >= last:
            return like
        if head.model not in self._surveys:
            self._surveys[head.model] = await self._downloads.survey(head.model, 0)
        survey = self._surveys[head.model]
        trial = await search(
            Guesser(survey.subject.matrices).choices(Trail(), like.sections if like else ()),
            partial(self._attempt, survey, RunKey(address, head.opened_slot), head),
            lambda: last - self._simulations,
        )
        if trial and trial.error is None:
            self._turns[head.model] = trial
        return self._turns.get(head.model)

    async def _attempt(self, survey: Survey, run: RunKey, head: RunHead, sections: Choice) -> Trial:
        self._simulations += 1
        self._payer = head.opener  # no key is opened, so none of our wallets is known
        return await self._simulator.attempt(survey, run, head, 0, sections)

    async def _fee_lamports(self, trial: Trial, head: RunHead) -> int:
        settings, footprint = self._settings, self._surveys[head.model].subject.footprint
        # Rehearsal knows the turns that follow, so small ones share a transaction.
        count = MAX_PACK_TURNS if settings.rehearsal else 1
        turns = [PlannedTurn(n, trial.sections, trial.compute_units, b"") for n in range(count)]
        shape = replace(shape_of(turns, footprint, head), transfers=int(settings.fuses))
        if shape not in self._quotes:
            self._quotes[shape] = await reads.fee_lamports(self._node, settings.program_id, shape)
        return self._quotes[shape]
