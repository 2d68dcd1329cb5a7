import asyncio
import base64
from random import Random

import base58
import pytest
from solders.compute_budget import set_compute_unit_limit
from solders.keypair import Keypair
from solders.message import MessageV0, MessageV1, TransactionConfig
from solders.rpc import responses
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from cranker.curta import RunState
from cranker.localnet.rpc import reads, sends
from tests.localnet.client import CONFIRMED, PROCESSED, encoded, payment, request

BASE64 = {"encoding": "base64"}
STALE = {"InstructionError": [2, {"Custom": 6015}]}


async def wallet_and_run(net, **order):
    return await asyncio.gather(net.new_wallet(10**9), net.open_run(**order))


async def test_every_reply_parses_with_solanas_own_types(localnet, rpc):
    wallet, run = await wallet_and_run(localnet)
    turn = await rpc.turn(wallet, run, price=7)
    await rpc.land(turn)
    signature, program = str(turn.signatures[0]), str(localnet.program_id)
    sliced = {"dataSlice": {"offset": 0, "length": 8}} | CONFIRMED
    calls = {
        "getAccountInfo": [str(run), BASE64 | CONFIRMED],
        "getBalance": [str(run)],
        "getBlockHeight": [],
        "getEpochInfo": [],
        "getFeeForMessage": [encoded(turn.message)],
        "getFirstAvailableBlock": [],
        "getGenesisHash": [],
        "getHealth": [],
        "getLatestBlockhash": [],
        "getMinimumBalanceForRentExemption": [0],
        "getMultipleAccounts": [[str(run), str(Keypair().pubkey())], sliced],
        "getProgramAccounts": [program, BASE64 | sliced],
        "getRecentPrioritizationFees": [[str(run)]],
        "getSignatureStatuses": [[signature]],
        "getSignaturesForAddress": [str(run), CONFIRMED],
        "getSlot": [],
        "getTransaction": [signature, CONFIRMED],
        "getVersion": [],
        "isBlockhashValid": [str(turn.message.recent_blockhash)],
        "requestAirdrop": [str(wallet.pubkey()), 1],
        "sendTransaction": [encoded(turn), BASE64 | {"skipPreflight": True}],
        "simulateTransaction": [encoded(turn), BASE64 | {"replaceRecentBlockhash": True}],
    }
    assert calls.keys() == (reads.METHODS | sends.METHODS).keys()
    for method, params in calls.items():
        if method != "getRecentPrioritizationFees":  # solders has no type for it
            parser = getattr(responses, f"{method[0].upper()}{method[1:]}Resp")
            text = await (await rpc.post(method, *params)).text()
            assert isinstance(parser.from_json(text), parser), text

    prices = await rpc.call("getRecentPrioritizationFees", [str(run)])
    assert {each["prioritizationFee"] for each in prices} == {0, 7}
    assert await rpc.call("getMinimumBalanceForRentExemption", 10) == 138 * 5_080


async def test_a_won_and_a_lost_turn_are_charged_shown_and_booked(localnet, rpc):
    wallet, run = await wallet_and_run(localnet, reward=30_000)
    won, lost = await rpc.turn(wallet, run, price=1_000), await rpc.turn(wallet, run)
    assert (await rpc.call("getFeeForMessage", encoded(won.message), PROCESSED))["value"] == 6_400
    assert (await rpc.land(won))["err"] is None

    preflight = BASE64 | {"preflightCommitment": "processed"}
    refusal = await rpc.error("sendTransaction", encoded(lost), preflight)
    assert (refusal["code"], refusal["data"]["err"]) == (-32002, STALE)
    assert refusal["message"].endswith("Instruction 2: custom program error: 0x177f")
    await rpc.send(won)  # a duplicate, which costs nothing
    assert (await rpc.land(lost))["err"] == STALE

    shown = await rpc.call("getTransaction", str(won.signatures[0]), BASE64 | CONFIRMED)
    assert shown["transaction"][0] == encoded(won)
    assert shown["meta"]["postBalances"][0] - shown["meta"]["preBalances"][0] == 23_600
    await localnet.withdraw(wallet, 1_000_000)
    books = await localnet.books(wallet)
    assert books.totals() == {
        "turns_won": 1,
        "rewards_lamports": 30_000,
        "fees_lamports": 11_400,
        "tips_lamports": 0,
        "profit_lamports": 18_600,
    }
    assert (books.landed, books.failed, books.wasted_lamports) == (2, 1, 5_000)
    assert books.failures == {6015: 1}
    assert [entry[1:4] for entry in books.entries] == [(23_600, run, 1_000), (-5_000, run, 0)]
    assert await localnet.balance(wallet) == 10**9 + 18_600 - 1_005_000

    address = str(wallet.pubkey())
    history = await rpc.call("getSignaturesForAddress", address, CONFIRMED)
    assert [each["err"] for each in history] == [None, STALE, None, None]
    between = {"before": history[0]["signature"], "until": history[3]["signature"]} | CONFIRMED
    page = await rpc.call("getSignaturesForAddress", address, between)
    assert [each["signature"] for each in page] == [each["signature"] for each in history[1:3]]


