"""What a rival sends, and when. No clock, no keys, no chain."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from cranker.localnet.profiles import Profile

_FULL_TURN_UNITS = 1_400_000
# Two micro-lamports are the least step that always changes a full turn's rank.
_LADDER_STEP = 2
_LADDER_RUNGS = 200
_LEAST_RAISE = 100
# A turn that has not run this long after it was sent is taken for lost.
_PATIENCE_SLOTS = 2
_STREAM_DEPTH, _STREAM_GAP_S = 10, 0.03

T = TypeVar("T")


class Fate(Enum):
    PENDING = auto()
    WON = auto()
    FAILED = auto()  # or expired


@dataclass(frozen=True, slots=True)
class Tactics:
    price: int  # micro-lamports
    max_price: int = 0  # it doubles its price after each loss, up to this
    depth: int = 1  # turns out beyond the head that it last saw
    gap_s: float = 0.0  # between sends
    falling: bool = False  # prices, so that a leader keeps its order
    restarts: bool = False  # at a gap or a silence; otherwise it lets all land first


def tactics_of(kind: str, profile: Profile, price: int, max_price: int = 0) -> Tactics:
    restarts = profile.leaders_rotate  # there, what was sent may never land
    if kind == "streaming":
        return Tactics(price, 0, _STREAM_DEPTH, _STREAM_GAP_S, falling=True, restarts=True)
    if kind == "pipelining":
        # Two slots of full turns, and two for the time that news and sends take.
        depth = 2 * (profile.account_limit // _FULL_TURN_UNITS) + 2
        return Tactics(price, 0, depth, 1.05 * profile.jitter_s, falling=True, restarts=restarts)
    return Tactics(price, max_price if kind == "escalating" else 0, restarts=restarts)


class _Sent(NamedTuple, Generic[T]):
    turn: int
    at_s: float
    transaction: T


@dataclass(slots=True)
class Race(Generic[T]):
    """One rival's state on one run."""

    in_flight: list[_Sent[T]] = field(default_factory=list)
    next_turn: int = 0
    rung: int = 0
    next_send_s: float = 0.0
    draining: bool = False


class Contender:
    """A rival's decisions. It is told of each slot as that ends."""

    def __init__(self, tactics: Tactics, profile: Profile) -> None:
        self._tactics = tactics
        self._profile = profile
        self._price = tactics.price

    def review(self, race: Race[T], now_s: float, head: int, fate: Callable[[T], Fate]) -> None:
        """Learn what became of its turns, now that the run stands at turn `head`."""
        tactics = self._tactics
        fates = [(sent, fate(sent.transaction)) for sent in race.in_flight]
        failed = [sent.turn for sent, each in fates if each is Fate.FAILED]
        race.in_flight = [sent for sent, each in fates if each is Fate.PENDING]
        race.draining |= any(turn >= head for turn in failed)
        if tactics.max_price > self._price and any(turn < head for turn in failed):
            self._price = min(tactics.max_price, max(2 * self._price, _LEAST_RAISE))
        if tactics.restarts:
            overdue_s = now_s - _PATIENCE_SLOTS * self._profile.slot_s
            timely = [sent for sent in race.in_flight if sent.at_s > overdue_s]
            silent = any(sent.turn == head and sent.at_s <= overdue_s for sent in race.in_flight)
            ahead = [sent for sent in race.in_flight if sent.turn >= head or sent in timely]
            race.in_flight = [] if race.draining or silent else ahead
        if all(sent.turn < head for sent in race.in_flight):
            race.next_turn, race.rung, race.draining = head, 0, False
        race.next_turn = max(race.next_turn, head)

    def send(
        self,
        race: Race[T],
        now_s: float,
        head: int,
        turns_left: int,
        send: Callable[[int, int, float], T],
    ) -> None:
        """Call `send` with the turn, the price and the time at the node of each new transaction."""
        tactics = self._tactics
        # The news takes one delay to reach it, and its transaction another to reach a node.
        first_s = now_s + 2 * self._profile.client_delay_s
        # One that may start again commits to nothing beyond its next look.
        last_s = first_s + self._profile.slot_s if tactics.restarts else math.inf
        race.next_send_s = max(race.next_send_s, first_s)
        for turn in range(race.next_turn, head + min(tactics.depth, turns_left)):
            if race.draining or race.rung > _LADDER_RUNGS or race.next_send_s > last_s:
                return
            transaction = send(turn, self._price_at(race.rung), race.next_send_s)
            race.in_flight.append(_Sent(turn, race.next_send_s, transaction))
            race.next_turn += 1
            race.rung += tactics.falling
            race.next_send_s += tactics.gap_s

    def _price_at(self, rung: int) -> int:
        if not self._tactics.falling:
            return self._price
        return max(self._price, _LADDER_RUNGS * _LADDER_STEP) - rung * _LADDER_STEP
