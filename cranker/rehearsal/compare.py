"""A live run's next turn, rehearsed and simulated side by side. It spends nothing."""

from dataclasses import dataclass
from pathlib import Path

from solders.pubkey import Pubkey

from cranker.chain.rpc.node import Node
from cranker.curta import DecodeError, RunHead
from cranker.model.records import Footprint, RunKey
from cranker.rehearsal.node.downloads import Downloads, Survey, Unsettled
from cranker.rehearsal.node.simulator import NoPayer, Simulator
from cranker.rehearsal.trials import Trial
from cranker.rehearsal.workers.loading import CannotRehearse, Loader
from cranker.rehearsal.workers.pool import Pool
from cranker.rehearsal.workers.process import WorkerDied
from cranker.rehearsal.workers.rehearsal import Closed, Rehearsal

_TRIES = 5


class CannotCompare(Exception):
    """The turn cannot be both rehearsed and simulated. The message says why."""


@dataclass(frozen=True, slots=True)
class Comparison:
    turn: int
    footprint: Footprint
    rehearsed: Trial  # its units are LiteSVM's own, uncorrected
    simulated: Trial  # of the same sections

    @property
    def agrees(self) -> bool:
        """Both succeed and pay, or both fail alike. Units may still differ a little."""
        return self.rehearsed.error == self.simulated.error


async def compare_next_turn(
    node: Node,
    address: Pubkey,
    head: RunHead,
    *,
    program_id: Pubkey,
    payer: Pubkey,
    cache_dir: Path,
    memory_bytes: int,
    cache_bytes: int,
) -> Comparison:
    """Raises CannotCompare, or ChainError if the node does not answer."""
    downloads = Downloads(node, program_id)
    simulator = Simulator(node, downloads, lambda: payer)
    pool = Pool(Loader(downloads, cache_dir, cache_bytes), memory_bytes, lambda *_: None)
    run = RunKey(address, head.opened_slot)
    try:
        survey = await downloads.survey(head.model, max(head.opened_slot, head.last_slot))
        async with pool.lease(survey, run, head) as worker:
            rehearsal = Rehearsal(downloads, worker, survey.subject, run)
            return await _compare(rehearsal, simulator, survey, run, head)
    except (CannotRehearse, Closed, DecodeError, NoPayer, Unsettled, WorkerDied) as error:
        raise CannotCompare(str(error)) from error
    finally:
        await pool.close()


async def _compare(
    rehearsal: Rehearsal, simulator: Simulator, survey: Survey, run: RunKey, head: RunHead
) -> Comparison:
    slot = survey.slot
    for _ in range(_TRIES):
        head, slot = await rehearsal.load(head, slot)
        advanced = await rehearsal.begin(1)
        if advanced.turns:
            rehearsed = Trial(advanced.turns[0].sections, advanced.turns[0].compute_units, None)
        elif advanced.failure:
            rehearsed = advanced.failure
        else:
            raise CannotCompare("the run has ended, or cannot pay its next turn")
        # If rehearsal found no sections at all, any will do to ask the node.
        simulated = await simulator.attempt(survey, run, head, slot, rehearsed.sections or (1,))
        if simulated.error is None or not await simulator.outdated(run, head, slot, simulated):
            return Comparison(head.turns, survey.subject.footprint, rehearsed, simulated)
    raise CannotCompare("others turn the run faster than it can be copied")
