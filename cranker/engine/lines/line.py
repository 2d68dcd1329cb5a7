"""A line: one run's consecutive transactions from one fuse, of one shape, at falling prices.

It is open until a read of the head gives a verdict that ends it. A broken line is never mended.
"""

from collections import deque
from collections.abc import Collection, Iterator
from enum import Enum, auto
from itertools import islice, takewhile
from math import inf

from msgspec import Struct
from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.engine.prices.ladder import Ladder
from cranker.engine.windows.forecast import Forecast
from cranker.engine.windows.leaders import Given, Pace
from cranker.engine.windows.rule import Grant, window_of
from cranker.model.records import Order, Route

_PAUSE_S = 0.05  # a send that is later than this begins a new series
_ROUTES = tuple(Route)  # an enum is slow to go through


class Verdict(Enum):
    ADVANCED = auto()
    WAITING = auto()  # nothing landed, and nothing has had the time to
    STALLED = auto()  # the leader had the next turn in time, and did not run it
    # These end the line.
    FINISHED = auto()  # all of it has passed
    GAP = auto()  # a turn ran before the one ahead of it, and blew the fuse
    BEATEN = auto()  # a rival took turns that it cannot do without
    DROPPED = auto()  # the leader threw away what it had not run when a slot ended
    FAULTY = auto()  # a block that held some of it has died


OPEN = (Verdict.ADVANCED, Verdict.WAITING, Verdict.STALLED)


class Flight(Struct, frozen=True, eq=False):
    order: Order
    units: int
    given: dict[tuple[Route, int], Given]  # by the route and the window's first slot

    def given_for(self, slot: int) -> tuple[Route, Given] | None:
        """How this slot's leader got it."""
        first_slot = window_of(slot)
        for route in _ROUTES:
            if given := self.given.get((route, first_slot)):
                return route, given
        return None


class Read(Struct, frozen=True):
    """A run at the end of a slot."""

    slot: int
    head_turn: int
    account_units: int
    contested: bool
    crowded: bool  # other lines of ours advanced, perhaps in its room


class Reading(Struct, frozen=True):
    """What one read showed of a line."""

    verdict: Verdict
    passed: list[Flight]
    first: Flight | None  # of those that are left
    backlog: int  # that the leader had in time, and left
    carried: bool  # the same leader filled the slot before, and had more of it


