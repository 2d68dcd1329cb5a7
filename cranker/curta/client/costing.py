"""Plays a run in this process, with the deployed program, to learn what it will cost.

The protocol gives no count of a run's turns, and a node can simulate only the next one.
"""

import asyncio
import os
from dataclasses import dataclass

from solders.account import Account
from solders.compute_budget import set_compute_unit_limit
from solders.instruction import Instruction
from solders.litesvm import LiteSVM
from solders.message import Message
from solders.pubkey import Pubkey
from solders.rent import Rent
from solders.system_program import ID as SYSTEM_PROGRAM
from solders.transaction import Transaction
from solders.transaction_metadata import FailedTransactionMetadata

from cranker.clock import monotonic
from cranker.curta.accounts import Model
from cranker.curta.addresses import config_address
from cranker.curta.client.drafts import MAX_UNITS
from cranker.curta.client.errors import NotFound, Refused
from cranker.curta.client.rehearsal import local_program, refusal_of
from cranker.curta.client.rpc import Rpc
from cranker.curta.errors import ProgramError
from cranker.curta.instructions import open_run_instruction, turn_instruction
from cranker.curta.runs import RUN_HEAD_BYTES, RunHead, decode_run_head
from cranker.curta.search import Guesser, Trail

_LONGEST_S = 120.0  # of playing: a stranger's model may never end
_MEMORY_SHARE = 4  # the weights may take one part in so many
_BUDGET_LAMPORTS = 2**61


@dataclass(frozen=True, slots=True)
class Order:
    model: Pubkey
    prompt: str
    max_tokens: int
    temperature_q16: int
    seed: int


@dataclass(frozen=True, slots=True)
class Played:
    head: RunHead  # not ended, if time ran out
    budget: int  # the least that never starves it: a turn needs room for a token it may not make


async def play_run(
    rpc: Rpc, program_id: Pubkey, order: Order, model: Model, account_bytes: int
) -> Played:
    """Raises Refused, with the reason, if it cannot be played here."""
    weights = [section.address for section in model.sections]
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if model.weight_bytes * _MEMORY_SHARE > memory_bytes:
        raise Refused(f"the model's {model.weight_bytes:,} bytes are too many for this machine")
    svm = await local_program(rpc, program_id)
    for address in (config_address(program_id), order.model, *weights):
        if (account := await rpc.account(address)) is None:
            raise NotFound(f"there is no account at {address}")
        svm.set_account(address, account)
    svm.set_rent(Rent.free())  # LiteSVM's own may be above the cluster's
    payer, run = Pubkey.new_unique(), Pubkey.new_unique()
    svm.set_account(payer, Account(_BUDGET_LAMPORTS, b"", SYSTEM_PROGRAM))
    svm.set_account(run, Account(2 * _BUDGET_LAMPORTS, bytes(account_bytes), program_id))
    names = {"model": order.model, "run": run, "metadata": weights[0]}
    opening = open_run_instruction(
        program_id,
        opener=payer,
        max_tokens=order.max_tokens,
        temperature_q16=order.temperature_q16,
        seed=order.seed,
        budget=_BUDGET_LAMPORTS,
        prompt=order.prompt,
        **names,
    )
    if failure := _failure(svm, payer, opening):
        raise refusal_of("opening it failed", failure)

    head, budget = _head(svm, run), 0
    guesser, trail, ends_s = Guesser(len(weights) - 1), Trail(), monotonic() + _LONGEST_S
    while not head.ended and monotonic() < ends_s:
        budget = max(budget, head.budget_deposited - head.budget_remaining + head.next_turn_cost)
        for choice in guesser.choices(trail):
            await asyncio.sleep(0)
            turn = turn_instruction(
                program_id,
                cranker=payer,
                weights=[weights[section] for section in choice],
                expected_turn=head.turns,
                nonce=0,
                **names,
            )
            if (failure := _failure(svm, payer, turn)) is None:
                break
            refused = refusal_of(f"turn {head.turns:,} failed", failure)
            if refused.code is not ProgramError.INVALID_WEIGHTS:
                raise refused
        else:
            raise Refused(f"no choice of sections serves turn {head.turns:,}")
        guesser.learn(trail, choice)
        head, trail = _head(svm, run), trail.then(choice)
    return Played(head, max(budget, head.budget_deposited - head.budget_remaining))


def _failure(svm: LiteSVM, payer: Pubkey, step: Instruction) -> FailedTransactionMetadata | None:
    message = Message([set_compute_unit_limit(MAX_UNITS), step], payer)
    result = svm.send_transaction(Transaction.new_unsigned(message))
    return result if isinstance(result, FailedTransactionMetadata) else None


def _head(svm: LiteSVM, run: Pubkey) -> RunHead:
    account = svm.get_account(run)
    return decode_run_head(account.data[:RUN_HEAD_BYTES] if account else b"")
