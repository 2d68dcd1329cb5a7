"""Falling prices, so that a leader which holds several of a run's turns takes them in order."""

from cranker.engine.bidding import Bid, Terms
from cranker.engine.fees import price_for

# A longer ladder costs more in fees than it saves in restarts.
RUNGS = 200
# A restart lets a rival back in, and overtaking it again is dear.
_CONTESTED_RUNGS = 600

# Signature, locks, instruction data and loaded data: the most a leader adds to the units asked for.
_COST_OVERHEAD_UNITS = 20_000
_PROFIT_PARTS = 8  # the top rung may cost one of these


def rung_microlamports(compute_limit: int) -> int:
    """The least fall in price that is sure to lower a rank. Ranks are whole, and ties go anyhow."""
    lamports = -(-(compute_limit + _COST_OVERHEAD_UNITS) // 1_000_000)
    return -(-lamports * 1_000_000 // compute_limit)


def top_microlamports(terms: Terms, bid: Bid, transactions: int | None) -> int:
    """Where to start a ladder that ends at the bid. `transactions` is how many remain, if known."""
    rungs = _CONTESTED_RUNGS if bid.raised else RUNGS
    if transactions is not None:
        rungs = min(rungs, transactions - 1)
    profit_lamports = max(terms.reward_lamports - terms.fee_lamports, terms.fee_lamports // 5)
    height = min(
        rung_microlamports(terms.compute_limit) * rungs,
        price_for(profit_lamports // _PROFIT_PARTS, terms.compute_limit),
    )
    return min(bid.price_microlamports + height, terms.ceiling_microlamports)
