import asyncio
from contextlib import suppress

import pytest

from cranker.localnet.standin.program import PROGRAM_ID
from cranker.rehearsal.planner import Planner
from tests.rehearsal.chain import MIB, Asker, StillChain


@pytest.fixture
def chain():
    return StillChain()


@pytest.fixture
async def start(chain, tmp_path):
    """Starts a Planner, and returns the Asker that is wired to it."""
    tasks = []

    def start(node=chain, **changes):
        asker = Asker(chain)
        options = {
            "program_id": PROGRAM_ID,
            "payer": lambda: chain.payer,
            "cache_dir": tmp_path / "weights",
            "rehearse": True,
            "memory_bytes": 300 * MIB,
            "cache_bytes": 100 * MIB,
        }
        asker.sections = Planner(node, emit=asker.hear, **options | changes)
        asker.task = asyncio.create_task(asker.sections.run())
        tasks.append(asker.task)
        return asker

    yield start
    for task in tasks:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
