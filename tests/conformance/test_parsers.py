"""cranker.chain, given the very replies that Agave gave."""

import asyncio
import json

import pytest
from aiohttp import web
from solders.hash import Hash
from solders.message import Message
from solders.signature import Signature
from solders.transaction import Transaction
from websockets.asyncio.server import serve

from cranker import curta
from cranker.chain import accounts as programs
from cranker.chain.errors import Behind, RpcError
from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.chain.replies import Failure
from cranker.chain.rpc.node import Node
from cranker.chain.rpc.refusals import result_of as classified
from cranker.localnet.standin.program import PROGRAM_ID
from tests.conformance.record import NEW_RUNS, recorded
from tests.conformance.scene import COMPUTE_LIMIT, FEE, MODEL, NOWHERE, WALLET
from tests.support.scripted_node import ScriptedNode
from tests.support.waiting import until

ANY_SIGNATURE, ANY_TRANSACTION = Signature.default(), Transaction.default()
STALE = Failure("Custom", 3, curta.ProgramError.STALE_TURN)
OUT_OF_COMPUTE = Failure("ComputationalBudgetExceeded", 3)
OVER_LOADED_LIMIT = Failure("MaxLoadedAccountsDataSizeExceeded")


def result_of(name):
    return recorded()[name]["reply"]["result"]


@pytest.fixture
async def replaying():
    """`replaying(name)` is a Node whose next call gets that recorded reply."""
    genesis = Hash.from_string(result_of("genesis hash"))
    async with ScriptedNode(genesis) as server, Node([server.url]) as node:

        def arm(name):
            exchange = recorded()[name]
            server.script[exchange["method"]] = lambda _: web.json_response(exchange["reply"])
            return node

        assert await arm("genesis hash").genesis_hash() == genesis
        yield arm


async def test_accounts(replaying):
    heads = await replaying("heads").accounts([NOWHERE] * 4, length=384)
    run, missing, wallet, program_data = heads.value
    head = curta.decode_run_head(run.data, owner=run.owner, program_id=PROGRAM_ID)
    assert (head.turns, head.model, head.account_bytes) == (2, MODEL.address, run.space)
    assert missing is None
    assert (wallet.data, wallet.lamports) == (b"", 10**9 + 2 * 20_000 - 4 * FEE - 5_025)
    assert programs.deployed_slot(program_data.data) == 0

    run, program, _ = (await replaying("whole accounts").accounts([NOWHERE] * 3)).value
    assert curta.decode_run(run.data).prompt == "Once upon a time"
    assert program.executable
    past_the_end = replaying("slice past the end").accounts([NOWHERE], length=64, offset=10**6)
    assert (await past_the_end).value[0].data == b""


async def test_scans(replaying):
    [run] = (await replaying("scan").program_accounts(PROGRAM_ID, [], length=256)).value.values()
    assert curta.decode_run_head(run.data).turns == 2
    assert (await replaying("empty scan").program_accounts(NOWHERE, [], length=256)).value == {}


async def test_blockhash_position_and_fees(replaying):
    blockhash = await replaying("blockhash").latest_blockhash()
    position = await replaying("epoch").position()
    assert blockhash.last_valid_height - position.block_height in (150, 151)
    assert await replaying("fee").fee_for(Message.default()) == FEE
    assert await replaying("rent").rent_exempt_lamports(0) == 128 * 5_080
    assert await replaying("first block").first_available_block() == 0
    assert len(await replaying("prices").recent_price_minimums()) == len(result_of("prices")) > 0


async def test_leaders_contacts_and_stakes(replaying):
    schedule = await replaying("leaders").slot_leaders(0, 8)
    contacts, stakes = await replaying("nodes").contacts(), await replaying("stakes").stakes()
    assert set(schedule.leaders) < stakes.keys()
    for contact in map(contacts.get, stakes):
        assert (contact.client, str(contact.address.host)) == ("Agave", "127.0.0.1")
    assert min(stakes.values()) > 99_000 * 10**9


@pytest.mark.parametrize("name", ["statuses", "old statuses"])
async def test_statuses(replaying, name):
    *landed, unseen = (await replaying(name).statuses([ANY_SIGNATURE] * 6)).value
    assert [status.failure for status in landed] == [
        *(None, STALE, OUT_OF_COMPUTE, OVER_LOADED_LIMIT, None)
    ]
    assert all(status.confirmed for status in landed)
    assert unseen is None


