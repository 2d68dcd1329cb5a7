"""Statistics over the chain's record of landed transactions, which is in the chain's order."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

from cranker.localnet.books import Entry


def ratio(amount: float | None, whole: float | None) -> float | None:
    return amount / whole if amount is not None and whole else None


def turns_by_slot(entries: Sequence[Entry], window: range) -> list[int]:
    """Slots in which nothing was won, or which had no block, count as zero."""
    turns = dict.fromkeys(window, 0)
    for entry in entries:
        if entry.slot in window:
            turns[entry.slot] += entry.turns_won
    return list(turns.values())


def profit_a_slot(entries: Sequence[Entry], window: range) -> float:
    return sum(entry.net_lamports for entry in entries if entry.slot in window) / len(window)


def waste(entries: Sequence[Entry]) -> float | None:
    """The share of fees and tips that went on transactions which won no turn."""
    spent = [(entry.fee_lamports + entry.tip_lamports, entry.turns_won) for entry in entries]
    return ratio(sum(paid for paid, won in spent if not won), sum(paid for paid, _ in spent))


def worst_fall_lamports(entries: Sequence[Entry]) -> int:
    """The largest loss over any stretch: from a peak, or the start, to a later trough."""
    balances = list(accumulate((entry.net_lamports for entry in entries), initial=0))
    return max(peak - now for peak, now in zip(accumulate(balances, max), balances, strict=True))


def quantile_bound(buckets: Mapping[float, float], share: float) -> float | None:
    """The least bucket edge that `share` of a cumulative histogram is within, if one is finite."""
    total = max(buckets.values(), default=0)
    edges = (edge for edge, count in buckets.items() if total and count >= share * total)
    return min(filter(math.isfinite, edges), default=None)
