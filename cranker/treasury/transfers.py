"""Transactions that only move lamports."""

import secrets
from collections.abc import Sequence

from solders.hash import Hash
from solders.message import Message
from solders.pubkey import Pubkey
from solders.system_program import transfer

from cranker.chain.compute_budget import BUDGET_INSTRUCTIONS, budget_instructions
from cranker.model.records import NO_RUN, Order, Route

FUSES_PER_SWEEP = 8  # in one transaction: each signs, and a ninth would pass 1,232 bytes
_UNITS_PER_INSTRUCTION = 150
_LOADED_BYTES = 32 * 1024
_PRICE_MICROLAMPORTS = 100_000  # at most 165 lamports, for so few units


class TreasuryError(Exception):
    """Money was not moved, or not all of it. The message says why, and what to do."""


def transfer_message(
    payer: Pubkey, moves: Sequence[tuple[Pubkey, Pubkey, int]], blockhash: Hash
) -> Message:
    """Each move is a sender, a receiver and lamports."""
    units = _UNITS_PER_INSTRUCTION * (BUDGET_INSTRUCTIONS + len(moves))
    instructions = budget_instructions(units, _LOADED_BYTES, _PRICE_MICROLAMPORTS) + [
        transfer({"from_pubkey": sender, "to_pubkey": receiver, "lamports": lamports})
        for sender, receiver, lamports in moves
    ]
    return Message.new_with_blockhash(instructions, payer, blockhash)


def transfer_order(wallet: Pubkey, fee_lamports: int) -> Order:
    """The caller adds what it moves."""
    return Order(
        nonce=secrets.randbits(62),
        run=NO_RUN,
        model=NO_RUN.address,
        opener=NO_RUN.address,
        wallet=wallet,
        first_turn=0,
        turn_count=0,
        price_microlamports=_PRICE_MICROLAMPORTS,
        fee_lamports=fee_lamports,
        tip_lamports=0,
        reward_lamports=0,
        route=Route.PLAIN,
        sponsored=False,
    )
