import asyncio

import pytest
from solders.hash import Hash

from cranker.chain.replies import Blockhash, Position
from cranker.model.fees import LARGEST, SMALLEST
from cranker.sending.quotes import Quoter
from tests.ledger.samples import address


class Node:
    def __init__(self):
        self.checked = {}  # whether the cluster was, for each blockhash

    async def latest_blockhash(self, *, binding=True):
        recent = Blockhash(Hash.new_unique(), 240, 90)
        self.checked[recent.hash] = binding
        return recent

    async def position(self):
        return Position(90, 90, 1_000)

    async def fee_for(self, message):
        return 5_000


@pytest.mark.parametrize(("busy", "checked"), [(False, [True, False]), (True, [True] * 3)])
async def test_idle_quotes_save_the_cluster_check_and_their_blockhash_signs_nothing(busy, checked):
    node, quotes, slot_s = Node(), asyncio.Queue(), -1.0  # every blockhash is old at once
    quoter = Quoter(node, address(1), address(2), slot_s=lambda: slot_s, emit=quotes.put_nowait)
    quoter.busy = busy
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(quoter.run())
        for shapes in ([LARGEST], [LARGEST, SMALLEST]):
            for shape in shapes:
                quoter.quote(shape)
            assert [(await quotes.get()).shape for _ in shapes] == shapes
        running.cancel()
    assert list(node.checked.values()) == checked
    slot_s = 1e9
    assert node.checked[(await quoter.blockhash()).hash]
