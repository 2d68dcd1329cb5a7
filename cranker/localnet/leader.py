"""The order in which a leader takes what has arrived. No clock, no accounts, no execution."""

import heapq
import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Generic, TypeVar

TAKES_PER_SLOT = 8  # of bundles; a plain transaction is also taken the moment it arrives
MAX_WAITING = 10_000

# Agave hands a worker this much at a time: a quarter of 60M units, shared among four workers.
_BATCH_COST = 3_750_000
_BATCH_OFFERS = 64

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
        self.refused: set[Hashable] = set()  # offers that must wait for the next block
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

    @property
    def next_arrival_s(self) -> float:
        return self._travelling[0][0] if self._travelling else math.inf

    def pending(self) -> list[Offer[T]]:
        """Every offer, whether it has arrived or not."""
        arrived = [offer for _, offer in self._waiting.values()]
        return arrived + [offer for _, _, offer in self._travelling]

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
        """Yield what fits at its requested cost; the rest waits for the next block.

        The caller charges `space` with what each one really used before asking for the next.
        """
        batch: list[Offer[T]] = []
        batch_cost = 0
        for offer in self.waiting(now_s):
            if height > offer.last_height:
                del self._waiting[offer.key]
            elif offer.price >= floor and offer.key not in space.refused:
                batch.append(offer)
                batch_cost += offer.requested_cost
                if batch_cost >= _BATCH_COST or len(batch) == _BATCH_OFFERS:
                    yield from self._admit(batch, space)
                    batch, batch_cost = [], 0
        yield from self._admit(batch, space)

    def _admit(self, batch: list[Offer[T]], space: BlockSpace) -> Iterator[T]:
        """Reserve for the whole batch before any of it runs, as Agave does.

        Units that it then leaves unused go to later batches, not to an offer that was refused.
        """
        admitted = []
        for offer in batch:
            if space.fits(offer.requested_cost, offer.writable):
                space.charge(offer.requested_cost, offer.writable)
                admitted.append(offer)
            else:
                space.refused.add(offer.key)
        for offer in admitted:
            space.charge(-offer.requested_cost, offer.writable)
            del self._waiting[offer.key]
            yield offer.item
