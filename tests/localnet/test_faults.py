import asyncio

import aiohttp
import pytest

from cranker.localnet.books import TIP_ACCOUNTS
from cranker.localnet.faults import RateLimit
from tests.localnet.client import CONFIRMED, PROCESSED, Client, encoded, payment, request


@pytest.fixture
async def wallet_and_run(localnet):
    return await asyncio.gather(localnet.new_wallet(10**9), localnet.open_run(max_tokens=5))


def test_a_rate_limit_admits_its_rate_and_one_seconds_burst():
    limit = RateLimit()
    assert sum(limit.allows(1, 5, tick / 128) for tick in range(1_280)) == 5 + 49


async def test_each_fault_of_the_reply_strikes_its_own_endpoint_only(localnet, rpc):
    healthy = Client(localnet, rpc.session, (await localnet.add_endpoint())[0])

    async def only(**switches):
        await localnet.clear_faults()
        await localnet.set_faults(**switches)
        assert await healthy.call("getHealth") == "ok"

    await only(server_errors=1)
    assert (await rpc.post("getSlot")).status in (500, 502, 503)
    await only(html=1)
    assert (await rpc.post("getSlot")).content_type == "text/html"
    await only(truncated=1)
    for _ in range(4):
        with pytest.raises((ValueError, aiohttp.ClientError)):
            await rpc.reply("getSlot")
    await only(hangs=1)
    with pytest.raises(TimeoutError):
        await rpc.post("getSlot", timeout=aiohttp.ClientTimeout(total=0.2))
    await only(down=True)
    with pytest.raises(aiohttp.ClientError):
        await rpc.post("getSlot")
    await only(request_rate=0.01, retry_after_s=3)
    await rpc.call("getSlot")
    limited = await rpc.post("getSlot")
    assert (limited.status, limited.headers["Retry-After"]) == (429, "3")
    await only(send_rate=0)
    limited = await rpc.post("sendTransaction", "")
    assert (limited.status, "Retry-After" in limited.headers) == (429, False)
    assert await rpc.call("getHealth") == "ok"
    await only(unknown_codes=1)
    assert (await rpc.error("getSlot"))["code"] in (-32000, -32099, -31337, 7)
    await only(errors_without_data=1)
    assert (await rpc.error("getSlot")).keys() == {"code", "message"}
    await only(disabled_methods=["getSlot"])
    assert (await rpc.error("getSlot"))["code"] == -32601
    await only(no_history=True)
    searching = {"searchTransactionHistory": True}
    assert (await rpc.error("getSignatureStatuses", [], searching))["code"] == -32011
    await only(refuse_confirmed=True)
    assert (await rpc.error("getSlot", CONFIRMED))["code"] == -32602
    await only(other_genesis=True)
    assert await rpc.call("getGenesisHash") != await healthy.call("getGenesisHash")
    with pytest.raises(ValueError, match="no switch is named hang;"):
        await only(hang=1)
    with pytest.raises(ValueError, match="share"):
        await only(html=20)
    assert (await localnet.stats()).endpoint_calls[1] == {"getHealth": 13, "getGenesisHash": 1}


async def test_a_lagging_node_shows_the_past(localnet, rpc):
    await localnet.set_faults(lag_slots=60, lag_share=0.5)
    wallet = await localnet.new_wallet(10**9)
    seen = [await rpc.call("getBalance", str(wallet.pubkey()), PROCESSED) for _ in range(12)]
    assert {each["value"] for each in seen} == {0, 10**9}


async def test_sends_dropped_resent_and_unanswered(localnet, rpc, wallet_and_run):
    dropped, resent, unanswered = [await rpc.turn(*wallet_and_run) for _ in range(3)]
    await localnet.set_faults(drop_sends=1)
    await rpc.send(dropped)
    await rpc.send(resent, max_retries=None)
    await localnet.set_faults(drop_sends=0, lose_send_replies=1, unknown_error_names=1)
    with pytest.raises(aiohttp.ClientError):
        await rpc.send(unanswered)
    errors = {(await rpc.confirmed(each))["err"] for each in (unanswered, resent)}
    assert errors == {None, "ErrorFromANewerValidator"}
    assert await rpc.status(dropped) is None