async def test_the_loaded_data_limit_counts_program_data_and_costs_the_fee(localnet, rpc):
    wallet, run = await wallet_and_run(localnet)
    probe = await rpc.turn(wallet, run)
    result = (await rpc.call("simulateTransaction", encoded(probe), BASE64 | PROCESSED))["value"]
    listed = [await localnet.account(key) for key in probe.message.account_keys]
    program = await localnet.account(localnet.program_id)
    listed.append(await localnet.account(type(run)(program.data[4:])))
    needed = sum(len(account.data) + 64 for account in listed if account)
    assert result["loadedAccountsDataSize"] == needed

    short = await rpc.land(await rpc.turn(wallet, run, loaded=needed - 1))
    assert short["err"] == "MaxLoadedAccountsDataSizeExceeded"
    assert (await rpc.land(await rpc.turn(wallet, run, loaded=needed)))["err"] is None
    assert await localnet.balance(wallet) == 10**9 + 20_000 - 10_000


async def test_what_cannot_enter_a_block_costs_nothing(localnet, rpc):
    (wallet, run), poor = await asyncio.gather(
        wallet_and_run(localnet), localnet.new_wallet(128 * 5_080 + 4_999)
    )
    forged = await rpc.turn(wallet, run)
    forged.signatures = [Signature.new_unique()]
    doubled = await rpc.sign(wallet, [set_compute_unit_limit(1)])
    transactions = [forged, doubled, await rpc.turn(poor, run)]
    for transaction in transactions:
        await rpc.send(transaction)
    assert all(await asyncio.gather(*map(rpc.never_lands, transactions)))
    assert await localnet.balance(wallet) == 10**9


@pytest.mark.localnet(blockhash_life_blocks=25, status_cache_slots=20, slot_s=0.05)
async def test_blockhashes_and_statuses_run_out_but_history_stays(localnet, rpc):
    wallet, run = await wallet_and_run(localnet)
    # Past the leader's queue, since a send could outlive so short a blockhash.
    landed = [str(await localnet.execute(await rpc.turns(wallet, run, 1), [wallet]))]
    late = await rpc.turn(wallet, run)
    recent = str(late.message.recent_blockhash)
    while (await rpc.call("isBlockhashValid", recent, PROCESSED))["value"]:
        await localnet.wait_slots(5)
    await rpc.send(late)
    assert await rpc.never_lands(late)
    assert (await rpc.call("getSignatureStatuses", landed))["value"] == [None]
    searched = await rpc.call("getSignatureStatuses", landed, {"searchTransactionHistory": True})
    assert searched["value"][0]["confirmationStatus"] == "finalized"


