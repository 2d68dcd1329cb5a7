"""The calls that a cranker makes while it is watched, and what it earns net of them."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from benchmarks import measures
from benchmarks.clusters import Cluster
from benchmarks.results import Figure, Target
from cranker.localnet.books import Entry

CALL_LAMPORTS = 50  # a provider's $5 for a million calls, at $100 a SOL
NET_PROFIT = "profit a slot net of calls, lamports"
SENDS = "sends a second"


@dataclass(frozen=True)
class Reading:
    slot: int
    at_s: float
    calls: Counter[str]

    @classmethod
    async def of(cls, net: Cluster) -> Self:
        return cls(await net.slot(), time.monotonic(), await net.calls())


@dataclass(frozen=True)
class Window:
    slots: range
    calls_a_slot: float = 0.0
    sends_a_second: float = 0.0

    @classmethod
    def between(cls, start: Reading, end: Reading, slots: range | None = None) -> Self:
        """Rates, since a reading comes a little after the slot that it stands for."""
        calls = end.calls - start.calls
        return cls(
            slots or range(start.slot + 1, end.slot + 1),
            calls.total() / max(1, end.slot - start.slot),
            (calls["sendTransaction"] + calls["sendBundle"]) / (end.at_s - start.at_s),
        )

    def net_profit(self, entries: Sequence[Entry]) -> float:
        return measures.profit_a_slot(entries, self.slots) - CALL_LAMPORTS * self.calls_a_slot

    def figures(self, entries: Sequence[Entry], target: Target | None = None) -> list[Figure]:
        return [
            Figure(NET_PROFIT, self.net_profit(entries), target, style=",.0f"),
            Figure(SENDS, self.sends_a_second, style=".1f", is_cost=True),
        ]
