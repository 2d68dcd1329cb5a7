"""Measurements of the path to the leaders, shared by all runs."""

from collections.abc import Sequence

from cranker.engine.bundles import Bundles
from cranker.engine.copies import Copies
from cranker.engine.flight import Flight
from cranker.engine.floor import Floor
from cranker.engine.line import Line
from cranker.engine.pacing import Pace, depth_for
from cranker.engine.routing import Routes
from cranker.engine.run import Run
from cranker.model.actions import Resend, Send
from cranker.model.records import Order, Route

_SHARED_COPIES = 2  # that a gap among one kind of turn gives the other kind
_RACING_COPIES = 5  # since a gap then lets the rival back in, and costs a whole large float
_JITTERY_WINS = 35  # between gaps; rarer ones are losses, which wider spacing does not cure
_GAP_SLOTS = 2  # of profit that a gap costs: the rest of its slot, and the new start


class Link:
    def __init__(self, bundle_interval_s: float | None, call_lamports: int) -> None:
        self.pace = Pace()
        self.floor = Floor()
        self.routes = Routes(bundle_interval_s)
        self.bundles = Bundles()
        self.call_lamports = call_lamports
        self._worth = 0.5  # a transaction's profit, as a share of one turn's reward
        # A queued turn's copies only have to arrive. An exposed one's must also be on time.
        self._copies = {True: Copies(), False: Copies()}

    @property
    def per_slot(self) -> float:
        """The single transactions that one wallet can land in a slot."""
        return self.pace.per_slot(self.routes[self.routes.single].interval_s)

    @property
    def depth(self) -> int:
        return depth_for(self.per_slot, self.pace.delay_slots)

    @property
    def wins_per_gap(self) -> float:
        return min(copies.wins_per_gap for copies in self._copies.values())

    def copies(self, *, queued: bool, racing: bool = False) -> int:
        """Under a rate limit new turns come first, and copies get what is left."""
        if queued and self.routes.single is Route.DIRECT:
            return 1  # QUIC sends again whatever is lost
        count = max(self._copies[queued].count, _RACING_COPIES * racing)
        if interval_s := self.routes[self.routes.single].interval_s:
            full_speed_s = self.pace.slot_s / self.pace.wallet.per_slot
            each_s = full_speed_s if queued else self.pace.spacing_s(queued=False)
            count = min(count, max(1, round(each_s / interval_s)))
        return count

    def route_of(self, line: Line) -> Route:
        return Route.BUNDLE if line.bundled else self.routes.single

    def send_lamports(self, route: Route) -> int:
        return self.routes[route].calls_per_send * self.call_lamports

    def sent(self, send: Send | Resend, reward_lamports: int, now: float) -> None:
        route = send.route if isinstance(send, Resend) else send.drafts[0].order.route
        self.routes.sent(route, send.copies, now)
        if reward_lamports:
            cost_lamports = send.copies * self.send_lamports(route)
            self.routes.earned(route, -cost_lamports / max(reward_lamports, cost_lamports))

    def score(self, order: Order, profit_lamports: int) -> None:
        unit_lamports = max(order.reward_lamports // order.turn_count, order.fee_lamports, 1)
        self.routes.earned(order.route, profit_lamports / unit_lamports)

    def worked(self, slots: int, runs: Sequence[Run]) -> None:
        """Close some slots of work on these runs, and weigh the routes."""
        line = next((run.line for run in runs if run.line), None)
        if line:
            terms, price = line.ladder.terms, line.ladder.bid_microlamports
            turns = line.flights[0].order.turn_count if line.flights else 1
            self._worth = turns - terms.fee_at(price) / max(terms.reward_lamports, 1)
        rehearsed, slot_s = runs[0].plan.rehearsed, self.pace.slot_s
        ceilings, bundle_size = {}, self.bundles.size if rehearsed else 1
        for route in Route:
            interval_s = self.routes[route].interval_s
            per_slot = self.pace.per_slot(interval_s) if rehearsed else len(runs)
            if route is Route.BUNDLE and interval_s:
                per_slot = min(len(runs), slot_s / interval_s) * bundle_size
            ceilings[route] = per_slot * self._worth
        self.routes.worked(slots, ceilings)

    def won(self, flight: Flight) -> None:
        self._copies[flight.queued].won(*self._costs_lamports(flight.order))

    def gap(self, flight: Flight) -> None:
        """The turn before this one was lost or late."""
        before = self.copies(queued=flight.queued)
        self._copies[flight.queued].gap(*self._costs_lamports(flight.order))
        if not flight.queued:
            was_rough = self.pace.rough
            # Wide spacing never builds a backlog. The direct route can stage one instead.
            helpless = self.copies(queued=False) <= before and self.routes.single is Route.PLAIN
            costly = not flight.order.fuse or self._copies[False].wins_per_gap < _JITTERY_WINS
            self.pace.exposed_gap(widen=helpless and costly)
            if self.pace.rough and not was_rough and self.routes.current is Route.DIRECT:
                self.routes.reconsider()  # its lines are staged from now on
        # A link that loses one kind loses the other too, which need not be paid for twice.
        other = self._copies[not flight.queued]
        other.count = max(other.count, min(_SHARED_COPIES, self._copies[flight.queued].count))

    def _costs_lamports(self, order: Order) -> tuple[int, int]:
        """Of a copy, and of a gap."""
        margin = max(0, order.reward_lamports - order.fee_lamports)
        gap_lamports = order.fee_lamports + int(_GAP_SLOTS * self.per_slot * margin)
        return self.send_lamports(order.route), gap_lamports
