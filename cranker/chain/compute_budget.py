"""Compute-budget instructions: writing ours, and reading those of others."""

from collections.abc import Sequence

from solders.compute_budget import ID as COMPUTE_BUDGET_ID
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.instruction import Instruction

from cranker.chain.replies import LandedInstruction
from cranker.model.constants import MAX_COMPUTE_UNITS
from cranker.model.fees import priority_fee_lamports

BUDGET_INSTRUCTIONS = 3

_DEFAULT_UNITS_PER_INSTRUCTION = 200_000
SET_LIMIT, SET_PRICE, SET_LOADED_BYTES = b"\x02", b"\x03", b"\x04"


def budget_instructions(
    compute_limit: int, loaded_bytes: int, price_microlamports: int
) -> list[Instruction]:
    """The compute-budget instructions: always three, so later ones have fixed indexes."""
    return [
        set_compute_unit_limit(compute_limit),
        set_compute_unit_price(price_microlamports),
        Instruction(COMPUTE_BUDGET_ID, SET_LOADED_BYTES + loaded_bytes.to_bytes(4, "little"), []),
    ]


def requested_budget(instructions: Sequence[LandedInstruction]) -> tuple[int, int]:
    """The compute limit and the priority fee in lamports of a legacy or v0 transaction.

    Without a stated limit the first is an upper bound, since built-in programs are given less.
    """
    budget = [each.data for each in instructions if each.program == COMPUTE_BUDGET_ID]
    limit = _DEFAULT_UNITS_PER_INSTRUCTION * (len(instructions) - len(budget))
    price_microlamports = 0
    for data in budget:
        if data.startswith(SET_LIMIT):
            limit = int.from_bytes(data[1:5], "little")
        elif data.startswith(SET_PRICE):
            price_microlamports = int.from_bytes(data[1:9], "little")
    limit = min(limit, MAX_COMPUTE_UNITS)
    return limit, priority_fee_lamports(price_microlamports, limit)
