"""Every leader and the ways to them, as a function of a given time.

The localnet drives this by the wall clock, and the engine's simulation by its own.
"""

import heapq
import math
from collections.abc import Callable, Iterator
from itertools import count
from random import Random
from typing import Generic, TypeVar

from cranker.localnet.intake import FiredancerIntake, Intake
from cranker.localnet.leader import MAX_WAITING, BlockSpace, Offer
from cranker.localnet.links import Links, Schedule
from cranker.localnet.population import Leader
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
        self._started_s = now_s
        self._order = count()
        # With no leader, an offer has yet to reach the node.
        self._travelling: list[tuple[float, int, Leader | None, Offer[T]]] = []
        self._strays: list[tuple[int, int, Offer[T]]] = []  # by the slot in which they turn up
        ties = None if profile.mainnet_leaders else Random(f"{seed} ties")
        self._intakes: dict[int, Intake[T]] = {
            leader.address: (FiredancerIntake if leader.client.is_firedancer else Intake)(
                leader, accepts, ties, now_s
            )
            for leader in self.schedule.leaders
        }
        self._in_use: set[int] = set()  # the addresses whose queues may hold anything
        self._enter(slot, now_s)

    def begin(self, slot: int, now_s: float) -> None:
        """Open a slot. In one that is skipped, leaders go on receiving and nothing is taken."""
        self.deliver(now_s)
        if self._profile.forgetful and self.leader.client.has_builder:
            self._queue.forget_waiting()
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
        """When something arrives, a batch closes, or pacing lets the leader go on."""
        arrival_s = self._travelling[0][0] if self._travelling else math.inf
        return min(arrival_s, self._queue.next_arrival_s, self.space.resume_s)

    def pending(self) -> list[Offer[T]]:
        """Every offer once, wherever it waits or travels."""
        offers = [offer for each in self._in_use for offer in self._intakes[each].queue.pending()]
        offers += [offer for *_, offer in self._travelling]
        return list({offer.key: offer for offer in offers}.values())

    def deliver(self, now_s: float) -> bool:
        """Move what is due. Says whether the current leader has anything new to take."""
        while self._travelling and self._travelling[0][0] <= now_s:
            at_s, _, leader, offer = heapq.heappop(self._travelling)
            if leader is None:
                for target in self._targets:
                    self.send_to(target, offer, at_s)
            elif not self.links.swallows(leader, at_s - self._started_s):
                self._receive(leader, offer, at_s)
            elif late_slots := self.links.stray_slots(leader, at_s - self._started_s):
                heapq.heappush(self._strays, (self.slot + late_slots, next(self._order), offer))
        news = self._queue.collect(now_s) or self.space.resume_s <= now_s
        return news and not self._skipped

    def take(self, now_s: float, height: int, price_floor: int = 0) -> Iterator[T]:
        """What the current leader runs now. The caller charges `space` for each."""
        self.deliver(now_s)
        if self._skipped:
            return iter(())
        return self._queue.take(now_s, height, self.space, price_floor, self.leader.rank_floor)

    def _enter(self, slot: int, now_s: float) -> None:
        profile, schedule = self._profile, self.schedule
        self.slot, self.leader = slot, schedule.leader(slot)
        self._queue = self._intakes[self.leader.address].queue
        self._skipped = schedule.is_skipped(slot)
        self._targets = schedule.targets(slot)
        self._holding = schedule.holding(slot)
        for address in list(self._in_use):
            intake = self._intakes[address]
            intake.tidy(slot, leads_soon=address in self._holding)
            if intake.queue.is_empty:
                self._in_use.remove(address)
        while self._strays and self._strays[0][0] <= slot:
            self._receive(self.leader, heapq.heappop(self._strays)[2], now_s)
        pacing_s = max(0.0, schedule.slot_s(slot) - _UNPACED_S) if profile.leaders_rotate else 0.0
        self.space = BlockSpace(profile.block_limit, profile.account_limit, now_s, pacing_s)

    def _travel(self, until_s: float, leader: Leader | None, offer: Offer[T]) -> None:
        if len(self._travelling) < MAX_WAITING:
            heapq.heappush(self._travelling, (until_s, next(self._order), leader, offer))

    def _receive(self, leader: Leader, offer: Offer[T], at_s: float) -> None:
        intake = self._intakes[leader.address]
        # The filter comes first, so it also remembers what is then thrown away.
        if not (intake.is_repeat(offer.key, at_s, self.slot) and self._profile.leaders_rotate):
            intake.receive(offer, at_s, leads_soon=leader.address in self._holding)
            self._in_use.add(leader.address)
