"""Tells what a transaction in a wallet's history was, from its own content and balances."""

from collections.abc import Collection
from dataclasses import dataclass

from solders.compute_budget import ID as COMPUTE_BUDGET_ID
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.system_program import ID as SYSTEM_PROGRAM_ID

from cranker.chain.compute_budget import BUDGET_INSTRUCTIONS
from cranker.chain.replies import LandedTransaction
from cranker.curta import DecodeError, Settle, Turn, decode_instruction
from cranker.ledger.journal.entries import Transfer
from cranker.ledger.journal.moves import as_landed, is_no_op
from cranker.model.fees import MIN_TIP_LAMPORTS, price_for
from cranker.model.records import NO_RUN, Booking, Order, Outcome, Payout, Route, RunKey, Signed

# Stands for a run, model or opener that neither the chain nor the books can name any longer.
UNRECORDED = Pubkey(b"\xff" * 32)

_TRANSFER = (2).to_bytes(4, "little")
_CREATE_EMPTY = bytes(52)  # an account of the System program, with no lamports and no space
_MOST_TIP_LAMPORTS = 1_000_000  # beyond the reward; more is money taken out behind a turn


@dataclass(slots=True)
class _Content:
    turns: list[Turn]
    runs: set[tuple[Pubkey, Pubkey]]  # each that is turned or settled, with its model
    moves: list[tuple[Pubkey, Pubkey, int]]  # sender, receiver and lamports
    budget_instructions: int = 0


def classify(
    signature: Signature,
    landed: LandedTransaction,
    wallet: Pubkey,
    fuses: Collection[Pubkey],
    program_id: Pubkey,
    payout: Pubkey | None,
    now: float,
) -> Booking | Transfer:
    """A booking if a cranker could have made it with these keys; otherwise what it moved.

    No transaction names its run's opener or opening slot, so the booking lacks those.
    """
    accounts = {wallet, *fuses}
    at = now if landed.block_time is None else min(now, landed.block_time)
    changes = {key: n for key, n in landed.balance_changes.items() if n and key in accounts}
    change = sum(changes.values())
    content = _content(landed, program_id) if landed.signer in accounts else None
    if content and not is_no_op(landed) and (order := _order(landed, content, wallet, accounts)):
        signed = Signed(order, signature, landed.slot, 0, at)
        booking = as_landed(Booking(signed, Outcome.UNKNOWN, None, 0, 0, 0, at), landed, accounts)
        if booking.tip_lamports <= booking.reward_lamports + _MOST_TIP_LAMPORTS:
            return booking
    gains = {key: n for key, n in landed.balance_changes.items() if n > 0 and key not in accounts}
    # The payout address last, or a theft could hide behind a larger payment to it.
    payee = max(gains, key=lambda k: (k != payout, gains[k])) if gains and change < 0 else None
    given = landed.signer not in accounts and all(n > 0 for n in changes.values())
    gifts = tuple((key, n) for key, n in changes.items() if given and key != wallet)
    return Transfer(signature, landed.slot, change, payee, at, gifts)


def _content(landed: LandedTransaction, program_id: Pubkey) -> _Content | None:
    """None if it has an instruction that no cranker sends."""
    content = _Content([], set(), [])
    for program, keys, data in landed.instructions:
        if program == COMPUTE_BUDGET_ID:
            content.budget_instructions += 1
        elif program == SYSTEM_PROGRAM_ID and data.startswith(_TRANSFER) and len(keys) >= 2:
            content.moves.append((keys[0], keys[1], int.from_bytes(data[4:12], "little")))
        elif program == SYSTEM_PROGRAM_ID and data == _CREATE_EMPTY:
            continue
        elif program == program_id and len(keys) >= 3:
            try:
                instruction = decode_instruction(data)
            except DecodeError:
                return None
            if isinstance(instruction, Turn):
                content.turns.append(instruction)
            elif not isinstance(instruction, Settle):
                return None
            content.runs.add((keys[1], keys[2]))
        else:
            return None
    return content


def _order(
    landed: LandedTransaction, content: _Content, wallet: Pubkey, accounts: Collection[Pubkey]
) -> Order | None:
    payer, turns, moves = landed.signer, content.turns, content.moves
    if any(sender not in accounts for sender, _, _ in moves) or len(content.runs) > 1:
        return None
    leaving = [Payout(to, lamports) for _, to, lamports in moves if to not in accounts]
    inside = tuple(
        (to, lamports) if sender == payer else (sender, -lamports)
        for sender, to, lamports in moves
        if to in accounts and to != sender
    )
    payout = None
    # A move between the wallet and its fuses may carry the least tip, to go as a bundle.
    tipped_move = inside and [each.lamports for each in leaving] == [MIN_TIP_LAMPORTS]
    if leaving and not (turns or tipped_move):
        # Another tool's payment is no cost of turning, so its fee stays with its amount.
        ours = payer == wallet and content.budget_instructions == BUDGET_INSTRUCTIONS
        if not ours or len(leaving) > 1 or inside or content.runs:
            return None
        payout = leaving.pop()
    elif not (content.runs or inside):
        return None
    address, model = next(iter(content.runs), (NO_RUN.address, NO_RUN.address))
    return Order(
        nonce=turns[0].nonce if turns else 0,
        run=RunKey(address, 0),
        model=model,
        opener=UNRECORDED if content.runs else NO_RUN.address,
        wallet=wallet,
        first_turn=turns[0].expected_turn if turns else 0,
        turn_count=len(turns),
        price_microlamports=price_for(landed.priority_fee_lamports, landed.compute_limit or 1),
        fee_lamports=landed.fee_lamports,
        tip_lamports=sum(lamports for _, lamports in leaving),
        reward_lamports=0,
        route=Route.BUNDLE if leaving else Route.PLAIN,
        sponsored=False,
        fuse=None if payer == wallet else payer,
        transfers=inside,
        payout=payout,
    )
