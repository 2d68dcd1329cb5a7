"""Each of the twenty errors, provoked once."""

import struct
from dataclasses import replace

import pytest
from solders.account import Account
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair

from cranker import curta
from cranker.curta import ProgramError
from cranker.localnet.standin.program import PROGRAM_ID
from tests.standin.bench import Bench, code_of
from tests.standin.publisher import Publisher

STRANGER = AccountMeta(Keypair().pubkey(), False, False)


def turn_with(position, meta=STRANGER):
    def provoke(bench):
        (turn,) = bench.open().upcoming(1)
        accounts = list(turn.accounts)
        accounts[position] = meta or AccountMeta(accounts[position].pubkey, False, False)
        return bench.send([Instruction(PROGRAM_ID, turn.data, accounts)], bench.cranker)

    return provoke


def created(bench, **changes):
    publisher = Publisher(bench, bench.model.weights())
    publisher.create(**changes)
    return publisher


def with_the_wrong_hash(bench):
    publisher = created(bench, weights_hash=bytes(32))
    publisher.upload()
    publisher.seal()
    return publisher.seal_step()


def with_a_name_that_is_not_utf8(bench):
    publisher = Publisher(bench, bench.model.weights())
    creation = publisher.creation(name="name")
    data = creation.data.replace(b"name", b"n\xed\xa0\x80")
    broken = Instruction(PROGRAM_ID, data, creation.accounts)
    return bench.send([broken], publisher.key, publisher.model_key)


def with_too_little_reserved(bench):
    """The program always reserves enough, so the account is altered."""
    account = bench.svm.get_account(bench.open(budget=5).run)
    data = bytearray(account.data)
    struct.pack_into("<Q", data, 216, 5)
    bench.place({bench.run: Account(account.lamports, bytes(data), PROGRAM_ID)})
    return bench.turn()


def twice(bench):
    turn = bench.open().upcoming(1)
    return bench.send(turn * 2, bench.cranker)


PROVOCATIONS = {
    "INVALID_INSTRUCTION": lambda b: b.send([Instruction(PROGRAM_ID, b"\x0d", [])], b.opener),
    "INVALID_ACCOUNT": turn_with(1, None),
    "MISSING_SIGNATURE": turn_with(0),
    "INVALID_OWNER": turn_with(2),
    "INVALID_SIZE": lambda b: created(b).write(0, 0, b"short"),
    "ALREADY_INITIALIZED": lambda b: created(b).create(),
    "INVALID_AUTHORITY": lambda b: b.open().as_opener(curta.cancel_instruction, b.cranker),
    "INVALID_STATE": lambda b: b.open().settle(),
    "INVALID_CONFIG": lambda b: Publisher(b, b.model.weights()).create(sections=[]),
    "INVALID_MODEL": with_a_name_that_is_not_utf8,
    "INVALID_WEIGHTS": turn_with(4),
    "INVALID_OFFSET": lambda b: created(b).write(0, 1),
    "HASH_MISMATCH": with_the_wrong_hash,
    "ARITHMETIC_OVERFLOW": lambda b: b.open().fund(2**64 - 1),
    "INSUFFICIENT_BUDGET": with_too_little_reserved,
    "STALE_TURN": twice,
    "CORE_ERROR": lambda b: Bench(replace(b.model, failing_turn=1)).open().turn(),
    "NOT_SETTLED": lambda b: b.open().as_opener(curta.close_run_instruction),
    "INVALID_EVENT": turn_with(-2),
    "INSUFFICIENT_FUNDS": lambda b: b.send(b.opening(short_by=1), b.opener, b.run_key),
}


@pytest.mark.parametrize("error", ProgramError, ids=lambda error: error.name)
def test_every_error_can_be_provoked(error):
    assert code_of(PROVOCATIONS[error.name](Bench("quick"))) == error