@pytest.mark.parametrize("retry", [False, True])
async def test_a_dead_fork_leaves_the_books_and_balances(localnet, rpc, wallet_and_run, retry):
    wallet, run = wallet_and_run
    turn = await rpc.turn(wallet, run)
    async with rpc.session.ws_connect(localnet.ws_url) as socket:
        await socket.send_json(request("accountSubscribe", str(wallet.pubkey()), PROCESSED))
        await socket.receive_json()
        fork = asyncio.create_task(localnet.dead_fork(retry=retry))
        await localnet.wait_slots(1)
        await rpc.send(turn)
        seen = (await socket.receive_json(timeout=60))["params"]["result"]
    assert (seen["context"]["slot"], seen["value"]["lamports"]) == (await fork, 10**9 + 15_000)
    if retry:
        assert (await rpc.confirmed(turn))["slot"] > await fork
    else:
        assert await rpc.never_lands(turn)
    books = await localnet.books(wallet)
    assert books.turns_won == len(books.entries) == (await localnet.run_head(run)).turns == retry
    assert await localnet.balance(wallet) == 10**9 + books.profit_lamports


async def test_a_resource_fee_withheld_rewards_and_a_floor(localnet, rpc, wallet_and_run):
    wallet, run = wallet_and_run
    await localnet.set_faults(resource_fee=100)
    turn = await rpc.turn(wallet, run)
    quote = (await rpc.call("getFeeForMessage", encoded(turn.message), PROCESSED))["value"]
    await rpc.land(turn)
    assert quote > 140_000
    assert await localnet.balance(wallet) == 10**9 + 20_000 - quote

    await localnet.set_faults(resource_fee=0, withhold_rewards=True, price_floor=5_000)
    cheap = await rpc.turn(wallet, run, price=4_999)
    await rpc.send(cheap)
    assert await rpc.never_lands(cheap)
    assert (await rpc.call("getRecentPrioritizationFees"))[-1]["prioritizationFee"] == 5_000
    assert (await rpc.land(await rpc.turn(wallet, run, price=5_000)))["err"] is None
    books = await localnet.books(wallet)
    assert (books.turns_won, books.rewards_lamports) == (2, 20_000)
    assert await localnet.balance(wallet) == 10**9 + books.profit_lamports


async def test_bundles_land_whole_or_cost_nothing(localnet, rpc, wallet_and_run):
    wallet, run = wallet_and_run
    engine = Client(localnet, rpc.session, f"{localnet.bundle_url}/api/v1/bundles")
    await localnet.set_faults(bundle_rate=None)
    assert await engine.call("getTipAccounts") == list(map(str, TIP_ACCOUNTS))

    async def bundle(indexes, tip=1_000):
        turns = await rpc.turns(wallet, run, max(indexes) + 1)
        steps = [[turns[index]] for index in indexes]
        steps[-1].append(payment(wallet, TIP_ACCOUNTS[3], tip))
        return [await rpc.sign(wallet, each) for each in steps]

    async def send(transactions):
        wires = list(map(encoded, transactions))
        return await engine.post("sendBundle", wires, {"encoding": "base64"})

    assert (await send(await bundle([0], tip=999))).status == 400
    assert (await send(await bundle(range(6)))).status == 400

    # One batch reaches the engine in one slot: two for the same turns, and one that builds on them.
    racing = [await bundle([0, 1]), await bundle([0, 1]), await bundle([2])]
    batch = [request("sendBundle", list(map(encoded, b)), {"encoding": "base64"}) for b in racing]
    await rpc.session.post(engine.url, json=batch)
    assert await rpc.never_lands(racing[2][0])
    counts = (await localnet.stats()).counts
    assert [counts[f"bundles_{fate}"] for fate in ("landed", "lost", "filtered")] == [1, 1, 1]
    books = await localnet.books(wallet)
    assert (books.turns_won, books.fees_lamports, books.tips_lamports) == (2, 10_000, 1_000)
    assert await localnet.balance(wallet) == 10**9 + 29_000

    await localnet.set_faults(bundle_key="k", bundle_rate=0.01)
    keys = ["x", "k", "k"]
    replies = [await engine.post("getTipAccounts", headers={"x-jito-auth": key}) for key in keys]
    assert [reply.status for reply in replies] == [401, 200, 429]
    await localnet.set_faults(bundles_down=True)
    assert (await engine.post("getTipAccounts")).status == 503
