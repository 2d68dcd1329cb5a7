"""All that is known of the coming leaders and the ways to them, which every run shares."""

from collections.abc import Sequence
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from cranker.engine import tuning
from cranker.engine.windows import rule
from cranker.engine.windows.clock import SlotClock
from cranker.engine.windows.copies import Losses, Stakes, best_copies
from cranker.engine.windows.forecast import Capacity
from cranker.engine.windows.outlets import Outlets
from cranker.engine.windows.record import Advice, Record, advice_from, report
from cranker.engine.windows.rule import Lead, window_of
from cranker.model.actions import Action, Deliver, DoubtLeader
from cranker.model.constants import MAX_BUNDLE_TRANSACTIONS, MAX_COMPUTE_UNITS, WINDOW_SLOTS
from cranker.model.leaders import UNKNOWN_CLIENT, Window
from cranker.model.records import Order, Route

_SINGLE_ROUTES = (Route.DIRECT, Route.PLAIN)


class Pace(Struct, frozen=True):
    """How to send by one route. An *exposed* transaction runs as it arrives; others queue."""

    copies: int = 1  # of a queued one, spread out
    exposed_copies: int = 1  # at once, since those behind it will not wait
    spacing_s: float = 0.0  # after an exposed one
    copy_spacing_s: float = tuning.COPY_SPREAD_S
    catch_up_s: float = 0.001  # of a late timer's delay, that the next sends may make good
    caution: int = 0  # the steps by which that spacing has been widened


class Given(Struct, frozen=True):
    """How a transaction went to one leader by one route."""

    copies: int
    last_at: float
    due_slot: int
    kept_slot: int
    exposed: bool
    caution: int


