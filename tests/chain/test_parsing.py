import copy
import json
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from solders.address_lookup_table_account import AddressLookupTableAccount
from solders.hash import Hash
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.message import Message, MessageV0, MessageV1, TransactionConfig
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from cranker.chain.accounts import deployed_slot
from cranker.chain.compute_budget import budget_instructions
from cranker.chain.errors import BadReply, ChainError, RateLimited
from cranker.chain.replies import Failure
from cranker.chain.rpc import parsing
from cranker.chain.rpc.refusals import MAX_RETRY_AFTER_S, result_of
from tests.support.scripted_node import account_json, in_context

PAYER = Keypair.from_seed(bytes(32))
PROGRAM, TARGET, TABLE = (Pubkey(bytes([n]) * 32) for n in (1, 2, 3))
WORK = Instruction(PROGRAM, b"work", [AccountMeta(TARGET, False, True)])
BUDGETED = [*budget_instructions(1_000_001, 4096, 3), WORK]
STALE = {"InstructionError": [3, {"Custom": 6015}]}


def landed(message, looked_up=()):
    wire = bytes(VersionedTransaction(message, [PAYER]))
    count = len(message.account_keys) + len(looked_up)
    meta = {
        "err": STALE,
        "fee": 5004,
        "preBalances": [10_000] * count,
        "postBalances": [4996] + [10_000] * (count - 1),
        "loadedAddresses": {"writable": list(map(str, looked_up)), "readonly": []},
    }
    return {"slot": 9, "meta": meta, "transaction": [b64encode(wire).decode(), "base64"]}


TRANSACTIONS = {
    "legacy": landed(Message(BUDGETED, PAYER.pubkey())),
    "v0": landed(
        MessageV0.try_compile(
            PAYER.pubkey(), BUDGETED, [AddressLookupTableAccount(TABLE, [TARGET])], Hash.default()
        ),
        [TARGET],
    ),
    "v1": landed(
        MessageV1.try_compile(
            PAYER.pubkey(), [WORK], Hash.default(), TransactionConfig(4, 1_000_001)
        )
    ),
}


@pytest.mark.parametrize("version", TRANSACTIONS)
def test_every_version_of_transaction_reads_alike(version):
    read = parsing.landed_transaction(TRANSACTIONS[version])
    assert (read.signer, read.fee_lamports) == (PAYER.pubkey(), 5004)
    assert (read.compute_limit, read.priority_fee_lamports) == (1_000_001, 4)
    assert read.instructions[-1] == (PROGRAM, (TARGET,), b"work")
    assert (read.balance_changes[PAYER.pubkey()], read.balance_changes[TARGET]) == (-5004, 0)
    assert read.failure == Failure("Custom", 3, 6015)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (None, None),
        ("BlockhashNotFound", Failure("BlockhashNotFound")),
        ({"InstructionError": [1, "NotYetInvented"]}, Failure("NotYetInvented", 1)),
        ({"InstructionError": [0, {"BorshIoError": "x"}]}, Failure("BorshIoError", 0)),
        ({"InsufficientFundsForRent": {"account_index": 0}}, Failure("InsufficientFundsForRent")),
        ("\x1b[2J", Failure("Unknown")),
        ({}, Failure("Unknown")),
    ],
)
def test_any_error_is_a_failure(error, expected):
    assert parsing.failure(error) == expected


def test_a_status_that_does_not_say_is_not_a_success():
    with pytest.raises(BadReply):
        parsing.statuses(in_context([{"slot": 1, "confirmationStatus": "confirmed"}]), 1)


@pytest.mark.parametrize(
    "change",
    [
        {"lamports": -1},
        {"lamports": 2**64},
        {"lamports": True},
        {"lamports": 1.0},
        {"owner": "short"},
        {"space": 4},
        {"data": ["YW!j", "base64"]},
        {"data": ["YWJj", "base58"]},
        {"data": ["A" * 14_000_000, "base64"], "space": None},
    ],
)
def test_an_account_out_of_range_is_refused(change):
    with pytest.raises(BadReply):
        parsing.accounts(in_context([account_json() | change]), 1, None, 0)


