"""Every leader and the ways to them, as a function of a given time.

The localnet drives this by the wall clock, and the engine's simulation by its own.
"""

import heapq
import math
from collections.abc import Callable, Hashable, Iterator
from itertools import count
from random import Random
from typing import Generic, TypeVar

from cranker.localnet.leader import MAX_WAITING, BlockSpace, Offer, Queue
from cranker.localnet.links import REPEAT_FILTER_S, Leader, Links, Schedule
from cranker.localnet.profiles import Profile

_UNPACED_S = 0.05  # all of a block's space is released this long before its slot ends

T = TypeVar("T")


class Network(Generic[T]):
    """`accepts` is a leader's check on arrival: not yet processed, and its payer can pay."""

    def __init__(
        self, profile: Profile, seed: int, accepts: Callable[[T], bool], slot: int, now_s: float
    ) -> None:
        self.schedule = Schedule(profile, seed)
        self.links = Links(profile, seed)
        self._profile = profile
        self._accepts = accepts
        self._started_s = now_s
        self._ties = Random(f"{seed} ties")
        self._order = count()
        # With no leader, an offer has yet to reach the node.
        self._travelling: list[tuple[float, int, Leader | None, Offer[T]]] = []
        self._queues: dict[int, Queue[T]] = {}
        self._seen: dict[int, tuple[int, set[Hashable]]] = {}  # by leader: a period, its keys
        self._enter(slot, now_s)

    def begin(self, slot: int, now_s: float) -> None:
        """Open a block. A leader that does not lead again soon empties its queue."""
        self.deliver(now_s)
        self._enter(slot, now_s)

    def send(self, offer: Offer[T], at_s: float) -> None:
        """A node gets this at `at_s`, and passes it to the current and the next leader."""
        self._travel(at_s, None, offer)

    def send_to(self, leader: Leader, offer: Offer[T], at_s: float) -> None:
        """One copy leaves for one leader."""
        if not self.links.loses(leader, at_s - self._started_s):
            self._travel(at_s + self.links.travel_s(leader), leader, offer)

    def arrive(self, leader: Leader, offer: Offer[T], at_s: float) -> None:
        """A direct send has covered the leader's distance, and QUIC has made good any loss."""
        self._travel(at_s + self.links.travel_s(leader) - leader.distance_s, leader, offer)

    def is_cut_off(self, leader: Leader, at_s: float) -> bool:
        return self.links.is_out(leader, at_s - self._started_s)

    @property
    def next_event_s(self) -> float:
        """When something arrives, or pacing lets the leader go on."""
        return min(self._travelling[0][0] if self._travelling else math.inf, self.space.resume_s)

    def pending(self) -> list[Offer[T]]:
        """Every offer once, wherever it waits or travels."""
        offers = [offer for queue in self._queues.values() for offer in queue.pending()]
        offers += [offer for *_, offer in self._travelling]
        return list({offer.key: offer for offer in offers}.values())

    def deliver(self, now_s: float) -> bool:
        """Move what is due. Says whether the current leader has anything new to take."""
        news = self.space.resume_s <= now_s
        while self._travelling and self._travelling[0][0] <= now_s:
            at_s, _, leader, offer = heapq.heappop(self._travelling)
            if leader is None:
                for target in self._targets:
                    self.send_to(target, offer, at_s)
            elif self._keeps(leader, offer, at_s):
                self._queues[leader.number].send(offer, at_s)
                news |= leader is self.leader
        return news

    def take(self, now_s: float, height: int, price_floor: int = 0) -> Iterator[T]:
        """What the current leader runs now. The caller charges `space` for each."""
        self.deliver(now_s)
        queue = self._queues[self.leader.number]
        return queue.take(now_s, height, self.space, price_floor, self.leader.rank_floor)

    def _enter(self, slot: int, now_s: float) -> None:
        profile = self._profile
        self.leader = self.schedule.leader(slot)
        self._targets = self.schedule.targets(slot)
        self._queues = {
            number: self._queues.get(number) or Queue(self._ties)
            for number in self.schedule.holding(slot)
        }
        pacing_s = max(0.0, profile.slot_s - _UNPACED_S) if profile.leaders_rotate else 0.0
        self.space = BlockSpace(profile.block_limit, profile.account_limit, now_s, pacing_s)

    def _travel(self, until_s: float, leader: Leader | None, offer: Offer[T]) -> None:
        if len(self._travelling) < MAX_WAITING:
            heapq.heappush(self._travelling, (until_s, next(self._order), leader, offer))

    def _keeps(self, leader: Leader, offer: Offer[T], at_s: float) -> bool:
        # The filter comes first, so it also remembers what is then thrown away.
        if self._profile.leaders_rotate and self._is_repeat(leader, offer.key, at_s):
            return False
        return leader.number in self._queues and self._accepts(offer.item)

    def _is_repeat(self, leader: Leader, key: Hashable, at_s: float) -> bool:
        period = int((at_s - self._started_s + leader.filter_phase_s) / REPEAT_FILTER_S)
        if leader.number not in self._seen or self._seen[leader.number][0] < period:
            self._seen[leader.number] = period, set()
        keys = self._seen[leader.number][1]
        repeat = key in keys
        keys.add(key)
        return repeat
