"""What a run's turns can bear, and what to bid for them within that."""

from cranker.engine.bidding import Bid, Terms
from cranker.engine.conditions import Conditions
from cranker.engine.fees import MIN_TIP_LAMPORTS, price_for
from cranker.engine.run import Run
from cranker.model.reasons import Reason
from cranker.model.records import Route, Shape

_SPONSORED_CEILING_MICROLAMPORTS = 10_000
_BIDS_PER_LIMIT = 100


def terms_for(run: Run, conditions: Conditions, shape: Shape, fee_lamports: int) -> Terms:
    """The ceiling is what one turn can pay, so it holds for any pack of them."""
    policy, reward = conditions.policy, run.head.turn_reward
    bundled = conditions.routes.current is Route.BUNDLE
    fee_lamports += MIN_TIP_LAMPORTS * bundled
    ceiling = price_for(reward - fee_lamports - policy.min_profit_lamports, shape.compute_limit)
    # However rich the reward, one run's stake must stay a small part of the hour's limit.
    most_lamports = max(policy.max_loss_per_hour_lamports // _BIDS_PER_LIMIT, 3 * fee_lamports)
    ceiling = min(ceiling, price_for(most_lamports, shape.compute_limit))
    if run.sponsored:
        ceiling = max(ceiling, _SPONSORED_CEILING_MICROLAMPORTS)
    if policy.max_price_microlamports is not None:
        ceiling = min(ceiling, policy.max_price_microlamports)
    floor = 0 if bundled else conditions.floor.within(ceiling)
    return Terms(reward, fee_lamports, shape.compute_limit, floor, ceiling, free_to_lose=bundled)


def bid_for(run: Run, conditions: Conditions, terms: Terms, now: float) -> Bid | Reason:
    if terms.ceiling_microlamports < 0:
        return Reason.BELOW_FEE
    if terms.floor_microlamports > terms.ceiling_microlamports:
        return Reason.PRICE_FLOOR
    if run.sponsored:
        # A sponsor wants the work done, by anyone.
        return Reason.OUTBID if run.outpaced else Bid(terms.floor_microlamports, False, 0)
    if run.bidder.answered:
        # A rival that bids back would follow us up to where neither earns.
        return Reason.OUTBID
    contested = run.rivals.contested(run.slot)
    bid = run.bidder.bid(
        terms,
        now,
        rank_decides=run.outpaced or (contested and not run.plan.rehearsed),
        quiet_slots=run.slot - run.rivals.last_slot,
    )
    too_little = bid.expected_lamports < conditions.policy.min_profit_lamports
    return Reason.OUTBID if too_little and contested else bid
