"""The rule: each leader is given its turns two slots before they are forecast to run.

The next leader also gets all from the head on (in a race, only the slot before its window), and
drops at no charge those that have run by then. So a line goes on through jitter, a slow leader
and a skipped one. A leader that drops what does not fit a slot is *fed* one slot at a time.
"""

from collections.abc import Iterator, Sequence
from math import inf

from msgspec import Struct

from cranker.engine import tuning
from cranker.engine.windows.clock import SlotClock
from cranker.engine.windows.forecast import Forecast
from cranker.model.constants import LEAD_SLOTS, WINDOW_SLOTS
from cranker.model.leaders import Window
from cranker.model.records import Route


class Lead(Struct, frozen=True):
    """A window, and how the record says that its leader is to be served."""

    window: Window
    routes: tuple[Route, ...]
    fed: bool


class Race(Struct, frozen=True):
    """What a rival on the run changes."""

    outbidding: bool = False  # a turn that it took is not dropped free, so send few precautions
    hasty: bool = False  # its backlog takes any room that we leave, so allow for no lateness


class Grant(Struct, frozen=True):
    """The turns that one leader should have by now, by one route."""

    window: Window
    route: Route
    reaches: tuple[int, ...]  # the first slots of all the windows whose leaders get such a send
    from_turn: int  # earlier ones can wait until a read shows that they have not run
    until_turn: int
    own_turn: int  # the first that it is expected to run; earlier ones are only a precaution
    earlier_route: Route  # by which the leader before is counted on to get those
    queued_turn: int  # those before it would run as they arrive, and so must arrive in order
    signed_turn: int  # those before it will soon be wanted
    due_slot: int  # by the end of which a send made now has had every chance to land
    kept_slot: int  # after which the leader no longer holds it

    @property
    def lane(self) -> int:
        """Sends that reach the same earliest window must leave in order."""
        return min(self.reaches)


def window_of(slot: int) -> int:
    """The first slot of this slot's window."""
    return slot - slot % WINDOW_SLOTS


def way_s(window: Window, route: Route, clock: SlotClock) -> float:
    """From a send until its arrival, by a clock that itself hears of each slot late."""
    if route is Route.DIRECT:
        return clock.round_trip_s / 2 + window.one_way_s
    return clock.round_trip_s + (window.one_way_s or tuning.RPC_WAY_S)


def grants(
    forecast: Forecast, leads: Sequence[Lead], clock: SlotClock, now: float, race: Race
) -> Iterator[Grant]:
    """`leads` are the window in progress and the next."""
    # With no read of a slot that is long over, the run may be anywhere from its last head on.
    sparing = race.outbidding and forecast.slot >= clock.slot_at(now) - 2
    for lead in leads:
        window = lead.window
        first_slot, last_slot = window.first_slot, window.first_slot + WINDOW_SLOTS - 1
        own_turn = forecast.expected(first_slot - 1)
        late_s = (tuning.BATCH_SLOTS if lead.fed else tuning.LATE_SLOTS) * clock.slot_s
        for route in lead.routes:
            arrives_at = now + way_s(window, route, clock)
            reaches = _reaches(window, route, leads, clock, now)
            first_lead = leads[0] if min(reaches) < first_slot else lead
            until_slot = min(last_slot, _released_slot(lead, first_lead, route, clock, now))
            if until_slot < first_slot or clock.slot_at(arrives_at) > last_slot:
                continue
            due_slot = clock.slot_at(arrives_at + late_s)
            open_slot = clock.slot_at(arrives_at) if race.hasty else due_slot
            yield Grant(
                window,
                route,
                reaches,
                forecast.expected(first_slot - 2) if sparing and route is Route.DIRECT else 0,
                forecast.expected(until_slot),
                own_turn,
                earlier_route=Route.PLAIN if lead is leads[0] else leads[0].routes[-1],
                queued_turn=forecast.expected(open_slot) if open_slot >= first_slot else 0,
                signed_turn=forecast.expected(min(last_slot, until_slot + 1)),
                due_slot=max(first_slot, due_slot),
                kept_slot=until_slot if first_lead.fed else max(reaches) + WINDOW_SLOTS,
            )


def next_release_at(leads: Sequence[Lead], clock: SlotClock, now: float) -> float:
    """When the rule will next grant more, if no news comes first."""
    aheads_s = {
        0.0,
        *(_ahead_s(lead, route, clock) for lead in leads for route in lead.routes),
        *(_feed_ahead_s(lead, clock) for lead in leads if lead.fed),
    }
    times = (clock.start_of(clock.slot_at(now + ahead_s) + 1) - ahead_s for ahead_s in aheads_s)
    return min((at for at in times if at > now), default=inf)


def _released_slot(lead: Lead, first_lead: Lead, route: Route, clock: SlotClock, now: float) -> int:
    """The last slot whose turns may go out now. `first_lead` is the first to get such a send."""
    slot = clock.slot_at(now + _ahead_s(lead, route, clock)) + LEAD_SLOTS
    for fed in (each for each in (first_lead, lead) if each.fed):
        slot = min(slot, max(fed.window.first_slot, clock.slot_at(now + _feed_ahead_s(fed, clock))))
    return slot


def _ahead_s(lead: Lead, route: Route, clock: SlotClock) -> float:
    """Until a send is with whoever acts on the slot: the leader, or the node that picks leaders."""
    return way_s(lead.window, route, clock) if route is Route.DIRECT else clock.round_trip_s


def _feed_ahead_s(lead: Lead, clock: SlotClock) -> float:
    """So as to arrive just after the slot has begun."""
    return way_s(lead.window, Route.DIRECT, clock) - clock.overrun_s - tuning.FEED_MARGIN_S


def _reaches(
    window: Window, route: Route, leads: Sequence[Lead], clock: SlotClock, now: float
) -> tuple[int, ...]:
    if route is Route.DIRECT:
        alike = (lead.window for lead in leads if lead.window.address == window.address)
        return tuple(each.first_slot for each in alike)
    slot = clock.slot_at(now + clock.round_trip_s)
    return tuple(dict.fromkeys((window_of(slot), window_of(slot + LEAD_SLOTS))))
