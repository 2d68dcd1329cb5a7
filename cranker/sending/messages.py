"""Builds the transaction message for an order."""

from solders.hash import Hash
from solders.instruction import Instruction
from solders.message import Message
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM_ID
from solders.system_program import create_account, transfer

from cranker.chain.compute_budget import budget_instructions
from cranker.curta import settle_instruction, turn_instruction
from cranker.model.actions import Draft
from cranker.model.records import NO_RUN, Shape

_SPARE_BYTES = 16 * 1024


def order_message(
    program_id: Pubkey, draft: Draft, blockhash: Hash, tip_account: Pubkey | None
) -> Message:
    order, shape = draft.order, draft.shape
    # Funding has no nonce, and the same bytes would run only once. Its limit is far above its use.
    loaded_bytes = shape.loaded_bytes - (order.nonce % _SPARE_BYTES if order.run == NO_RUN else 0)
    instructions = budget_instructions(shape.compute_limit, loaded_bytes, order.price_microlamports)
    if not order.turn_count and order.run != NO_RUN:
        instructions.append(
            settle_instruction(
                program_id, caller=order.payer, run=order.run.address, model=order.model
            )
        )
    for turn, (metadata, *weights) in enumerate(draft.weights, order.first_turn):
        instructions.append(
            turn_instruction(
                program_id,
                cranker=order.payer,
                run=order.run.address,
                model=order.model,
                metadata=metadata,
                weights=weights,
                expected_turn=turn,
                nonce=order.nonce,
            )
        )
    if draft.new_fuse:
        instructions.append(_create(order.payer, draft.new_fuse))
    if order.tip_lamports:
        assert tip_account is not None
        instructions.append(_transfer(order.payer, tip_account, order.tip_lamports))
    instructions += [_transfer(order.payer, to, lamports) for to, lamports in order.transfers]
    return Message.new_with_blockhash(instructions, order.payer, blockhash)


def quote_message(program_id: Pubkey, wallet: Pubkey, shape: Shape, blockhash: Hash) -> Message:
    """A transaction of this shape at a price of zero. A node quotes it without loading accounts."""
    run, model, metadata, weights, *payees = (
        Pubkey(bytes([n]) * 32) for n in range(1, 5 + shape.transfers)
    )
    instructions = budget_instructions(shape.compute_limit, shape.loaded_bytes, 0)
    if shape.turns:
        instructions.append(
            turn_instruction(
                program_id,
                cranker=wallet,
                run=run,
                model=model,
                metadata=metadata,
                weights=[weights],
                expected_turn=0,
                nonce=0,
            )
        )
    if shape.creates:
        instructions.append(_create(wallet, payees[0]))
    instructions += [_transfer(wallet, payee, 0) for payee in payees]
    return Message.new_with_blockhash(instructions, wallet, blockhash)


def _create(payer: Pubkey, fuse: Pubkey) -> Instruction:
    """Changes nothing, but fails if the fuse holds any lamports."""
    return create_account(
        {"from_pubkey": payer, "to_pubkey": fuse, "lamports": 0, "space": 0, "owner": SYSTEM_ID}
    )


def _transfer(payer: Pubkey, to: Pubkey, lamports: int) -> Instruction:
    return transfer({"from_pubkey": payer, "to_pubkey": to, "lamports": lamports})
