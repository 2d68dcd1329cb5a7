"""RPC calls in the books: counted by method, at the price that was set when each was made."""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import Callable
from functools import partial

from cranker.ledger.ledger import Ledger
from cranker.ledger.retention import rollup
from cranker.model.constants import BYTES_A_CALL, MINUTE_S

_WRITE_INTERVAL_S = 10.0  # the most that a crash can leave uncounted


class CallMeter:
    def __init__(self, ledger: Ledger, price_lamports: Callable[[], int]) -> None:
        self._ledger, self._price_lamports = ledger, price_lamports
        self.cost_lamports = 0  # since the start
        self._streamed_bytes = 0  # too few yet for the price of a call
        self._calls: Counter[tuple[int, str]] = Counter()  # by the minute's start, and method
        self._costs: Counter[tuple[int, str]] = Counter()

    def count(self, method: str, calls: int = 1) -> int:
        """Returns their cost."""
        key = int(self._ledger.clock() // MINUTE_S) * MINUTE_S, method
        lamports = calls * self._price_lamports()
        self._calls[key] += calls
        self._costs[key] += lamports
        self.cost_lamports += lamports
        return lamports

    def count_streamed(self, count_bytes: int) -> int:
        calls, self._streamed_bytes = divmod(self._streamed_bytes + count_bytes, BYTES_A_CALL)
        return self.count("websocketData", calls) if calls else 0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_WRITE_INTERVAL_S)
            self.write()

    def write(self) -> None:
        """What the ledger has no room for now is kept for the next write."""
        if self._calls and self._ledger.offer(partial(_add, self._calls, self._costs)):
            self._calls, self._costs = Counter(), Counter()


def _add(
    calls: Counter[tuple[int, str]], costs: Counter[tuple[int, str]], db: sqlite3.Connection
) -> None:
    for (start, method), count in calls.items():
        rollup.add(db, "calls", MINUTE_S, start, method, count, costs[start, method])
