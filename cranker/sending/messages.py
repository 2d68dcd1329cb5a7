"""The transaction that carries an order."""

from solders.hash import Hash
from solders.message import Message
from solders.pubkey import Pubkey
from solders.system_program import transfer

from cranker.chain.budget import budget_instructions
from cranker.curta import settle_instruction, turn_instruction
from cranker.model.actions import Draft
from cranker.model.records import Shape


def order_message(
    program_id: Pubkey, draft: Draft, blockhash: Hash, tip_account: Pubkey | None
) -> Message:
    order, shape = draft.order, draft.shape
    instructions = budget_instructions(
        shape.compute_limit, shape.loaded_bytes, order.price_microlamports
    )
    if not order.turn_count:
        instructions.append(
            settle_instruction(
                program_id, caller=order.wallet, run=order.run.address, model=order.model
            )
        )
    for turn, (metadata, *weights) in enumerate(draft.weights, order.first_turn):
        instructions.append(
            turn_instruction(
                program_id,
                cranker=order.wallet,
                run=order.run.address,
                model=order.model,
                metadata=metadata,
                weights=weights,
                expected_turn=turn,
                nonce=order.nonce,
            )
        )
    if order.tip_lamports:
        assert tip_account is not None
        instructions.append(
            transfer(
                {
                    "from_pubkey": order.wallet,
                    "to_pubkey": tip_account,
                    "lamports": order.tip_lamports,
                }
            )
        )
    return Message.new_with_blockhash(instructions, order.wallet, blockhash)


def quote_message(program_id: Pubkey, wallet: Pubkey, shape: Shape, blockhash: Hash) -> Message:
    """A turn of this shape at a price of zero. A node quotes it without loading its accounts."""
    run, model, metadata, weights = (Pubkey(bytes([n]) * 32) for n in range(1, 5))
    turn = turn_instruction(
        program_id,
        cranker=wallet,
        run=run,
        model=model,
        metadata=metadata,
        weights=[weights],
        expected_turn=0,
        nonce=0,
    )
    budget = budget_instructions(shape.compute_limit, shape.loaded_bytes, 0)
    return Message.new_with_blockhash([*budget, turn], wallet, blockhash)