@pytest.mark.parametrize("sent", [bytes(range(10, 17)), bytes(range(200))])
def test_a_slice_is_the_same_whether_or_not_the_node_cut_it(sent):
    [read] = parsing.accounts(in_context([account_json(sent, space=200)]), 1, 7, 10).value
    assert (read.data, read.space) == (bytes(range(10, 17)), 200)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("2", 2),
        (None, 0),
        ("soon", 0),
        ("nan", 0),
        ("-4", 0),
        ("1e99", MAX_RETRY_AFTER_S),
        ("Mon, 01 Jan 2001 00:00:00 GMT", 0),
        ("Fri, 01 Jan 2900 00:00:00 GMT", MAX_RETRY_AFTER_S),
    ],
)
def test_retry_after(header, seconds):
    with pytest.raises(RateLimited) as caught:
        result_of(429, header, b"<html>")
    assert caught.value.retry_after_s == seconds


def test_the_deployed_slot_is_read_from_program_data_only():
    assert deployed_slot(b"\3\0\0\0" + (77).to_bytes(8, "little") + bytes(33)) == 77
    with pytest.raises(BadReply):
        deployed_slot(b"\2\0\0\0" + bytes(32))


SIMULATION = {"err": None, "unitsConsumed": 5, "loadedAccountsDataSize": 6, "logs": ["a"]}
SAMPLES = [
    (partial(parsing.accounts, count=2, length=2, offset=0), in_context([account_json(), None])),
    (
        partial(parsing.program_accounts, length=3),
        in_context([{"pubkey": str(TARGET), "account": account_json()}]),
    ),
    (parsing.blockhash, in_context({"blockhash": str(Hash.default()), "lastValidBlockHeight": 4})),
    (parsing.fee, in_context(5000)),
    (parsing.position, {"absoluteSlot": 2, "blockHeight": 1}),
    (
        partial(parsing.statuses, count=1),
        in_context([{"slot": 1, "err": STALE, "confirmationStatus": "finalized"}]),
    ),
    (
        partial(parsing.simulation, account_count=1),
        in_context(SIMULATION | {"accounts": [account_json()]}),
    ),
    (parsing.signature_infos, [{"signature": str(Signature.default()), "slot": 1, "err": None}]),
    (parsing.price_minimums, [{"slot": 1, "prioritizationFee": 2}]),
    *((parsing.landed_transaction, each) for each in TRANSACTIONS.values()),
]
ANY_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(["\ud800", "1" * 88, "z" * 44, 2**64, -32016, 429]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from places(value[key])


@pytest.mark.parametrize(("parse", "sample"), SAMPLES)
@settings(max_examples=25)
@given(junk=ANY_JSON)
def test_no_reply_raises_anything_but_our_errors(parse, sample, junk):
    assert parse(sample)
    for reply in ({"result": sample}, {"error": {"code": -32002, "message": "", "data": None}}):
        reply = copy.deepcopy(reply)
        for holder, key in list(places(reply)):
            original, holder[key] = holder[key], junk
            with suppress(ChainError):
                parse(result_of(200, None, json.dumps(reply).encode()))
            holder[key] = original


@given(st.sampled_from([200, 400, 403, 429, 503]), st.none() | st.text(), st.binary())
def test_no_bytes_raise_anything_but_our_errors(status, retry_after, body):
    with pytest.raises(ChainError):
        parsing.position(result_of(status, retry_after, body))


@pytest.mark.parametrize("version", TRANSACTIONS)
def test_no_damaged_transaction_raises_anything_but_our_errors(version):
    sample = TRANSACTIONS[version]
    wire = b64decode(sample["transaction"][0])
    refused = 0
    for at in range(len(wire)):
        for damaged in (
            wire[:at],
            *(wire[:at] + bytes([b]) + wire[at + 1 :] for b in (0, 129, 255)),
        ):
            try:
                parsing.landed_transaction(
                    sample | {"transaction": [b64encode(damaged).decode(), "base64"]}
                )
            except BadReply:
                refused += 1
    assert refused >= len(wire)
