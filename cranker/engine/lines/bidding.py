"""What a run's next turns would request and bid, or why they are not worth sending."""

from collections.abc import Mapping

from msgspec.structs import replace

from cranker.engine import tuning
from cranker.engine.lines.course import Course
from cranker.engine.money.purse import Purse
from cranker.engine.prices.ladder import Bid, Terms, bid_for, ceiling_for
from cranker.engine.prices.ranks import price_at
from cranker.engine.runs.run import Run
from cranker.model import packing
from cranker.model.events import PlanEnd
from cranker.model.reasons import Reason

_END_REASONS = {
    PlanEnd.COMPLETE: Reason.NOT_RUNNING,
    PlanEnd.BUDGET: Reason.UNDERFUNDED,
    PlanEnd.FAILS: Reason.WOULD_FAIL,
    PlanEnd.TOO_COSTLY: Reason.TOO_COSTLY,
}


def appraise(course: Course, turn: int, purse: Purse, shares: Mapping[int, float]) -> Bid | Reason:
    """The bid for one shape that suits the next few slots' transactions from this turn."""
    run, plan, policy = course.run, course.run.plan, purse.policy
    if plan.end is not None and plan.ends_at(run.head.turns):
        return _END_REASONS[plan.end]
    if plan.footprint is None or not (coming := course.packs_from(turn)[: tuning.SHAPED_PACKS]):
        return Reason.PLANNING
    shape = packing.shape_for(coming, plan.footprint, run.head.account_bytes)
    # With no room for the transfer, the fuse keeps the rewards until they are collected.
    passes_on = policy.fuses and all(map(packing.has_room_for_transfer, coming))
    shape = replace(shape, transfers=int(passes_on))
    if (fee_lamports := purse.fees.last(shape)) is None:
        return Reason.PLANNING
    rival = _above_rivals(run, side_by_side=course.bundled or not plan.rehearsed)
    if isinstance(rival, Reason):
        return rival
    terms = Terms(run.head.turn_reward, shape, fee_lamports)
    ceiling = ceiling_for(terms, policy, sponsored=run.sponsored)
    bid = bid_for(terms, ceiling, {0: 1.0} if course.bundled else shares, rival)
    above = price_at(course.least_rank, shape.compute_limit)
    if isinstance(bid, Bid) and bid.price_microlamports < above < ceiling:
        return replace(bid, price_microlamports=above)
    return bid


def _above_rivals(run: Run, *, side_by_side: bool) -> int | Reason:
    """A rival that sends one turn at a time is beaten by being ahead, whatever it pays."""
    if run.sponsored:  # a sponsor wants the work done, by anyone
        return Reason.OUTBID if run.raced else 0
    if run.rivals.answered:
        return Reason.OUTBID  # it would follow us up to where neither earns
    rank_decides = run.raced or run.rivals.outbidding or (run.contested and side_by_side)
    return run.rivals.above_microlamports if rank_decides else 0
