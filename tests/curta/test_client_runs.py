import asyncio
import traceback
from functools import partial

import pytest
from aiohttp import web
from solana.rpc.async_api import AsyncClient
from solders.account import Account
from solders.hash import Hash
from solders.pubkey import Pubkey

from cranker import curta
from cranker.curta.client import Client, NotFound, Refused, RpcError, rpc
from cranker.localnet.standin.program import AUTHORITY
from tests.support.scripted_node import URL_SECRETS, ScriptedNode, error_reply
from tests.support.waiting import until

SOL = 10**9


@pytest.fixture
async def model(localnet):
    return await localnet.publish_model("quick")


async def test_a_whole_life_with_every_lamport_as_it_was_shown(localnet, client, costs, model):
    opener, _ = await asyncio.gather(localnet.new_wallet(), localnet.fund(AUTHORITY, SOL))
    wallets = {key.pubkey(): await localnet.balance(key) for key in (opener, AUTHORITY)}
    prompt = "Il était"

    assert await client.set_royalty(AUTHORITY, model, 5_000)
    assert await client.set_royalty(AUTHORITY, model, 5_000) is None
    estimate = partial(client.quote, model, prompt, max_tokens=3, rehearse=False)
    assert (await estimate()).budget is None
    quote = await client.quote(model, prompt, max_tokens=3, temperature=0.5, seed=9)
    assert quote.royalty == 5_000
    assert quote.turn_reward == (await client.get_config()).turn_reward
    run = await client.open_run(
        opener, model, prompt, max_tokens=3, budget=50_000, temperature=0.5, seed=9
    )
    assert await localnet.balance(run) == quote.rent + 50_000
    await localnet.add_rival("pipelining")
    seen = []
    async for update in client.follow_run(run, interval_s=0.05):
        seen.append(update)
        if update.head.budget_remaining < update.head.next_turn_cost:
            with pytest.raises(Refused, match="let it complete, or cancel"):
                await client.close_run(opener, run)
            await client.fund_run(opener, run, SOL)

    final = curta.decode_run((await localnet.account(run)).data)
    assert seen[-1] == final == await client.get_run(run)
    assert (final.prompt, final.head.temperature_q16, final.head.seed) == (prompt, 32_768, 9)
    assert final.text and all(final.text.startswith(each.text) for each in seen)
    assert await client.list_runs(opener=opener.pubkey(), model=model) == {run: final.head}
    assert await client.list_runs(opener=model) == {}
    spent = final.head.budget_deposited - final.head.budget_remaining
    assert (quote.cost, quote.turns, quote.tokens) == (spent, final.head.turns, 3)
    assert spent <= (await estimate()).budget <= 1.5 * spent

    await client.claim_royalties(AUTHORITY, model)  # a placed vault may hold more than its rent
    await client.close_run(opener, run)
    assert await client.get_royalties(model) == 15_000
    with pytest.raises(Refused, match="15,000 lamports to claim"):
        await client.claim_royalties(AUTHORITY, model, 15_001)
    await client.claim_royalties(AUTHORITY, model, 1_000)
    await client.claim_royalties(AUTHORITY, model)
    assert await client.claim_royalties(AUTHORITY, model) is None
    with pytest.raises(NotFound):
        await client.get_run(run)
    for payer, before in wallets.items():
        shown = sum(cost.received - cost.total for cost in costs if cost.payer == payer)
        assert await localnet.balance(payer) == before + shown


async def test_what_cannot_work_is_refused_before_it_is_sent(localnet, client, costs, model):
    opener, stranger = await asyncio.gather(localnet.new_wallet(), localnet.new_wallet())
    run = await localnet.open_run(opener=opener)
    forged = Pubkey.new_unique()
    await localnet.set_account(forged, Account(SOL, (await localnet.account(run)).data, forged))

    for call, error, words in [
        (client.cancel_run(stranger, run), Refused, "was opened by"),
        (client.settle_run(stranger, run), Refused, "is running"),
        (client.set_royalty(stranger, model, 1), Refused, "publisher is"),
        (client.fund_run(opener, run, 10 * SOL), Refused, "needs more than"),
        (client.fund_run(opener, run, 0), ValueError, "at least 1"),
        (client.fund_run(opener, forged, 1), NotFound, "no run"),
        (client.get_model(run), NotFound, "no model"),
        (client.quote(model, "é" * 513, max_tokens=1), ValueError, "1,024 bytes, not 1,026"),
        (client.quote(model, "", max_tokens=513), ValueError, "1 to 512"),
    ]:
        with pytest.raises(error, match=words):
            await call
    assert costs == []

    longest = await client.open_run(opener, model, "é" * 512, max_tokens=1, budget=10**6)
    assert (await client.get_run(longest)).prompt == "é" * 512
    assert await client.cancel_run(opener, run)
    assert await client.cancel_run(opener, run) is None
    assert await client.settle_run(stranger, run)
    assert await client.settle_run(stranger, run) is None