class Leaders:
    def __init__(self, bundle_interval_s: float | None, actions: list[Action]) -> None:
        self.clock, self.capacity, self.record = SlotClock(), Capacity(), Record()
        self.outlets = Outlets(bundle_interval_s)
        self._actions = actions
        self._windows: dict[int, Window] = {}
        self._advice = Advice()
        self._losses = {(r, exposed): Losses() for r in _SINGLE_ROUTES for exposed in (False, True)}

    def see(self, windows: Sequence[Window]) -> list[int]:
        """Returns the windows whose connection has ended, perhaps with sends still on it."""
        before, self._windows = self._windows, {window.first_slot: window for window in windows}
        both = before.keys() & self._windows.keys()
        return [slot for slot in both if before[slot].connection != self._windows[slot].connection]

    def window(self, slot: int) -> Window:
        first_slot = window_of(slot)
        return self._windows.get(first_slot) or Window(first_slot, "", UNKNOWN_CLIENT, "", 0, 0, 0)

    def lead(self, slot: int) -> Lead:
        window, advice = self.window(slot), self._advice
        routes: tuple[Route, ...] = (Route.PLAIN,)
        if window.connection:  # a direct send costs nothing, so it goes even if it is doubted
            routes = _SINGLE_ROUTES if advice.doubts(window.leader) else (Route.DIRECT,)
        return Lead(window, routes, window.client in advice.fed_clients)

    def leads(self, now: float) -> tuple[Lead, Lead]:
        slot = self.clock.slot_at(now)
        return self.lead(slot), self.lead(slot + WINDOW_SLOTS)

    def private_slots(self) -> list[int]:
        """The windows whose leaders can be told something that the one before does not hear.

        Coming ones may have yet to be dialled, and are counted on if any other has answered.
        """
        windows = list(self._windows.values())
        answered = any(window.connection for window in windows)
        return [
            window.first_slot
            for place, window in enumerate(windows)
            if (window.connection or (answered and place and window.address))
            and not self._advice.doubts(window.leader)
            and window.address != self.window(window.first_slot - 1).address
        ]

    def first_useful_slot(self, now: float) -> int:
        """In which a line that starts now can land a fair part of a slot's turns."""
        lead = self.leads(now)[0]
        arrives_at = now + rule.way_s(lead.window, lead.routes[0], self.clock)
        return self.clock.slot_at(arrives_at + tuning.USEFUL_SLOTS * self.clock.slot_s)

    def sends_per_slot(self, route: Route, window: Window) -> float:
        return self.clock.slot_s / self.outlets.interval_s(route, window)

    def prefers_bundles(self, now: float) -> bool:
        """Where single sends have lately landed less than bundles did, or at best could."""
        single, bundled = self._advice.single_share, self._advice.bundle_share
        if single is None or not self.outlets.usable(Route.BUNDLE):
            return False
        bundles = min(1, self.sends_per_slot(Route.BUNDLE, self.leads(now)[0].window))
        units = bundles * MAX_BUNDLE_TRANSACTIONS * MAX_COMPUTE_UNITS
        hoped = min(1, units / self.capacity.proven_units)
        return (hoped if bundled is None else bundled) > single * tuning.BUNDLE_ADVANTAGE

    def pace(self, route: Route, window: Window, stakes: Stakes, now: float) -> Pace:
        # Copies must leave the route room to get ahead of the leader.
        outrunning = replace(stakes, per_slot=stakes.per_slot * tuning.OVERDRIVE)
        copies = best_copies(self._losses[route, False].chance, outrunning)
        # The gentlest way to a backlog is to outrun the leader by a little.
        spacing_s = self.clock.slot_s / stakes.per_slot / tuning.OVERDRIVE
        if stakes.rival_per_slot:
            chase_s = self.clock.slot_s / stakes.rival_per_slot / tuning.CHASE_SPEED
            spacing_s = min(spacing_s, chase_s)
        if route is Route.DIRECT:
            return self._direct_pace(window, stakes, copies, spacing_s, now)
        exposed = self._losses[route, True]
        exposed_copies = best_copies(exposed.chance, outrunning)
        least = min(
            tuning.RACING_COPIES * stakes.outbidding, int(stakes.sends_per_slot / stakes.per_slot)
        )
        spacing_s *= exposed.stretch
        spacing_s = max(spacing_s, exposed_copies * self.outlets.interval_s(route, window))
        copies, exposed_copies = max(least, copies), max(least, exposed_copies)
        return Pace(copies, exposed_copies, spacing_s, tuning.COPY_SPREAD_S / max(1, copies - 1))

    def _direct_pace(
        self, window: Window, stakes: Stakes, copies: int, gentle_s: float, now: float
    ) -> Pace:
        """If exposed sends go slowly, the next leader's queue is what restores full speed."""
        defending = stakes.outbidding and not stakes.rival_per_slot  # a gap lets the rival in
        copies = max(copies, tuning.LEAST_DIRECT_COPIES + defending)
        caution = self._advice.caution(window.client)
        if window.client in self._advice.fed_clients:
            copies = 1 if self.clock.slot_at(now) >= window.first_slot else copies
            if not caution:
                return Pace(copies, 1, tuning.FED_SPACING_S, catch_up_s=inf)
        elif caution and not stakes.rival_per_slot:
            spacing_s = gentle_s * tuning.CAUTION_GROWTH ** (caution - 1)
            return Pace(copies, 2, spacing_s, caution=caution)
        return Pace(copies, 1, tuning.DIRECT_SPACING_S)

    def count_fate(self, slot: int, route: Route, given: Given, *, gap: bool) -> None:
        """A gap where we feed is seldom a loss."""
        if route is Route.DIRECT and given.exposed:
            self.record.exposed(slot, given.caution, gap=gap)
        elif self.record.client(slot) not in self._advice.fed_clients:
            self._losses[route, given.exposed].count(given.copies, gap=gap)
        if gap:  # the line that starts in its place is being sent now
            self._advice = advice_from(self.record.entries)

    def deliver(self, orders: Sequence[Order], route: Route, window: Window, now: float) -> None:
        self.outlets.sent(route, window, 1 if route is Route.BUNDLE else len(orders), now)
        if route is Route.PLAIN and orders[0].turn_count:
            self.record.note(self.clock.slot_at(now), had_rpc=True)
        self._actions.append(Deliver(tuple(orders), route, window.first_slot))

    def review(self) -> None:
        """Draw conclusions from a slot of work."""
        self._advice = advice_from(self.record.entries)
        for losses in self._losses.values():
            losses.review()

    def close_windows(self, now: float, *, stopping: bool) -> None:
        slot = self.clock.slot_at(now)
        for entry in self.record.final(slot, stopping=stopping):
            if entry.forecast_turns or entry.landed_turns:
                self._actions.append(report(entry))
        for entry in self.record.close(slot):
            if entry.route is Route.DIRECT and entry.swallowed:
                self._actions.append(DoubtLeader(entry.first_slot))
