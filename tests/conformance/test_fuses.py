"""Agave's recorded outcomes are the ones that the engine counts on."""

import pytest

from cranker.curta import ProgramError
from tests.conformance.fuses import PROFIT
from tests.conformance.record import recorded
from tests.conformance.scene import FEE

UNDER_RENT = {"InsufficientFundsForRent": {"account_index": 0}}
OVERDRAWN = {"InstructionError": [4, {"Custom": 1}]}
STALE = {"InstructionError": [3, {"Custom": ProgramError.STALE_TURN}]}


@pytest.mark.parametrize(
    ("name", "errors", "above_rent", "turns"),
    [
        ("a fuse that its fee leaves at exactly rent", [None], FEE, 1),
        ("a transfer that leaves a fuse under rent", [UNDER_RENT], 0, 1),
        ("a blown fuse", [], 0, 1),
        ("a fuse one lamport short", [], FEE - 1, 1),
        ("the same turn once its fuse is refilled", [None], FEE, 2),
        ("a transfer of more than a fuse holds", [OVERDRAWN], 0, 2),
        ("stale turns on one fee", [STALE], 0, 2),
    ],
)
def test_a_fuse_pays_for_one_failure_and_its_wallet_for_none(name, errors, above_rent, turns):
    expected = {"errors": errors, "fuse": above_rent, "wallet": turns * PROFIT, "turns": turns}
    assert recorded()[name]["outcome"] == expected