async def test_closing_survives_a_strangers_settle(localnet, connection, client):
    opener, stranger = await asyncio.gather(localnet.new_wallet(), localnet.new_wallet())
    run = await localnet.open_run(opener=opener)
    await localnet.cancel_run(run)

    async def settle_meanwhile(_cost):
        await client.settle_run(stranger, run)
        return True

    await Client(connection, localnet.program_id, approve=settle_meanwhile).close_run(opener, run)
    assert await localnet.account(run) is None


async def test_a_blockhash_that_dies_before_the_fee_is_quoted_is_replaced(
    localnet, client, connection, costs, monkeypatch
):
    funder, run = await asyncio.gather(localnet.new_wallet(), localnet.open_run(budget=100_000))
    send, dead = connection.send_rpc_request, [str(Hash.new_unique())]

    async def first_from_a_dead_fork(request, result_type):
        result = await send(request, result_type)
        if request.method == "getLatestBlockhash" and dead:
            result["value"]["blockhash"] = dead.pop()
        return result

    monkeypatch.setattr(connection, "send_rpc_request", first_from_a_dead_fork)
    before = await localnet.balance(funder)
    await client.fund_run(funder, run, 1_000)
    assert not dead
    assert before - await localnet.balance(funder) == costs[0].total


@pytest.mark.localnet(blockhash_life_blocks=15)
async def test_each_payment_lands_once_on_a_bad_endpoint(localnet, client):
    funder, run = await asyncio.gather(localnet.new_wallet(), localnet.open_run(budget=100_000))
    await localnet.set_faults(
        drop_sends=0.15,
        lose_send_replies=0.3,
        server_errors=0.03,
        html=0.03,
        unknown_codes=0.03,
        errors_without_data=0.5,
        refuse_confirmed=True,
        lag_slots=4,
        lag_share=0.3,
        dead_forks=0.2,
    )
    await localnet.wait_slots(8)

    async def fund():
        try:
            return await client.fund_run(funder, run, 1_000)
        except Refused:  # on a loaded machine, three short lives may all expire
            return None

    landed = set(await asyncio.gather(*(fund() for _ in range(6)))) - {None}
    await localnet.clear_faults()
    await localnet.wait_slots(16)
    assert landed
    assert (await localnet.run_head(run)).budget_deposited == 100_000 + 1_000 * len(landed)


@pytest.mark.localnet(slot_s=0.02, blockhash_life_blocks=100)
async def test_a_journal_finishes_a_call_and_never_repeats_it(localnet, client, model, tmp_path):
    opener, run = await asyncio.gather(localnet.new_wallet(), localnet.open_run(budget=100_000))
    paid, lost, opened = (tmp_path / name for name in ("paid", "lost", "opened"))

    async def interrupt(call, journal):
        task = asyncio.create_task(call)
        await until(lambda: journal.exists() and journal.stat().st_size)
        task.cancel()
        await asyncio.wait([task])

    def opening():
        return client.open_run(opener, model, "", max_tokens=1, budget=10**6, journal=opened)

    await localnet.set_faults(drop_sends=1)
    await interrupt(client.fund_run(opener, run, 7, journal=paid), paid)
    await interrupt(client.fund_run(opener, run, 500, journal=lost), lost)
    await localnet.clear_faults()
    paid.write_text(paid.read_text() + '\n{"genesis": "cut sho')
    signature = await client.fund_run(opener, run, 7, journal=paid)
    assert await client.fund_run(opener, run, 7, journal=paid) == signature
    address = await opening()

    await localnet.wait_slots(210)  # too long ago for the node to be trusted to remember
    assert await client.fund_run(opener, run, 7, journal=paid) == signature
    assert await opening() == address
    await client.fund_run(opener, run, 500, journal=lost)
    assert (await client.get_run_head(run)).budget_deposited == 100_507
    assert list(await client.list_runs(opener=opener.pubkey())) == [address]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (lambda url: web.Response(status=401, text=url), "HTTP 401"),
        (lambda url: web.Response(status=503, text=url), "HTTP 503"),
        (lambda url: web.Response(text=f"<html>{url}"), "unreadable"),
        (lambda url: error_reply(-32002, url), "unreadable"),  # its id is null
        (lambda url: {"context": {}, "value": {"data": url}}, "unreadable"),
        (
            lambda url: web.json_response(
                {"jsonrpc": "2.0", "id": "1", "error": {"code": -32005, "message": url}}
            ),
            r"-32005 \(NODE_UNHEALTHY\) to getAccountInfo",
        ),
    ],
)
async def test_a_failing_endpoints_url_is_in_no_error_or_log(reply, words, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    monkeypatch.setattr(rpc, "_FIRST_PATIENCE_S", 0)
    async with ScriptedNode() as node, AsyncClient(node.url) as connection:
        node.script["*"] = lambda _: reply(node.url)
        with pytest.raises(RpcError, match=words) as raised:
            await Client(connection, Pubkey.new_unique()).get_config()
    assert raised.value.__context__ is None
    logged = [each.getMessage() for each in caplog.records if not each.name.startswith("aiohttp")]
    shown = "".join(traceback.format_exception(raised.value) + logged)
    assert not any(secret in shown for secret in URL_SECRETS)
