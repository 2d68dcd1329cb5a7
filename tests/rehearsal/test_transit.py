"""How many copies of runs the daemon holds at once, on their way to a worker."""

import asyncio

import pytest

from cranker.rehearsal.node.downloads import Downloads
from cranker.rehearsal.workers.messages import RunCopy
from cranker.rehearsal.workers.rehearsal import Rehearsal
from tests.engine.makers import address, head

SMALL, MIDDLING, HUGE = 600_000, 3_000_000, 10_000_000


class Passage(Downloads):
    """Both ends: a copy is held from its download until the worker has taken it."""

    def __init__(self):
        super().__init__(None, address("program"))
        self.held, self.taking = [], asyncio.Event()

    async def run(self, run, head, min_slot):
        self.held.append(head.core_length)
        return RunCopy(min_slot, head, (), None, None)

    async def ask(self, request):
        try:
            await self.taking.wait()
        finally:
            self.held.remove(request.copy.head.core_length)

    async def load(self, *sizes):
        loads = [Rehearsal(self, self, None, None).load(head(core_length=n), 1) for n in sizes]
        tasks = list(map(asyncio.create_task, loads))
        await asyncio.sleep(0)  # each runs until it has to wait
        return tasks


@pytest.mark.parametrize(
    ("sizes", "held"),
    [([HUGE] * 24 + [SMALL], [HUGE, SMALL]), ([MIDDLING] * 5, [MIDDLING] * 3)],
)
async def test_large_runs_wait_for_room_and_small_ones_pass(sizes, held):
    passage = Passage()
    loads = await passage.load(*sizes)
    assert passage.held == held
    passage.taking.set()
    assert [loaded.core_length for loaded, _ in await asyncio.gather(*loads)] == sizes


async def test_a_dropped_run_gives_back_its_room_even_while_it_waits_for_more():
    passage = Passage()
    *dropped, last = await passage.load(MIDDLING, HUGE, HUGE)
    for load in dropped:
        load.cancel()
    passage.taking.set()
    assert (await last)[0].core_length == HUGE
