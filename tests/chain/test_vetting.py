"""Well-formed replies that must not be believed, and caps on keys."""

import asyncio

import pytest
from solders.hash import Hash
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.chain.errors import Behind, RpcError, WrongCluster
from cranker.chain.rpc.node import Node
from cranker.chain.rpc.slots import STILL_S, Motion, SlotClock
from tests.support.scripted_node import ScriptedNode, account_json, error_reply, in_context
from tests.support.waiting import until

SLOT = 500_000
ADDRESS, SIGNATURE = Pubkey(bytes([1]) * 32), Signature.default()
READ, STATUSES, HASH = "getMultipleAccounts", "getSignatureStatuses", "getLatestBlockhash"


def blockhash(slot, blocks_left=150):
    entry = {"blockhash": str(Hash.default()), "lastValidBlockHeight": SLOT - 10 + blocks_left}
    return in_context(entry, slot)


# For each method: a reply that names a slot, and the call.
CALLS = {
    READ: (lambda slot: in_context([None], slot), lambda n: n.accounts([ADDRESS], length=0)),
    STATUSES: (lambda slot: in_context([None], slot), lambda n: n.statuses([SIGNATURE])),
    "getProgramAccounts": (
        lambda slot: in_context([], slot),
        lambda n: n.program_accounts(ADDRESS, [], length=0),
    ),
    HASH: (blockhash, Node.latest_blockhash),
    "getEpochInfo": (lambda slot: {"absoluteSlot": slot, "blockHeight": 1}, Node.position),
}


@pytest.fixture
async def server():
    async with ScriptedNode(slot=SLOT) as server:
        yield server


@pytest.fixture
async def node(server):
    async with Node([server.url]) as node:
        yield node


def in_turn(*replies):
    """The last is repeated."""
    left = list(replies)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


@pytest.mark.parametrize("method", CALLS)
@pytest.mark.parametrize("wrong", [SLOT + 10**7, SLOT + 200, 7])
async def test_one_wrong_slot_is_never_returned_whether_it_comes_first_or_later(
    server, node, method, wrong
):
    reply, call = CALLS[method]
    for _ in range(2):
        server.script[method] = in_turn(reply(wrong), reply(SLOT))
        assert (await call(node)).slot == SLOT
    assert node.endpoints[0].healthy
    assert (node.believes(wrong), node.believes(SLOT + 1)) == (False, True)


async def test_a_wrong_slot_is_caught_without_get_slot(server, node):
    server.script["getSlot"] = lambda _: error_reply(-32601)
    reply, call = CALLS[READ]
    server.script[READ] = in_turn(reply(10**9), reply(SLOT))
    assert (await call(node)).slot == SLOT


async def test_a_wrong_second_opinion_does_not_last(server, node):
    server.once("getSlot", lambda _: 10**9)
    assert (await node.accounts([ADDRESS], length=0)).slot == SLOT


async def test_a_transaction_cannot_be_from_the_future(server, node):
    def landed(slot):
        return {"slot": slot, "err": None, "signature": str(SIGNATURE)}

    server.script[STATUSES] = in_turn(*(in_context([landed(s)], SLOT) for s in (10**9, 5)))
    assert (await node.statuses([SIGNATURE])).value[0].slot == 5
    server.script["getSignaturesForAddress"] = in_turn([landed(10**9)], [landed(5)])
    assert (await node.signatures_for(ADDRESS, limit=1))[0].slot == 5


async def test_a_true_jump_is_believed_at_once(server, node):
    await node.accounts([ADDRESS], length=0)
    server.slot += 10**6
    assert (await node.accounts([ADDRESS], length=0)).slot == server.slot
    assert server.count(READ) == 2


@pytest.mark.parametrize(
    ("slots_ahead", "call"),
    [
        (10**6, CALLS[READ][1]),
        (0, lambda node: node.accounts([ADDRESS], length=0, commitment="confirmed")),
        (0, Node.latest_blockhash),
        (0, Node.position),
    ],
)
async def test_nothing_is_signed_or_booked_by_another_clusters_reply(
    server, node, slots_ahead, call
):
    server.script[HASH] = lambda _: blockhash(SLOT)
    await call(node)
    server.genesis, server.slot = Hash(bytes([8]) * 32), SLOT + slots_ahead
    with pytest.raises(WrongCluster, match="on another cluster"):
        await call(node)
    with pytest.raises(WrongCluster):
        await node.send(b"wire")


