"""The balance changes of one of our transactions, as booked and as the chain records them."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.chain.replies import LandedTransaction
from cranker.curta import ProgramError
from cranker.model.events import Landing
from cranker.model.records import Booking, Outcome

_PAID_FAILURES = frozenset({Outcome.LOST, Outcome.EARLY, Outcome.DUPLICATE, Outcome.FAILED})


def moves(booking: Booking) -> Counter[Pubkey]:
    """The change in the wallet and in each fuse: in all, the profit less any withdrawal."""
    order = booking.signed.order
    changes = Counter({order.payer: booking.profit_lamports - booking.withdrawn_lamports})
    if booking.outcome is Outcome.WON:
        for receiver, lamports in order.transfers:
            changes[order.payer] -= lamports
            changes[receiver] += lamports
    return changes


def as_quoted(landing: Landing, now: float) -> Booking:
    """The booking of a confirmed transaction, where no engine knows why it may have failed."""
    order = landing.signed.order
    if landing.succeeded:
        outcome, paid = Outcome.WON, (order.tip_lamports, order.reward_lamports)
    else:
        stale = landing.error_code == ProgramError.STALE_TURN
        outcome, paid = Outcome.LOST if stale else Outcome.FAILED, (0, 0)
    return Booking(landing.signed, outcome, landing.slot, order.fee_lamports, *paid, now)


def is_no_op(landed: LandedTransaction) -> bool:
    """A block may hold a transaction whose payer could not pay, and charge nothing for it."""
    return landed.failure is not None and not landed.balance_changes.get(landed.signer)


def as_expired(booking: Booking) -> Booking:
    return Booking(booking.signed, Outcome.EXPIRED, None, 0, 0, 0, booking.booked_at)


def as_landed(booking: Booking, landed: LandedTransaction, accounts: Collection[Pubkey]) -> Booking:
    """A booking as the chain has it. Its moves add up to the change in these accounts."""
    order = booking.signed.order
    if is_no_op(landed):
        return as_expired(booking)
    change = sum(landed.balance_changes.get(account, 0) for account in accounts)
    if order.payout and not landed.failure:
        change += order.payout.lamports
    tip = 0 if landed.failure else order.tip_lamports
    reward = max(0, change + landed.fee_lamports + tip)
    if landed.failure is None:
        outcome = Outcome.WON if reward or not order.turn_count else Outcome.FAILED
    elif booking.outcome in _PAID_FAILURES:
        outcome = booking.outcome
    elif landed.failure.code == ProgramError.STALE_TURN:
        outcome = Outcome.LOST
    else:
        outcome = Outcome.FAILED
    return replace(
        booking,
        outcome=outcome,
        slot=landed.slot,
        fee_lamports=reward - tip - change,  # with anything else that the transaction took
        tip_lamports=tip,
        reward_lamports=reward,
    )
