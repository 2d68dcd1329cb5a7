"""What a transaction's status means for its order."""

from cranker.chain.compute_budget import BUDGET_INSTRUCTIONS
from cranker.chain.replies import Failure, Status
from cranker.curta import error_name
from cranker.model.events import Landing
from cranker.model.records import NO_RUN, Order, Signed

_PAYER_ERRORS = frozenset({"AccountNotFound", "InvalidAccountForFee", "InsufficientFundsForFee"})
_SHORT_OF_RENT = "InsufficientFundsForRent"


def may_be_no_op(status: Status) -> bool:
    failure = status.failure
    return bool(
        failure and failure.instruction is None and failure.name in {*_PAYER_ERRORS, _SHORT_OF_RENT}
    )


def is_no_op(status: Status, blown_slot: int | None, audited_slot: int) -> bool:
    """Whether a block holds it only as one that could not pay its fee (SIMD-0290).

    A payer short of rent has the same error if it paid, ran, and came up short afterwards. So
    that counts as a no-op only behind a failure that blew its fuse, or in a slot whose audit
    missed no fee. The next audit has the last word.
    """
    if status.failure is None or not may_be_no_op(status):
        return False
    blown = blown_slot is not None and blown_slot <= status.slot
    return blown or status.slot <= audited_slot or status.failure.name != _SHORT_OF_RENT


def landing_of(signed: Signed, status: Status) -> Landing:
    failure = status.failure
    if failure is None:
        return Landing(signed, status.slot, True, None, status.confirmed)
    at_transfer = _failed_at_transfer(signed.order, failure)
    code = None if at_transfer else failure.code
    error = failure.name if failure.code is None else error_name(failure.code)
    if failure.instruction is not None:
        error += f" in instruction {failure.instruction}"
    return Landing(signed, status.slot, False, code, status.confirmed, at_transfer, error)


def _failed_at_transfer(order: Order, failure: Failure) -> bool:
    if not order.transfers:
        return False
    if failure.instruction is None:
        # Rent is checked after the last instruction, so this is how a small shortfall shows.
        return failure.name == _SHORT_OF_RENT
    own_instructions = 0 if order.run == NO_RUN else max(1, order.turn_count)
    # With no code it ran out of units, not of lamports.
    return (
        failure.code is not None and failure.instruction >= BUDGET_INSTRUCTIONS + own_instructions
    )