class Line:
    def __init__(
        self,
        wallet: Pubkey,
        fuse: Pubkey | None,
        ladder: Ladder,
        first_turn: int,
        opens_slot: int,
        floats_lamports: tuple[int, int],
    ) -> None:
        """`floats_lamports` are what the fuse has above its rent, and what it should have."""
        self.wallet, self.fuse, self.ladder = wallet, fuse, ladder
        self.first_turn = self.next_turn = first_turn
        self.opens_slot = opens_slot  # leaders whose windows end before this hear nothing of it
        self.price_microlamports = ladder.top_microlamports  # of the next transaction
        self._float_lamports, self._target_lamports = floats_lamports  # once all have landed
        self.flights: deque[Flight] = deque()  # those that the head has not passed
        self.landed = False
        self.cut_microlamports: int | None = None  # the highest price of any part that was cut off
        self._unjournalled: set[int] = set()
        self._spaced_until: dict[tuple[Route, int], float] = {}  # keyed as `given` is
        self._backlog_slot = self._stalled_slot = -1

    @property
    def rungs_left(self) -> int:
        bid = self.ladder.bid
        steps = (self.price_microlamports - bid.price_microlamports) // bid.terms.rung_microlamports
        if self.fuse and (loss := -bid.terms.margin_at(self.ladder.top_microlamports)) > 0:
            steps = min(steps, (self._float_lamports - self.ladder.top_fee_lamports) // loss)
        return max(0, 1 + steps) if self.cut_microlamports is None else 0

    @property
    def lacking_lamports(self) -> int:
        """What the fuse should keep of the next profit; negative if it has a surplus."""
        return self._target_lamports - self._float_lamports

    def is_due(self, slot: int) -> bool:
        """Whether this slot's leader has had all of it in time."""
        return all(_is_due(flight, slot) for flight in self.flights)

    @property
    def unsent(self) -> int:
        return sum(1 for _ in takewhile(lambda flight: not flight.given, reversed(self.flights)))

    def add(self, order: Order, units: int) -> None:
        self.flights.append(Flight(order, units, {}))
        self._unjournalled.add(order.nonce)
        self.next_turn = order.end_turn
        self.price_microlamports -= self.ladder.bid.terms.rung_microlamports
        self._float_lamports += order.kept_lamports

    def journalled(self, nonces: Collection[int]) -> bool:
        """Whether any of them is this line's."""
        ours = self._unjournalled.intersection(nonces)
        self._unjournalled -= ours
        return bool(ours)

    def refused(self, nonces: Collection[int], route: Route) -> None:
        """A copy of each did not go out."""
        for flight in self.flights:
            if flight.order.nonce in nonces:
                for key in [key for key in flight.given if key[0] is route][-2:]:
                    given = flight.given.pop(key)
                    if given.copies > 1:
                        flight.given[key] = replace(given, copies=given.copies - 1)

    def disconnected(self, first_slot: int) -> None:
        for flight in self.flights:
            flight.given.pop((Route.DIRECT, first_slot), None)

    def cut_where_dropped(self, ahead: Forecast) -> None:
        """After a short slot, a fed leader may hold more than it can run before it drops them.

        It will not take the same bytes again, so the line must end there.
        """
        for place, flight in enumerate(self.flights):
            slot = ahead.slot_of(flight.order.first_turn)
            way = flight.given_for(slot)
            if way and ahead.slot < way[1].kept_slot < slot:
                self.next_turn = flight.order.first_turn
                self.cut_microlamports = flight.order.price_microlamports
                self.flights = deque(islice(self.flights, place))
                return

    def holds(self, nonces: Collection[int]) -> bool:
        return any(flight.order.nonce in nonces for flight in self.flights)

    def give(self, grant: Grant, pace: Pace, room: int, now: float) -> tuple[list[Order], float]:
        """What to send now, and when the next first copy is due; never, if the grant is met."""
        key, lane = (grant.route, grant.window.first_slot), grant.lane
        orders: list[Order] = []
        for flight in self._granted(grant):
            if key in flight.given and flight.given[key].copies:
                continue
            if flight.order.nonce in self._unjournalled or len(orders) >= room:
                return orders, now
            if now < (spaced_until := self._spaced_until.get((grant.route, lane), -inf)):
                return orders, spaced_until
            exposed = flight.order.first_turn < grant.queued_turn
            if exposed:
                since = (
                    now
                    if now - spaced_until > _PAUSE_S
                    else max(spaced_until, now - pace.catch_up_s)
                )
                for first_slot in grant.reaches:
                    self._spaced_until[grant.route, first_slot] = since + pace.spacing_s
            orders += self._note(flight, grant, pace, pace.exposed_copies if exposed else 1, now)
        return orders, inf

    def copy(self, grant: Grant, pace: Pace, room: int, now: float) -> tuple[list[Order], float]:
        """The further copies to send now, and when the next is due."""
        key, next_at = (grant.route, grant.window.first_slot), inf
        orders: list[Order] = []
        for flight in self._granted(grant):
            given = flight.given.get(key)
            if given and 0 < given.copies < pace.copies and flight.order.end_turn > grant.own_turn:
                due_at = given.last_at + pace.copy_spacing_s
                if due_at > now or len(orders) >= room:
                    next_at = min(next_at, due_at)
                else:
                    orders += self._note(flight, grant, pace, 1, now)
                    next_at = min(next_at, now + pace.copy_spacing_s)
        return orders, next_at

    def judge(self, read: Read, float_lamports: float) -> Reading:
        head_turn, slot, contested = read.head_turn, read.slot, read.contested
        passed = []
        while self.flights and self.flights[0].order.end_turn <= head_turn:
            passed.append(self.flights.popleft())
        self.landed |= bool(passed)
        first = self.flights[0] if self.flights else None
        backlog = sum(1 for _ in takewhile(lambda flight: _is_due(flight, slot), self.flights))
        carried = self._backlog_slot == slot - 1 and window_of(slot) < slot
        carried &= not (contested or read.crowded)
        if first is None:
            verdict = Verdict.FINISHED
        elif self.landed and head_turn < first.order.first_turn:
            verdict = Verdict.FAULTY
        elif head_turn > first.order.first_turn:
            verdict = Verdict.BEATEN
        elif float_lamports < first.order.fee_lamports:
            verdict = Verdict.BEATEN if contested else Verdict.GAP
        elif passed:
            verdict = Verdict.DROPPED if _is_dropped(first, slot + 1) else Verdict.ADVANCED
        elif backlog and head_turn == first.order.first_turn:
            verdict = Verdict.DROPPED if carried else Verdict.STALLED
        else:
            verdict = Verdict.WAITING
        if backlog and 2 * sum(flight.units for flight in passed) >= read.account_units:
            self._backlog_slot = slot
        return Reading(verdict, passed, first, backlog, carried)

    def send_again(self, slot: int) -> None:
        """Perhaps all were lost, so at a leader's first stall it gets them all again."""
        first_stall, self._stalled_slot = self._stalled_slot < window_of(slot), slot
        for flight in self.flights if first_stall else [self.flights[0]]:
            for key in flight.given.keys() & {(route, window_of(slot + 1)) for route in Route}:
                flight.given[key] = replace(flight.given[key], copies=0)

    def _granted(self, grant: Grant) -> Iterator[Flight]:
        """A precaution is not worth a call, unless the leader before has not had that turn."""
        for flight in takewhile(
            lambda each: each.order.first_turn < grant.until_turn, self.flights
        ):
            if flight.order.end_turn <= grant.from_turn:
                continue
            earlier = grant.route is Route.PLAIN and flight.order.end_turn <= grant.own_turn
            if not (earlier and any(route is grant.earlier_route for route, _ in flight.given)):
                yield flight

    def _note(
        self, flight: Flight, grant: Grant, pace: Pace, copies: int, now: float
    ) -> list[Order]:
        exposed = flight.order.first_turn < grant.queued_turn
        unsent = Given(0, now, grant.due_slot, grant.kept_slot, exposed, pace.caution)
        for first_slot in grant.reaches:
            key = grant.route, first_slot
            given = flight.given.get(key, unsent)
            flight.given[key] = replace(given, copies=given.copies + copies, last_at=now)
        return [flight.order] * copies


def _is_due(flight: Flight, slot: int) -> bool:
    route_and_given = flight.given_for(slot)
    return route_and_given is not None and route_and_given[1].due_slot <= slot


def _is_dropped(flight: Flight, slot: int) -> bool:
    """Whether this slot's leader was fed it in time for an earlier one, and so has dropped it."""
    given = flight.given.get((Route.DIRECT, window_of(slot)))
    return given is not None and max(given.due_slot, given.kept_slot) < slot
