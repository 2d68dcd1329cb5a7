from types import SimpleNamespace

import pytest
from solders.system_program import transfer

from cranker.chain.replies import Failure
from cranker.curta import settle_instruction, turn_instruction
from cranker.model.events import Winner
from cranker.tracking.market import winner_of
from tests.ledger.samples import address

PROGRAM, RUN, RIVAL, OTHER = map(address, range(1, 5))
TIP = transfer({"from_pubkey": RIVAL, "to_pubkey": OTHER, "lamports": 3_000})
SETTLE = settle_instruction(PROGRAM, caller=RIVAL, run=RUN, model=OTHER)


def turn(run=RUN, program=PROGRAM):
    accounts = {"cranker": RIVAL, "model": OTHER, "metadata": OTHER, "weights": [OTHER]}
    return turn_instruction(program, run=run, expected_turn=0, nonce=0, **accounts)


def landed(*instructions, failure=None, kept_lamports=10_000):
    return SimpleNamespace(
        slot=7,
        failure=failure,
        signer=RIVAL,
        balance_changes={RIVAL: kept_lamports},
        compute_limit=1_000_000,
        priority_fee_lamports=2_000,
        instructions=[
            (each.program_id, tuple(meta.pubkey for meta in each.accounts), each.data)
            for each in instructions
        ],
    )


@pytest.mark.parametrize(
    ("transaction", "winner"),
    [
        (landed(turn()), Winner(RIVAL, 7, 1, 2_000)),
        (landed(turn(), turn(), TIP), Winner(RIVAL, 7, 2, 5_000, tipped=True)),
        (landed(turn(), TIP, kept_lamports=0), Winner(OTHER, 7, 1, 2_000)),
        (landed(turn(), failure=Failure("Custom", 0, 6015)), None),
        (landed(turn(run=OTHER)), None),
        (landed(turn(program=OTHER)), None),
        (landed(SETTLE, TIP), None),
    ],
)
def test_only_a_transaction_that_turned_the_run_shows_a_winners_price(transaction, winner):
    assert winner_of(transaction, PROGRAM, RUN) == winner
