import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from solders.compute_budget import ID as COMPUTE_BUDGET_ID
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.instruction import AccountMeta, Instruction
from solders.message import Message
from solders.pubkey import Pubkey

from cranker.chain.errors import BadReply
from cranker.chain.rpc.blocks import Included, parse_block, rank_of
from cranker.chain.rpc.node import Node
from cranker.localnet.faults import SPOILT_BLOCKS
from cranker.localnet.links import Schedule
from cranker.tracking.floors import Floors
from cranker.tracking.market import Market
from tests.ledger.samples import address
from tests.support.waiting import until

PAYER, PROGRAM, WRITTEN = map(address, range(1, 4))
VOTE = Pubkey.from_string("Vote111111111111111111111111111111111111111")
WORK = Instruction(PROGRAM, bytes(16), [AccountMeta(WRITTEN, False, True)])
ONE_MIB = Instruction(COMPUTE_BUDGET_ID, b"\4" + (2**20).to_bytes(4, "little"), [])
FULL = [set_compute_unit_limit(1_400_000), ONE_MIB]


@pytest.mark.parametrize(
    ("budget", "rank"),
    [
        ([], 11_500),
        (FULL, 1_780),
        ([*FULL, set_compute_unit_price(200)], 1_980),
        ([*FULL, set_compute_unit_price(9_700)], 11_500),
    ],
)
def test_rank_is_the_leaders_income_for_the_cost_requested(budget, rank):
    assert rank_of(Message([*budget, WORK], PAYER)) == pytest.approx(rank, rel=0.005)


def test_a_vote_has_no_rank():
    assert rank_of(Message([Instruction(VOTE, b"", [])], PAYER)) is None


@pytest.mark.parametrize("meta", [{"costUnits": 1}, {"costUnits": None}, {}, None])
def test_a_block_with_an_unreadable_transaction_is_no_sample(meta):
    block = {"transactions": [{"transaction": ["AAAA", "base64"], "meta": meta}]}
    assert parse_block(json.dumps(block)) is None


@pytest.mark.parametrize("text", ["{}", "7", '{"transactions": 7}'])
def test_a_malformed_block_is_a_bad_reply(text):
    with pytest.raises(BadReply):
        parse_block(text)


BULK = [Included(30_000, 1_000_000)] * 45


@pytest.mark.parametrize(
    ("blocks", "rank"),
    [
        ([[]], 0),
        ([BULK[:20]], 0),
        ([BULK], 30_000),
        ([[*BULK, Included(5_000, 900_000), Included(6_000, 900_000)]], 6_000),
        ([[*BULK, Included(1, 2_000)]], 30_000),  # it only filled a gap
        ([[*BULK, Included(None, 2_000_000)]], 30_000),
        ([BULK * 2, BULK], 0),  # this cluster's blocks hold more
    ],
)
def test_the_rank_that_cleared_the_last_block(blocks, rank):
    floors = Floors()
    assert [floors.clearing_rank(block) for block in blocks][-1] == rank


@asynccontextmanager
async def sampling(net):
    answers = []

    async def sample(slot):
        market.sample_floor(slot)
        return await until(lambda: next((each for each in answers if each.slot == slot), None))

    async with Node([net.rpc_url]) as node, asyncio.TaskGroup() as group:
        market = Market(node, net.program_id, [], is_ours=lambda _: False, emit=answers.append)
        task = group.create_task(market.run())
        sample.node = node
        yield sample
        task.cancel()


@pytest.mark.localnet(
    profile="public", seed=1, slot_s=0.1, rank_floors=(0, 4_000, 40_000), takes_quic=False
)
async def test_each_leaders_floor_is_read_from_its_block_and_blocks_are_rationed(localnet):
    async with sampling(localnet) as sample:
        schedule, seen = Schedule(localnet.profile, 1), set()
        await localnet.wait_slots(1)
        first = await localnet.slot()  # its block is not yet confirmed
        for slot in range(first, first + 32, 4):
            rank = (await sample(slot)).rank
            floor = schedule.leader(slot).rank_floor
            assert floor <= rank <= 1.5 * floor
            seen.add(floor)
        assert len(seen) > 1

        before = (await localnet.stats()).calls["getBlock"]
        for slot in range(first + 1, first + 25, 4):
            await sample(slot)
        assert (await localnet.stats()).calls["getBlock"] - before < 6


async def test_a_node_without_blocks_still_gives_an_answer(localnet):
    await localnet.set_faults(disabled_methods=["getBlock", "getRecentPrioritizationFees"])
    async with sampling(localnet) as sample:
        answer = await sample(5)
    assert (answer.price_microlamports, answer.rank) == (0, 0)


@pytest.mark.localnet(rank_floors=(4_000,), block_limit=12_000_000)
@pytest.mark.parametrize("spoilt", SPOILT_BLOCKS)
async def test_a_block_of_no_use_is_asked_for_once_and_nobody_is_blamed(localnet, spoilt):
    await localnet.set_faults(spoilt_blocks=spoilt)
    async with sampling(localnet) as sample:
        for _ in range(3):
            assert (await sample(await localnet.wait_slots(2) - 2)).rank == 0
            assert sample.node.endpoints[0].healthy
    assert 1 <= (await localnet.stats()).calls["getBlock"] <= 3
