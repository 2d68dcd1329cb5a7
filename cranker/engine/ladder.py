"""Falling prices, so that a leader which holds several of a run's turns takes them in order."""

from cranker.engine.bidding import Bid, Terms
from cranker.engine.fees import price_for

# A longer ladder costs more in fees than it saves in restarts.
MAX_RUNGS = 200

# Signature, locks, instruction data and loaded data: the most a leader adds to the units asked for.
_COST_OVERHEAD_UNITS = 20_000
_MAX_SHARE_OF_PROFIT = 10  # a tenth


def rung_microlamports(compute_limit: int) -> int:
    """The least fall in price that is sure to lower a rank. Ranks are whole, and ties go anyhow."""
    lamports = -(-(compute_limit + _COST_OVERHEAD_UNITS) // 1_000_000)
    return -(-lamports * 1_000_000 // compute_limit)


def top_microlamports(terms: Terms, bid: Bid, transactions: int) -> int:
    """Where to start a ladder for so many transactions, which then ends at the bid."""
    rung = rung_microlamports(terms.compute_limit)
    profit_lamports = max(terms.reward_lamports - terms.fee_lamports, terms.fee_lamports // 5)
    height = min(
        rung * min(MAX_RUNGS, transactions - 1),
        price_for(profit_lamports // _MAX_SHARE_OF_PROFIT, terms.compute_limit),
    )
    return min(bid.price_microlamports + height, terms.ceiling_microlamports)
