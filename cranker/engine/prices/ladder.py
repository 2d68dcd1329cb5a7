"""The price of a run's turns: the least that lands and beats the rivals, and a ladder above it.

A leader runs the turns that it holds by rank, so each is priced one rung below the one before.
"""

from collections.abc import Mapping
from math import isqrt

from msgspec import Struct

from cranker.engine import tuning
from cranker.engine.prices.ranks import price_at, rank_at, rung_microlamports
from cranker.model.fees import price_for, priority_fee_lamports
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import Shape


class Terms(Struct, frozen=True):
    """One turn's reward, what every transaction of a line requests, and its fee at no price."""

    reward_lamports: int
    shape: Shape
    fee_lamports: int

    def fee_at(self, price_microlamports: int) -> int:
        units = self.shape.compute_limit
        return self.fee_lamports + priority_fee_lamports(price_microlamports, units)

    def margin_at(self, price_microlamports: int) -> int:
        return self.reward_lamports - self.fee_at(price_microlamports)

    def rank_at(self, price_microlamports: int) -> int:
        return rank_at(price_microlamports, self.shape.compute_limit)

    @property
    def rung_microlamports(self) -> int:
        return rung_microlamports(self.shape.compute_limit)


class Bid(Struct, frozen=True):
    terms: Terms
    price_microlamports: int
    ceiling_microlamports: int

    @property
    def worth_lamports(self) -> int:
        """Of one turn. A sponsor's may lose money, and is still worth some haste."""
        return max(self.terms.margin_at(self.price_microlamports), self.terms.fee_lamports // 5)


class Ladder(Struct, frozen=True):
    bid: Bid  # its lowest rung
    top_microlamports: int

    @property
    def rungs(self) -> int:
        height = self.top_microlamports - self.bid.price_microlamports
        return 1 + height // self.bid.terms.rung_microlamports

    @property
    def top_fee_lamports(self) -> int:
        return self.bid.terms.fee_at(self.top_microlamports)

    @property
    def is_lone(self) -> bool:
        """One transaction that pays for itself leaves no gap, so it needs no fuse of its own."""
        return self.rungs == 1 and self.bid.terms.margin_at(self.top_microlamports) > 0

    def float_lamports(self, failures: int) -> int:
        """The float that pays for this many failures and no more, and for a sponsor's losses.

        What is left over lets the price rise without new funding. It stays under a reward, where
        it can, so that a turn which pays nothing cannot make its transfer.
        """
        terms, top = self.bid.terms, self.top_fee_lamports
        least = terms.fee_at(self.bid.price_microlamports)
        most = min((failures + 1) * least, failures * terms.reward_lamports) - 1
        return max(failures * top, most) + (self.rungs - 1) * max(0, top - terms.reward_lamports)


def ceiling_for(terms: Terms, policy: Policy, *, sponsored: bool) -> int:
    """The highest price that may be offered; negative if even none leaves the least profit."""
    most_lamports = min(
        terms.margin_at(0) - policy.min_profit_lamports,
        max(policy.max_loss_per_hour_lamports // tuning.BIDS_PER_LIMIT, 3 * terms.fee_lamports),
    )
    ceiling = price_for(most_lamports, terms.shape.compute_limit)
    if sponsored:
        ceiling = max(ceiling, tuning.SPONSORED_CEILING_MICROLAMPORTS)
    if policy.max_price_microlamports is not None:
        ceiling = min(ceiling, policy.max_price_microlamports)
    return ceiling


def floor_for(terms: Terms, ceiling: int, shares: Mapping[int, float]) -> int:
    """The price that earns most: the share of leaders that take it, times the profit left."""
    # A sponsor's turn is worth more to it than the reward, by at least all that it may spend.
    worth = max(terms.reward_lamports, terms.fee_at(ceiling) + 1)
    prices = {
        min(ceiling, price_at(rank, terms.shape.compute_limit)): share
        for rank, share in sorted(shares.items())
        if rank <= terms.rank_at(ceiling)
    }
    return max(prices, key=lambda price: prices[price] * (worth - terms.fee_at(price)))


def bid_for(terms: Terms, ceiling: int, shares: Mapping[int, float], rival: int) -> Bid | Reason:
    """`rival` is the price that outranks one whose turns meet ours at the leader, or zero."""
    if ceiling < 0:
        return Reason.BELOW_FEE
    if rival > ceiling:
        return Reason.OUTBID
    return Bid(terms, max(floor_for(terms, ceiling, shares), rival), ceiling)


def best_rungs(bid: Bid, restart_turns: float) -> int:
    """The length at which a ladder's height and its restarts together cost least."""
    rung = bid.terms.rung_microlamports * bid.terms.shape.compute_limit
    return max(1, isqrt(int(2 * restart_turns * bid.worth_lamports * 1_000_000 / rung)))


def ladder_for(bid: Bid, rungs: int) -> Ladder:
    top = bid.price_microlamports + bid.terms.rung_microlamports * (rungs - 1)
    return Ladder(bid, min(bid.ceiling_microlamports, top))
