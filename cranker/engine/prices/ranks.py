"""Prices and the ranks that they buy. Leaders sort by rank, which also counts the base fee."""

_LEADER_LAMPORTS = 2_500  # the leader's half of the signature fee
_USUAL_OVERHEAD_UNITS = 10_000  # that a leader adds to the units requested: locks, data, signature
_MOST_OVERHEAD_UNITS = 20_000
_MICRO = 1_000_000


def rank_at(price_microlamports: int, compute_limit: int) -> int:
    paid = price_microlamports * compute_limit + _LEADER_LAMPORTS * _MICRO
    return paid // (compute_limit + _USUAL_OVERHEAD_UNITS)


def price_at(rank: int, compute_limit: int) -> int:
    owed = rank * (compute_limit + _USUAL_OVERHEAD_UNITS) - _LEADER_LAMPORTS * _MICRO
    return max(0, -(-owed // compute_limit))


def rung_microlamports(compute_limit: int) -> int:
    """The least fall in price that is sure to lower a rank. Ranks are whole, and ties go anyhow."""
    lamports = -(-(compute_limit + _MOST_OVERHEAD_UNITS) // _MICRO)
    return -(-lamports * _MICRO // compute_limit)
