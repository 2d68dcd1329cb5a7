"""What a transaction's status means for its order."""

from cranker.chain.budget import BUDGET_INSTRUCTIONS
from cranker.chain.replies import Failure, Status
from cranker.curta import error_name
from cranker.model.events import Landing
from cranker.model.records import NO_RUN, Order, Signed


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
        return failure.name == "InsufficientFundsForRent"
    own_instructions = 0 if order.run == NO_RUN else max(1, order.turn_count)
    return failure.instruction >= BUDGET_INSTRUCTIONS + own_instructions