async def test_versioned_transactions_land_and_are_shown_only_on_request(localnet, rpc):
    wallet = await localnet.new_wallet()
    pay, recent = [payment(wallet, Keypair().pubkey(), 10**7)], await rpc.blockhash()
    config = TransactionConfig(77, 10_000, 10_000)
    for version, fee, message in [
        (0, 5_000, MessageV0.try_compile(wallet.pubkey(), pay, [], recent)),
        (1, 5_077, MessageV1.try_compile(wallet.pubkey(), pay, recent, config)),
    ]:
        transaction = VersionedTransaction(message, [wallet])
        await rpc.land(transaction)
        signature = str(transaction.signatures[0])
        assert (await rpc.error("getTransaction", signature, CONFIRMED))["code"] == -32015
        asking = CONFIRMED | {"maxSupportedTransactionVersion": 1}
        shown = await rpc.call("getTransaction", signature, asking)
        assert (shown["version"], shown["meta"]["fee"]) == (version, fee)
        assert shown["meta"]["preBalances"][0] - shown["meta"]["postBalances"][0] == 10**7 + fee


async def test_scans_filter_and_slice_and_commitments_trail(localnet, rpc):
    running = await localnet.place_runs(3_000)
    await localnet.place_runs(2_000, state=RunState.COMPLETE)
    filters = [
        {"memcmp": {"offset": 0, "bytes": base58.b58encode(b"CURTARUN").decode()}},
        {"memcmp": {"offset": 104, "bytes": encoded(b"\0"), "encoding": "base64"}},
    ]
    config = {"filters": filters, "dataSlice": {"offset": 5, "length": 3}, "withContext": True}
    found = await rpc.call("getProgramAccounts", str(localnet.program_id), config | BASE64)
    assert {each["pubkey"] for each in found["value"]} == set(map(str, running))
    assert base64.b64decode(found["value"][0]["account"]["data"][0]) == b"RUN"

    batch = [request("getBlockHeight", config) for config in (PROCESSED, CONFIRMED, {})]
    async with rpc.session.post(rpc.url, json=batch) as reply:
        processed, confirmed, finalized = [each["result"] for each in await reply.json()]
    assert (processed - confirmed, processed - finalized) == (1, 2)


async def test_bad_requests_get_a_validators_codes(localnet, rpc):
    [run] = map(str, await localnet.place_runs(1))
    for code, method, *params in [
        (-32601, "getMoon"),
        (-32602, "getBalance"),
        (-32602, "getBalance", "0OIl"),
        (-32602, "getMultipleAccounts", [run] * 101),
        (-32602, "getSignatureStatuses", [str(Signature.default())] * 257),
        (-32602, "getProgramAccounts", run, {"filters": [{"dataSize": 1}] * 5}),
        (-32602, "getTransaction", str(Signature.default()), PROCESSED),
        (-32602, "sendTransaction", "AAAA", BASE64),
        (-32600, "getAccountInfo", run),
        (-32016, "getSlot", {"minContextSlot": 10**12}),
    ]:
        assert (await rpc.error(method, *params))["code"] == code, method
    json_type = {"Content-Type": "application/json"}
    async with rpc.session.post(rpc.url, data="{", headers=json_type) as reply:
        assert (await reply.json())["error"]["code"] == -32700
    assert (await rpc.post("getSlot", "x" * 60_000)).status == 413


async def test_no_mangled_request_breaks_the_cluster(localnet, rpc):
    wallet, run = await wallet_and_run(localnet)
    wire, random = bytes(await rpc.turn(wallet, run)), Random(0)
    odd = [None, -1, 2**70, 1.5, "", "é", str(run), [], [[]], {}, {"encoding": 3}, {"filters": [1]}]
    methods = list(reads.METHODS | sends.METHODS)
    calls = [request(random.choice(methods), *random.choices(odd, k=2)) for _ in range(1_000)]
    for _ in range(400):
        mangled = bytearray(wire)
        mangled[random.randrange(len(wire))] = random.choice([0, 1, 2, 9, 128, 255])
        calls.append(request("simulateTransaction", encoded(mangled), BASE64 | PROCESSED))
        calls.append(request("getFeeForMessage", encoded(mangled[65:])))
    for start in range(0, len(calls), 40):
        async with rpc.session.post(rpc.url, json=calls[start : start + 40]) as reply:
            assert len(await reply.json()) == 40
    assert (await rpc.land(await rpc.turn(wallet, run)))["err"] is None