async def test_history(replaying):
    infos = await replaying("signatures").signatures_for(NOWHERE, limit=5)
    assert [info.failed for info in infos] == [False, True, True, True, False]
    assert await replaying("transaction unseen").transaction(ANY_SIGNATURE) is None


@pytest.mark.parametrize(
    ("name", "failure", "reward"),
    [
        ("won", None, 20_000),
        ("v0", None, 20_000),
        ("stale", STALE, 0),
        ("over the loaded limit", OVER_LOADED_LIMIT, 0),
    ],
)
async def test_transactions(replaying, name, failure, reward):
    landed = await replaying(f"transaction {name}").transaction(ANY_SIGNATURE)
    assert (landed.signer, landed.failure, landed.fee_lamports) == (WALLET.pubkey(), failure, FEE)
    assert landed.balance_changes[WALLET.pubkey()] == reward - FEE
    assert (landed.compute_limit, landed.priority_fee_lamports) == (COMPUTE_LIMIT, FEE - 5_000)
    assert isinstance(curta.decode_instruction(landed.instructions[-1].data), curta.Turn)


async def test_a_simulation_with_accounts(replaying):
    won = await replaying("simulation").simulate(ANY_TRANSACTION, accounts=[NOWHERE] * 2)
    assert (won.failure, curta.decode_run(won.accounts[0].data).head.turns) == (None, 3)
    assert won.units == pytest.approx(MODEL.turn_units, rel=0.1)
    assert won.loaded_bytes > sum(MODEL.section_bytes)
    stale = await replaying("simulation stale").simulate(ANY_TRANSACTION, accounts=[NOWHERE] * 2)
    assert (stale.failure, stale.accounts) == (STALE, (None, None))


@pytest.mark.parametrize(
    ("name", "failure"),
    [
        ("wrong sections", Failure("Custom", 3, curta.ProgramError.INVALID_WEIGHTS)),
        ("out of compute", OUT_OF_COMPUTE),
        ("over the loaded limit", OVER_LOADED_LIMIT),
        ("penniless", Failure("AccountNotFound")),
        ("expired", Failure("BlockhashNotFound")),
    ],
)
async def test_failed_simulations(replaying, name, failure):
    assert (await replaying(f"simulation {name}").simulate(ANY_TRANSACTION)).failure == failure


async def test_a_send_is_taken_or_refused(replaying):
    await replaying("send").send(b"wire")
    with pytest.raises(RpcError, match="failed to deserialize"):
        await replaying("send garbage").send(b"wire")


def refusals():
    return [
        name
        for name, exchange in recorded().items()
        if exchange.get("status") == 200 and "error" in exchange["reply"]
    ]


@pytest.mark.parametrize("name", refusals())
def test_every_refusal_keeps_its_code_or_means_a_lagging_node(name):
    reply = recorded()[name]["reply"]
    with pytest.raises(Behind if name.endswith("too early") else RpcError) as raised:
        classified(200, None, json.dumps(reply).encode())
    if isinstance(raised.value, RpcError):
        assert raised.value.code == reply["error"]["code"]


async def test_notifications():
    script = {
        "slotSubscribe": ("subscribe to slots", "slot began"),
        "programSubscribe": ("subscribe to new runs", "new run"),
    }

    async def replay(socket):
        async for text in socket:
            request = json.loads(text)
            answer, news = (recorded()[name]["reply"] for name in script[request["method"]])
            await socket.send(json.dumps(answer | {"id": request["id"]}))
            await socket.send(json.dumps(news))

    slots, runs = [], []
    async with serve(replay, "127.0.0.1", 0) as server, asyncio.TaskGroup() as tasks:
        subscriptions = Subscriptions([f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"])
        subscriptions.on_slots(slots.append)
        subscriptions.on_program(PROGRAM_ID, NEW_RUNS, 256, lambda *news: runs.append(news[2]))
        listening = tasks.create_task(subscriptions.run())
        await until(lambda: slots and runs)
        listening.cancel()

    assert slots[0] == recorded()["slot began"]["reply"]["params"]["result"]["slot"]
    head = curta.decode_run_head(runs[0].data)
    assert (head.turns, len(runs[0].data), runs[0].space) == (0, 256, head.account_bytes)
