"""The order in which a leader takes what has arrived. No clock, no accounts, no execution."""

import heapq
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Generic, TypeVar

TAKES_PER_SLOT = 8
MAX_WAITING = 10_000

T = TypeVar("T")


@dataclass(frozen=True, slots=True, eq=False)
class Offer(Generic[T]):
    key: Hashable  # a second offer with this key is a duplicate
    item: T
    rank: int
    price: int  # micro-lamports
    requested_cost: int
    writable: Collection[Hashable]
    last_height: int  # of a block that may hold it


class BlockSpace:
    """The cost that one block has used, in all and on each writable account."""

    def __init__(self, block_limit: int, account_limit: int) -> None:
        self._block_left = block_limit
        self._account_limit = account_limit
        self._used: Counter[Hashable] = Counter()

    def fits(self, cost: int, writable: Collection[Hashable]) -> bool:
        most_used = self._account_limit - cost
        return cost <= self._block_left and all(self._used[key] <= most_used for key in writable)

    def charge(self, cost: int, writable: Collection[Hashable]) -> None:
        self._block_left -= cost
        for key in writable:
            self._used[key] += cost


class Queue(Generic[T]):
    """Offers that have reached the leader, or are on their way."""

    def __init__(self, random: Random, capacity: int = MAX_WAITING) -> None:
        self._random = random
        self._capacity = capacity
        self._travelling: list[tuple[float, float, Offer[T]]] = []
        self._waiting: dict[Hashable, tuple[float, Offer[T]]] = {}

    def send(self, offer: Offer[T], arrival_s: float) -> None:
        if len(self._travelling) < self._capacity:
            # The draw settles ties of rank, so that arriving first is no help.
            heapq.heappush(self._travelling, (arrival_s, self._random.random(), offer))

    def waiting(self, now_s: float) -> list[Offer[T]]:
        """What has arrived, best first. Beyond the capacity, the worst are dropped."""
        while self._travelling and self._travelling[0][0] <= now_s:
            _, draw, offer = heapq.heappop(self._travelling)
            self._waiting.setdefault(offer.key, (draw, offer))
        ranked = sorted(self._waiting.values(), key=lambda pair: (-pair[1].rank, pair[0]))
        for _, offer in ranked[self._capacity :]:
            del self._waiting[offer.key]
        return [offer for _, offer in ranked[: self._capacity]]

    def take(self, now_s: float, height: int, space: BlockSpace, floor: int = 0) -> Iterator[T]:
        """Yield what fits at its requested cost; the rest waits.

        The caller charges `space` with what each one really used before asking for the next.
        """
        for offer in self.waiting(now_s):
            if height > offer.last_height:
                del self._waiting[offer.key]
            elif offer.price >= floor and space.fits(offer.requested_cost, offer.writable):
                del self._waiting[offer.key]
                yield offer.item
