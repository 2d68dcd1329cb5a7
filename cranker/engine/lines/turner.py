"""One run's next step: open a line, sign what the rule will want, and give leaders their share."""

from collections.abc import Sequence
from math import inf

from msgspec.structs import replace

from cranker.engine import tuning
from cranker.engine.lines.bundle import Bundle
from cranker.engine.lines.course import Course, Handover
from cranker.engine.lines.line import Line
from cranker.engine.lines.results import Results
from cranker.engine.lines.starter import Starter
from cranker.engine.money.purse import Purse
from cranker.engine.prices.ladder import Bid
from cranker.engine.windows import rule
from cranker.engine.windows.leaders import Leaders, Pace
from cranker.engine.windows.rule import Grant
from cranker.model import packing
from cranker.model.actions import Action, Draft, Sign
from cranker.model.constants import WINDOW_SLOTS
from cranker.model.fees import MIN_TIP_LAMPORTS, priority_fee_lamports
from cranker.model.leaders import Window
from cranker.model.reasons import Reason
from cranker.model.records import Order, Route


class Turner:
    def __init__(
        self,
        leaders: Leaders,
        purse: Purse,
        starter: Starter,
        results: Results,
        actions: list[Action],
    ) -> None:
        self._leaders, self._purse, self._starter = leaders, purse, starter
        self._results, self._actions = results, actions

    def sign(self, course: Course, bid: Bid, now: float) -> tuple[Reason | None, float]:
        """Returns what holds the run back, if anything does, and when to come again."""
        run = course.run
        if not self._purse.may_turn:
            return Reason.PLANNING, inf
        if course.line is None and not course.awaits_news:
            if run.sizing_up_rivals(now):
                return Reason.PLANNING, inf
            if reason := self._starter.from_head(course, bid, now):
                return reason, inf
        if (line := course.line) is None:
            return None, inf
        wake_at = inf
        if isinstance(line, Bundle):
            reason = None if line.flights else self._sign_bundle(course, line, now)
        else:
            end, grants = self._end_of(course, line), self._grants(course, line, now)
            reason = self._extend(course, line, grants, end.turn, now)
            if (wake_at := self._succeeds_at(course, line, grants, end, now)) <= now:
                self._starter.succeed(course, end, now)
                wake_at = inf
        if successor := course.successor:
            end, grants = self._end_of(course, successor), self._grants(course, successor, now)
            self._extend(course, successor, grants, end.turn, now)
        course.drop_if_empty()
        return reason, wake_at

    def give(self, course: Course, now: float) -> float:
        """Send what the rule grants, first copies before further ones. Returns when more is due."""
        leaders, leads = self._leaders, self._leaders.leads(now)
        if isinstance(bundle := course.line, Bundle):
            if not leaders.outlets.room(Route.BUNDLE, leads[0].window, now):
                return leaders.outlets.free_at(Route.BUNDLE, leads[0].window)
            if orders := bundle.send(course.run.slot):
                leaders.deliver(orders, Route.BUNDLE, leads[0].window, now)
            return inf
        wake_at = rule.next_release_at(leads, leaders.clock, now)
        shares = [(line, g) for line in course.lines for g in self._grants(course, line, now)]
        paces = [self.pace(course, line, g.route, g.window, now) for line, g in shares]
        held_lanes = set()  # a leader that still lacks a turn gets no later one, and no copy
        for first_copies in (True, False):
            for (line, grant), pace in zip(shares, paces, strict=True):
                awaited = grant.earlier_route if grant.lane < grant.window.first_slot else None
                if (awaited or grant.route, grant.lane) in held_lanes:
                    continue
                room = leaders.outlets.room(grant.route, grant.window, now)
                orders, due_at = (line.give if first_copies else line.copy)(grant, pace, room, now)
                if orders:
                    leaders.deliver(orders, grant.route, grant.window, now)
                if due_at < inf:
                    if first_copies:
                        held_lanes.add((grant.route, grant.lane))
                    due_at = max(due_at, leaders.outlets.free_at(grant.route, grant.window))
                    wake_at = min(wake_at, due_at if due_at > now else inf)
        return wake_at

    def _grants(self, course: Course, line: Line, now: float) -> Sequence[Grant]:
        """A successor outranks the line before it, so no leader that runs that may hear of it."""
        leaders, opens_slot = self._leaders, line.opens_slot
        rivals, leads = course.run.rivals, leaders.leads(now)
        race = rule.Race(rivals.outbidding, rivals.outbidding and rivals.backlogged)
        grants = rule.grants(course.forecast, leads, leaders.clock, now, race)
        grants = (g for g in grants if g.window.first_slot + WINDOW_SLOTS > opens_slot)
        if line is course.line or now >= self._filled_at(course, opens_slot):
            return list(grants)
        return [grant for grant in grants if grant.lane >= opens_slot]

    def pace(self, course: Course, line: Line, route: Route, window: Window, now: float) -> Pace:
        stakes = self._starter.stakes(course, line.ladder.bid, window, route)
        return self._leaders.pace(route, window, stakes, now)

    def _end_of(self, course: Course, line: Line) -> Handover:
        """A line also ends where the fee or the route has changed."""
        terms = line.ladder.bid.terms
        if terms.fee_lamports != self._purse.fees.last(terms.shape) or course.bundled:
            return Handover(line.next_turn, course.forecast.slot_of(line.next_turn - 1) + 1)
        return course.handover(line, self._leaders.private_slots())

    def _succeeds_at(
        self, course: Course, line: Line, grants: Sequence[Grant], end: Handover, now: float
    ) -> float:
        """When to stage the next line: as late as will do, since the run may yet fall short."""
        if line.next_turn < end.turn or end.slot > course.run.slot + WINDOW_SLOTS:
            return inf
        if course.successor or course.one_at_a_time or course.bundled:
            return inf
        if end.slot in self._leaders.private_slots():
            return now if any(g.window.first_slot == end.slot for g in grants) else inf
        return self._filled_at(course, end.slot)

    def _filled_at(self, course: Course, slot: int) -> float:
        """When a send can no longer overtake the end of a line that runs out before this slot."""
        clock, line = self._leaders.clock, course.line
        if self._leaders.lead(slot - 1).fed:  # it is given nothing before its slot
            return -inf
        if course.run.slot < slot - 2 or (line and not line.is_due(slot - 1)):
            return inf
        return clock.start_of(slot - 1) + tuning.FILLING_SLOTS * clock.slot_s - clock.round_trip_s

    def _extend(
        self, course: Course, line: Line, grants: Sequence[Grant], end_turn: int, now: float
    ) -> Reason | None:
        """Sign up to what the rule will soon grant, and no more than a slot's sends ahead."""
        if not grants:
            return None
        run, leaders = course.run, self._leaders
        until_turn = min(end_turn, max(grant.signed_turn for grant in grants))
        sends = max(leaders.sends_per_slot(grant.route, grant.window) for grant in grants)
        drafts: list[Draft] = []
        reason = None
        wanted = int(sends) + 2 - line.unsent
        for _ in range(wanted if wanted >= line.unsent else 0):  # each signing is a write to disk
            if line.next_turn >= until_turn or not line.rungs_left:
                break
            pack = course.pack_at(line.next_turn, end_turn)
            if not pack or not course.fits(pack, line.ladder.bid.terms.shape):
                break
            route = next(g.route for g in grants if g.signed_turn > line.next_turn)
            draft = self._order(course, line, pack, route, line.price_microlamports, 0, now)
            if isinstance(draft, Reason):
                reason = draft
                break
            drafts.append(draft)
        if drafts:
            self._actions.append(Sign(tuple(drafts)))
        starved = until_turn == course.forecast.heads[-1] and not run.plan.ends_at(until_turn)
        return reason or (Reason.PLANNING if starved else None)

    def _sign_bundle(self, course: Course, bundle: Bundle, now: float) -> Reason | None:
        """The block engine's auction is by tip for each requested unit, and prices do not count."""
        bid, packs = bundle.ladder.bid, course.packs[: bundle.ladder.rungs]
        units = bid.terms.shape.compute_limit
        each = max(
            MIN_TIP_LAMPORTS // len(packs), priority_fee_lamports(bid.price_microlamports, units)
        )
        drafts: list[Draft] = []
        for pack in packs:
            tip = max(MIN_TIP_LAMPORTS, each * len(packs)) if pack is packs[-1] else 0
            draft = self._order(course, bundle, pack, Route.BUNDLE, 0, tip, now)
            if isinstance(draft, Reason):
                self._results.withdrawn([each.order.nonce for each in drafts], now)
                course.abandon()
                return draft
            drafts.append(draft)
        self._actions.append(Sign(tuple(drafts)))
        return None

    def _order(
        self,
        course: Course,
        line: Line,
        pack: packing.Pack,
        route: Route,
        price_microlamports: int,
        tip_lamports: int,
        now: float,
    ) -> Draft | Reason:
        """Its profit first brings the fuse to the right float, and the rest goes to the wallet."""
        run, terms = course.run, line.ladder.bid.terms
        assert run.plan.footprint
        order = Order(
            *(0, run.key, run.head.model, run.head.opener, line.wallet),
            first_turn=pack[0].index,
            turn_count=len(pack),
            price_microlamports=price_microlamports,
            fee_lamports=terms.fee_at(price_microlamports),
            tip_lamports=tip_lamports,
            reward_lamports=terms.reward_lamports * len(pack),
            route=route,
            sponsored=run.sponsored,
            fuse=line.fuse,
        )
        if terms.shape.transfers:
            passed = max(0, order.reward_lamports - order.cost_lamports - line.lacking_lamports)
            order = replace(order, transfers=((line.wallet, passed),))
        if isinstance(committed := self._purse.commit(order, now), Reason):
            return committed
        self._results.expect(committed, run, line.flights[-1] if line.flights else None, now)
        line.add(committed, packing.units_of(pack))
        sections = run.plan.footprint.sections
        weights = tuple(tuple(sections[s] for s in (0, *turn.sections)) for turn in pack)
        return Draft(committed, terms.shape, weights)
