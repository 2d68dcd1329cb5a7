"""The order in which a leader takes what has arrived. No clock, no accounts, no execution."""

import bisect
import heapq
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from itertools import count
from random import Random
from typing import Generic, TypeVar

from msgspec import Struct

TAKES_PER_SLOT = 8  # of bundles; a plain transaction is also taken the moment it arrives
MAX_WAITING = 10_000

# Agave hands a worker this much at a time: a quarter of 60M units, shared among four workers.
_BATCH_COST = 3_750_000
_BATCH_OFFERS = 64
_PACING_STEP_S = 0.0001  # far below the 4 ms in which a full turn's space is released

T = TypeVar("T")


class Offer(Struct, Generic[T], frozen=True, eq=False):
    key: Hashable  # a second offer with this key is a duplicate
    item: T
    rank: int
    price: int  # micro-lamports
    requested_cost: int
    writable: Collection[Hashable]
    last_height: int  # of a block that may hold it


class BlockSpace:
    """The cost that one block has used, in all and on each writable account.

    Its space is released evenly over `pacing_s` from `opened_s`.
    """

    def __init__(
        self, block_limit: int, account_limit: int, opened_s: float = 0.0, pacing_s: float = 0.0
    ) -> None:
        self.refused: set[Hashable] = set()  # offers that must wait for the next block
        self.resume_s = math.inf  # when an offer that pacing holds back may go
        self._block_limit = self._block_left = block_limit
        self._account_limit = account_limit
        self._opened_s = opened_s
        self._pacing_s = pacing_s
        self._used: Counter[Hashable] = Counter()

    def released_s(self, reserved_cost: int = 0) -> float:
        """From when more has been released than used. Any budget at all admits one more offer."""
        if not self._pacing_s:
            return -math.inf
        used_share = 1 - (self._block_left - reserved_cost) / self._block_limit
        return self._opened_s + self._pacing_s * used_share + _PACING_STEP_S

    def fits(self, cost: int, writable: Collection[Hashable]) -> bool:
        most_used = self._account_limit - cost
        return cost <= self._block_left and all(self._used[key] <= most_used for key in writable)

    def charge(self, cost: int, writable: Collection[Hashable]) -> None:
        self._block_left -= cost
        for key in writable:
            self._used[key] += cost


class Queue(Generic[T]):
    """Offers that have reached the leader, or are on their way.

    `ties` settles equal ranks by a draw. Without it they go to the one sent here last.
    """

    def __init__(self, ties: Random | None, capacity: int = MAX_WAITING) -> None:
        self._draw: Callable[[], float] = ties.random if ties else count(0, -1).__next__
        self._capacity = capacity
        self._travelling: list[tuple[float, float, Offer[T]]] = []
        self._waiting: dict[Hashable, tuple[int, float, Offer[T]]] = {}  # in order of arrival
        self._ranked: list[tuple[int, float, Offer[T]]] = []  # the same, best first

    def send(self, offer: Offer[T], arrival_s: float) -> None:
        if len(self._travelling) < self._capacity:
            heapq.heappush(self._travelling, (arrival_s, self._draw(), offer))

    @property
    def next_arrival_s(self) -> float:
        return self._travelling[0][0] if self._travelling else math.inf

    @property
    def is_empty(self) -> bool:
        return not (self._travelling or self._waiting)

    def keep(self, wanted: Callable[[Offer[T]], bool]) -> None:
        """Drop every other offer, whether it has arrived or not."""
        self._travelling = sorted(each for each in self._travelling if wanted(each[2]))
        self._ranked = [each for each in self._ranked if wanted(each[2])]
        self._waiting = {key: each for key, each in self._waiting.items() if wanted(each[2])}

    def forget_waiting(self) -> None:
        self._waiting, self._ranked = {}, []

    def pending(self) -> list[Offer[T]]:
        """Every offer, whether it has arrived or not."""
        arrived = [offer for _, _, offer in self._waiting.values()]
        return arrived + [offer for _, _, offer in self._travelling]

    def waiting(self, now_s: float) -> list[Offer[T]]:
        """What has arrived, best first."""
        self.collect(now_s)
        return [offer for _, _, offer in self._ranked]

    def collect(self, now_s: float) -> bool:
        """Take in what has arrived, if anything. Beyond the capacity, the worst are dropped."""
        news = self.next_arrival_s <= now_s
        while self._travelling and self._travelling[0][0] <= now_s:
            _, draw, offer = heapq.heappop(self._travelling)
            if offer.key not in self._waiting:
                self._waiting[offer.key] = -offer.rank, draw, offer
                bisect.insort(self._ranked, self._waiting[offer.key])
        for _, _, offer in self._ranked[self._capacity :]:
            self._remove(offer)
        return news

    def take(
        self, now_s: float, height: int, space: BlockSpace, floor: int = 0, rank_floor: int = 0
    ) -> Iterator[T]:
        """Yield what fits at its requested cost; the rest waits for the next block.

        The caller charges `space` with what each one really used before asking for the next.
        """
        batch: list[Offer[T]] = []
        batch_cost = 0
        space.resume_s = math.inf
        for offer in self.waiting(now_s):
            if height > offer.last_height:
                self._remove(offer)
            elif (
                offer.price >= floor and offer.rank >= rank_floor and offer.key not in space.refused
            ):
                if space.released_s() > now_s:
                    space.resume_s = space.released_s()
                    return
                batch.append(offer)
                batch_cost += offer.requested_cost
                full = batch_cost >= _BATCH_COST or len(batch) == _BATCH_OFFERS
                if full or space.released_s(batch_cost) > now_s:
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
            self._remove(offer)
            yield offer.item

    def _remove(self, offer: Offer[T]) -> None:
        del self._ranked[bisect.bisect_left(self._ranked, self._waiting.pop(offer.key))]
