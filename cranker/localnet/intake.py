"""What stands behind one address: the checks on arrival, the batches and the queue. No clock."""

import math
from collections.abc import Callable, Hashable
from random import Random
from typing import Generic, TypeVar

from cranker.localnet.leader import Offer, Queue
from cranker.localnet.population import REPEAT_FILTER_S, Leader

_FIREDANCER_KEEPS_SLOTS = 160
_FIREDANCER_REMEMBERS_SLOTS = 1_000  # by then the blockhash has long expired
_FIRST_CONNECTIONS, _MOST_CONNECTIONS, _CONNECTIONS_PER_S = 8, 80, 8 / 60

T = TypeVar("T")


class ConnectionBucket:
    """Agave's limit on one sender's new connections. It is made when that sender first calls."""

    def __init__(self, now_s: float) -> None:
        self._left, self._counted_s = float(_FIRST_CONNECTIONS), now_s

    def admits(self, now_s: float) -> bool:
        gained = (now_s - self._counted_s) * _CONNECTIONS_PER_S
        self._left, self._counted_s = min(_MOST_CONNECTIONS, self._left + gained), now_s
        admitted = self._left >= 1
        self._left -= admitted
        return admitted


class Intake(Generic[T]):
    """Agave's, and that of the builders in front of it. With no `ties` they go to the newest."""

    def __init__(
        self, leader: Leader, accepts: Callable[[T], bool], ties: Random | None, started_s: float
    ) -> None:
        self.queue: Queue[T] = Queue(ties)
        self._batch_s = leader.client.batch_s
        self._origin_s = started_s - leader.filter_phase_s
        self._accepts = accepts
        self._period = 0
        self._seen: set[Hashable] = set()

    def is_repeat(self, key: Hashable, at_s: float, _slot: int) -> bool:
        period = int((at_s - self._origin_s) / REPEAT_FILTER_S)
        if period > self._period:
            self._period, self._seen = period, set()
        repeat = key in self._seen
        self._seen.add(key)
        return repeat

    def receive(self, offer: Offer[T], at_s: float, *, leads_soon: bool) -> None:
        if leads_soon and self._accepts(offer.item):
            self.queue.send(offer, self._batch_end_s(at_s))

    def tidy(self, _slot: int, *, leads_soon: bool) -> None:
        """Call as each slot begins."""
        if not leads_soon:
            self.queue.keep(lambda _: False)

    def _batch_end_s(self, at_s: float) -> float:
        if not self._batch_s:
            return at_s
        return self._origin_s + math.ceil((at_s - self._origin_s) / self._batch_s) * self._batch_s


class FiredancerIntake(Intake[T]):
    """It checks no payer on arrival, keeps across windows, and never takes the same bytes twice."""

    def __init__(
        self, leader: Leader, accepts: Callable[[T], bool], ties: Random | None, started_s: float
    ) -> None:
        super().__init__(leader, accepts, ties, started_s)
        self._arrival_slots: dict[Hashable, int] = {}  # oldest first

    def is_repeat(self, key: Hashable, _at_s: float, slot: int) -> bool:
        repeat = key in self._arrival_slots
        self._arrival_slots.setdefault(key, slot)
        return repeat

    def receive(self, offer: Offer[T], at_s: float, *, leads_soon: bool) -> None:
        self.queue.send(offer, self._batch_end_s(at_s))

    def tidy(self, slot: int, *, leads_soon: bool) -> None:
        arrivals = self._arrival_slots
        self.queue.keep(lambda offer: slot - arrivals[offer.key] < _FIREDANCER_KEEPS_SLOTS)
        while arrivals and slot - next(iter(arrivals.values())) > _FIREDANCER_REMEMBERS_SLOTS:
            del arrivals[next(iter(arrivals))]
