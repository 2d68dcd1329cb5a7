"""The price of a run's turns: the least that lands and beats the rivals, and a ladder above it."""

from collections.abc import Sequence
from math import isqrt

from msgspec import Struct

from cranker.engine.floor import Window, best_rank, price_at, rank_at
from cranker.model.fees import price_for, priority_fee_lamports
from cranker.model.policy import Policy
from cranker.model.reasons import Reason

_SPONSORED_CEILING_MICROLAMPORTS = 10_000
_BIDS_PER_LIMIT = 100  # however rich the reward, one fee stays a small part of the hour's limit
# Signature, locks, instruction data and loaded data: the most a leader adds to the units asked for.
_COST_OVERHEAD_UNITS = 20_000
_TRANSFER_COST_UNITS = 500  # a write lock and an instruction's data


class Terms(Struct, frozen=True):
    """One transaction's reward, its fee at a price of zero, and its compute limit."""

    reward_lamports: int
    fee_lamports: int
    compute_limit: int

    def fee_at(self, price_microlamports: int) -> int:
        return self.fee_lamports + priority_fee_lamports(price_microlamports, self.compute_limit)

    def margin_at(self, price_microlamports: int) -> int:
        return self.reward_lamports - self.fee_at(price_microlamports)


def ceiling_for(terms: Terms, policy: Policy, *, sponsored: bool) -> int:
    """The highest price that may be offered; negative if even none leaves the least profit."""
    most_lamports = min(
        terms.margin_at(0) - policy.min_profit_lamports,
        max(policy.max_loss_per_hour_lamports // _BIDS_PER_LIMIT, 3 * terms.fee_lamports),
    )
    ceiling = price_for(most_lamports, terms.compute_limit)
    if sponsored:
        ceiling = max(ceiling, _SPONSORED_CEILING_MICROLAMPORTS)
    if policy.max_price_microlamports is not None:
        ceiling = min(ceiling, policy.max_price_microlamports)
    return ceiling


def floor_for(terms: Terms, ceiling: int, windows: Sequence[Window]) -> int:
    """The price that earns most from leaders like these. Those that want more are waited out."""
    limit = terms.compute_limit
    # A sponsor's turn is worth more to it than the reward, by at least all that it may spend.
    worth = max(terms.reward_lamports, terms.fee_at(ceiling) + 1)
    rank = best_rank(
        windows, rank_at(ceiling, limit), lambda rank: worth - terms.fee_at(price_at(rank, limit))
    )
    return min(ceiling, price_at(rank, limit))


def bid_for(floor: int, ceiling: int, above_rival: int) -> int | Reason:
    """The lowest price that lands and beats the rival, or the reason why none is allowed.

    `above_rival` is zero unless a rival's turns meet ours at the leader, where rank decides.
    """
    if ceiling < 0:
        return Reason.BELOW_FEE
    return Reason.OUTBID if above_rival > ceiling else max(floor, above_rival)


def rung_microlamports(compute_limit: int) -> int:
    """The least fall in price that is sure to lower a rank. Ranks are whole, and ties go anyhow."""
    lamports = -(-(compute_limit + _COST_OVERHEAD_UNITS) // 1_000_000)
    return -(-lamports * 1_000_000 // compute_limit)


def fall_microlamports(price_microlamports: int, compute_limit: int, *, refills: bool) -> int:
    """From this transaction to the next. A refill adds cost, and so lowers its own rank."""
    lowered = rank_at(price_microlamports, compute_limit) * _TRANSFER_COST_UNITS // compute_limit
    return rung_microlamports(compute_limit) + (lowered + 1) * refills


def top_for(terms: Terms, bid: int, ceiling: int, restart_turns: float, most_rungs: int) -> int:
    """Where to start a ladder, so that its height and its restarts together cost least."""
    rung = rung_microlamports(terms.compute_limit)
    restart_lamports = restart_turns * max(terms.margin_at(bid), terms.fee_lamports // 5)
    rungs = isqrt(int(2 * restart_lamports * 1_000_000 / (rung * terms.compute_limit)))
    return min(ceiling, bid + rung * min(rungs, most_rungs))