@pytest.mark.parametrize("blocks_left", [-50, 3, 10**7])
async def test_a_blockhash_that_cannot_serve_is_taken_from_another_endpoint(server, blocks_left):
    server.script[HASH] = lambda _: blockhash(SLOT - 200, blocks_left)
    async with Node([server.url]) as node:
        with pytest.raises(Behind, match=f"{blocks_left} blocks"):
            await node.latest_blockhash()
    async with ScriptedNode(slot=SLOT) as other, Node([server.url, other.url]) as node:
        other.script[HASH] = lambda _: blockhash(SLOT)
        for _ in range(3):
            assert (await node.latest_blockhash()).last_valid_height == SLOT + 140
        assert other.count("getEpochInfo") == 1


async def test_an_ageing_blockhash_serves_until_another_endpoint_has_a_fresh_one(server):
    server.script[HASH] = lambda _: blockhash(SLOT, 40)
    async with ScriptedNode(slot=SLOT) as other, Node([server.url, other.url]) as node:
        other.script[HASH] = lambda _: blockhash(SLOT)
        await node.genesis_hash()
        await until(lambda: all(view.slot for view in node.endpoints))
        heights = [(await node.latest_blockhash()).last_valid_height for _ in range(3)]
    assert heights == [SLOT + 30, SLOT + 140, SLOT + 140]


def capped(cap, refusal):
    def answer(params):
        entries = [account_json(lamports=bytes(Pubkey.from_string(key))[0]) for key in params[0]]
        return refusal() if len(entries) > cap else in_context(entries, SLOT)

    return answer


@pytest.mark.parametrize(
    "refusal",
    [
        (lambda: error_reply(-32615, "limited to a 5 range", 413)),
        (lambda: error_reply(-32615, "limited to a 20 range", 413)),
        (lambda: error_reply(-32602, "Not on this plan")),
    ],
    ids=["named", "misnamed", "unnamed"],
)
async def test_a_cap_on_keys_is_learnt_once(server, node, refusal):
    server.script[READ] = capped(5, refusal)
    addresses = [Pubkey(bytes([number]) * 32) for number in range(40)]
    for _ in range(2):
        before, checks = server.count(READ), server.count("getGenesisHash")
        read = await node.accounts(addresses, length=0, commitment="confirmed", one_slot=True)
        assert [account.lamports for account in read.value] == list(range(40))
    assert server.count(READ) - before == 8
    assert 0 < server.count("getGenesisHash") - checks < 8
    assert node.endpoints[0].healthy


async def test_other_refusals_teach_no_cap(server, node):
    server.script[READ] = lambda _: error_reply(-32099)
    with pytest.raises(RpcError):
        await node.accounts([ADDRESS] * 40, length=0)
    server.once(READ, lambda _: error_reply(-32099))
    await node.accounts([ADDRESS] * 40, length=0)
    before = server.count(READ)
    await node.accounts([ADDRESS] * 40, length=0)
    assert server.count(READ) == before + 1


async def test_a_pause_of_this_process_is_not_blamed_on_the_endpoint(server, node):
    async def answer_after_a_pause(_params):
        asyncio.get_running_loop().skip(60)
        await asyncio.sleep(0.01)
        return in_context([None], SLOT + 1)

    await node.accounts([ADDRESS], length=0)
    server.once(READ, answer_after_a_pause)
    server.slot += 1
    assert (await node.accounts([ADDRESS], length=0)).slot == SLOT + 1
    assert node.endpoints[0].healthy


@pytest.mark.parametrize("slot_s", [0.05, 0.2, 0.4])
def test_after_a_quiet_minute_the_true_slot_needs_no_second_opinion(slot_s):
    clock = SlotClock()
    for now in range(10):
        clock.advance(SLOT + int(now / slot_s), now)
    true = SLOT + int(70 / slot_s)
    assert [clock.fits(true + by, 70, 70) for by in (-1_000, 0, 1_000)] == [False, True, False]


def test_a_node_is_still_once_it_names_only_the_same_few_slots():
    motion = Motion()
    for now, slot in enumerate([100, 98, 68] * 2):
        motion.saw(slot, now, now)
    assert not motion.still
    motion.saw(100, 5, 99)  # asked before a pause
    assert not motion.still
    motion.saw(100, STILL_S, STILL_S)
    assert motion.still
    motion.saw(101, 20, 20)
    assert not motion.still


def test_a_still_node_that_starts_again_from_an_earlier_slot_is_moving():
    motion = Motion()
    for now in (0, STILL_S):
        motion.saw(100, now, now)
    assert motion.still
    for slot in range(50, 54):
        motion.saw(slot, slot, slot)
    assert (motion.still, motion.slot) == (False, 53)
