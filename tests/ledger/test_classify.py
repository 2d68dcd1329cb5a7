"""What a transaction was, from its content and balances alone."""

import pytest
from solders.pubkey import Pubkey
from solders.system_program import create_account, transfer

from cranker.chain.compute_budget import budget_instructions
from cranker.chain.replies import Failure, LandedInstruction, LandedTransaction
from cranker.curta import fund_instruction, settle_instruction, turn_instruction
from cranker.ledger.history.classify import classify
from cranker.ledger.journal.entries import Transfer
from cranker.ledger.journal.moves import moves
from cranker.model.records import NO_RUN, Outcome, Payout, Route
from tests.ledger.samples import COLD, MODEL, NOON, PROGRAM, RUN, WALLET, address, signature

FUSE, SPARE, STRANGER, TIPS = map(address, (11, 12, 13, 14))
FEE, REWARD = 5_000, 20_000
BUDGET = budget_instructions(200_000, 32_768, 0)
STALE = Failure("Custom", 3, 6015)


def turn(signer, index=7, program=PROGRAM):
    accounts = {"run": RUN.address, "model": MODEL, "metadata": MODEL, "weights": [MODEL]}
    return turn_instruction(program, cranker=signer, expected_turn=index, nonce=99, **accounts)


def pay(sender, receiver, lamports):
    return transfer({"from_pubkey": sender, "to_pubkey": receiver, "lamports": lamports})


def landed(signer, instructions, changes, failure=None, *, slot=101, at=int(NOON)):
    content = tuple(
        LandedInstruction(each.program_id, tuple(a.pubkey for a in each.accounts), each.data)
        for each in instructions
    )
    return LandedTransaction(
        slot, failure, FEE, signer, tuple(changes), changes, content, 200_000, 0, at
    )


def classified(*transaction):
    return classify(
        signature(1), landed(*transaction), WALLET, (FUSE, SPARE), PROGRAM, COLD, NOON + 9
    )


SETTLE = settle_instruction(PROGRAM, caller=WALLET, run=RUN.address, model=MODEL)
CREATE = create_account(
    {"from_pubkey": WALLET, "to_pubkey": FUSE, "lamports": 0, "space": 0, "owner": Pubkey.default()}
)
# The signer, the instructions, the changes, a failure; the outcome, and some of the order.
OURS = {
    "a turn": (
        (FUSE, [turn(FUSE), pay(FUSE, WALLET, 15_000)], {FUSE: 0, WALLET: 15_000}, None),
        (Outcome.WON, {"fuse": FUSE, "first_turn": 7, "nonce": 99, "model": MODEL}),
    ),
    "two that never name the wallet": (
        (FUSE, [turn(FUSE), turn(FUSE, 8)], {FUSE: 2 * REWARD - FEE}, None),
        (Outcome.WON, {"turn_count": 2, "transfers": ()}),
    ),
    "a lost race": (
        (FUSE, [turn(FUSE), pay(FUSE, WALLET, 15_000)], {FUSE: -FEE}, STALE),
        (Outcome.LOST, {"turn_count": 1}),
    ),
    "an unpaid turn": ((WALLET, [turn(WALLET)], {WALLET: -FEE}, None), (Outcome.FAILED, {})),
    "a bundle": (
        (WALLET, [turn(WALLET), pay(WALLET, TIPS, 1_000)], {WALLET: 14_000}, None),
        (Outcome.WON, {"tip_lamports": 1_000, "route": Route.BUNDLE, "fuse": None}),
    ),
    "funding": (
        (WALLET, [pay(WALLET, FUSE, 900)], {WALLET: -900 - FEE, FUSE: 900}, None),
        (Outcome.WON, {"run": NO_RUN, "turn_count": 0}),
    ),
    "a new fuse's funding": (
        (WALLET, [CREATE, pay(WALLET, FUSE, 900)], {WALLET: -900 - FEE, FUSE: 900}, None),
        (Outcome.WON, {"run": NO_RUN, "transfers": ((FUSE, 900),)}),
    ),
    "a surplus": (
        (FUSE, [pay(FUSE, WALLET, 900)], {WALLET: 900, FUSE: -900 - FEE}, None),
        (Outcome.WON, {"run": NO_RUN, "fuse": FUSE}),
    ),
    "a sweep": (
        (WALLET, [pay(SPARE, WALLET, 900)], {WALLET: 900 - FEE, SPARE: -900}, None),
        (Outcome.WON, {"transfers": ((SPARE, -900),)}),
    ),
    "a settle": (
        (WALLET, [SETTLE], {WALLET: -FEE}, None),
        (Outcome.WON, {"turn_count": 0, "model": MODEL}),
    ),
    "a payout": (
        (WALLET, [pay(WALLET, COLD, 900), pay(WALLET, WALLET, 5)], {WALLET: -900 - FEE}, None),
        (Outcome.WON, {"payout": Payout(COLD, 900)}),
    ),
}


@pytest.mark.parametrize(("transaction", "expected"), OURS.values(), ids=OURS)
def test_what_a_cranker_signs_is_booked_with_every_lamport_in_its_place(transaction, expected):
    (signer, instructions, changes, failure), (outcome, order) = transaction, expected
    booking = classified(signer, BUDGET + instructions, changes, failure)
    assert (booking.outcome, booking.fee_lamports, booking.booked_at) == (outcome, FEE, NOON)
    assert {name: getattr(booking.signed.order, name) for name in order} == order
    assert {key: n for key, n in moves(booking).items() if n} == {
        key: n for key, n in changes.items() if n
    }


BIG = 10**9
FUND = fund_instruction(PROGRAM, funder=WALLET, run=RUN.address, amount=900)
OTHERS = {
    "a gift to a fuse": (STRANGER, [pay(STRANGER, FUSE, 900)], {FUSE: 900}, None),
    "a stranger's turn that pays us": (STRANGER, [turn(STRANGER)], {WALLET: 900}, None),
    "another tool's payment": (WALLET, [pay(WALLET, COLD, 9)], {WALLET: -9 - FEE, COLD: 9}, COLD),
    "a drained fuse": (FUSE, [*BUDGET, pay(FUSE, COLD, 9)], {FUSE: -9 - FEE, COLD: 9}, COLD),
    "a theft with the thief's fee": (STRANGER, [], {WALLET: -BIG, STRANGER: BIG - FEE}, STRANGER),
    "a theft dressed as a tip": (
        WALLET,
        [*BUDGET, turn(WALLET), pay(WALLET, STRANGER, BIG)],
        {WALLET: REWARD - FEE - BIG, STRANGER: BIG},
        STRANGER,
    ),
    "a theft behind a larger payout": (
        WALLET,
        [pay(WALLET, COLD, BIG), pay(WALLET, STRANGER, BIG - 1)],
        {WALLET: 1 - 2 * BIG - FEE, COLD: BIG, STRANGER: BIG - 1},
        STRANGER,
    ),
    "funding a run": (WALLET, [FUND], {WALLET: -900 - FEE, RUN.address: 900}, RUN.address),
    "another program's turn": (WALLET, [turn(WALLET, program=COLD)], {WALLET: -FEE}, None),
}


@pytest.mark.parametrize(
    ("signer", "instructions", "changes", "payee"), OTHERS.values(), ids=OTHERS
)
def test_anything_else_is_a_transfer_that_names_its_payee(signer, instructions, changes, payee):
    change = changes.get(WALLET, 0) + changes.get(FUSE, 0)
    gifts = ((FUSE, 900),) if changes == {FUSE: 900} else ()
    expected = Transfer(signature(1), 101, change, payee, NOON, gifts)
    assert classified(signer, instructions, changes) == expected
