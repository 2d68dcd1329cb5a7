"""The next transaction for one run: which turns, at what price, or why there is none."""

from dataclasses import dataclass, replace
from itertools import islice
from math import inf

from solders.pubkey import Pubkey

from cranker.engine import orders
from cranker.engine.bidding import Bid
from cranker.engine.conditions import Conditions
from cranker.engine.ladder import RUNGS, rung_microlamports, top_microlamports
from cranker.engine.orders import Proposal
from cranker.engine.packing import MAX_PACK_TURNS, Pack, covers, packs_from, shape_for
from cranker.engine.pipeline import Flight
from cranker.engine.pricing import bid_for, terms_for
from cranker.engine.routing import MAX_BUNDLE_TRANSACTIONS
from cranker.engine.run import Run
from cranker.engine.tempo import tempo_of
from cranker.model.actions import Resend, Send
from cranker.model.events import PlanEnd
from cranker.model.reasons import Reason
from cranker.model.records import Footprint, Route, Shape

_ANTICIPATION_SLOTS = 0.9
_END_REASONS = {
    PlanEnd.COMPLETE: Reason.NOT_RUNNING,
    PlanEnd.BUDGET: Reason.UNDERFUNDED,
    PlanEnd.FAILS: Reason.WOULD_FAIL,
    PlanEnd.TOO_COSTLY: Reason.TOO_COSTLY,
}


@dataclass(frozen=True, slots=True)
class Wait:
    """The run is being turned, but nothing is due before this time or the next event."""

    until: float = inf


Step = Send | Resend | Wait | Reason


class Planner:
    """One decision for one run at one moment. A Send or Resend is already noted in the run."""

    def __init__(self, run: Run, conditions: Conditions, now: float, *, alone: bool) -> None:
        self._run, self._conditions, self._now, self._alone = run, conditions, now, alone
        self._pipeline, self._plan, self._pace = run.pipeline, run.plan, conditions.pace
        self._route = conditions.routes.current
        self._tempo = tempo_of(run, conditions, alone=alone)
        self._ahead: list[Flight] = []

    def step(self) -> Step:
        run, pipeline = self._run, self._pipeline
        if run.read_at is None:
            return Reason.PLANNING
        if self._now - run.read_at > 1.0 + 3 * self._pace.slot_s:
            return Wait()  # the head is too old to spend money on
        pipeline.cursor = max(pipeline.cursor, run.head.turns)
        while flight := pipeline.line.get(self._next_turn):
            if flight.won_after(run.slot):
                pipeline.cursor = flight.order.end_turn
            elif self._in_doubt(flight):
                return Wait()
            elif not flight.overdue(run.read_at, self._pace.overdue_s):
                pipeline.cursor = flight.order.end_turn
            elif self._superseded(flight):
                pipeline.abandon(flight.order.first_turn)
            else:
                return self._resend(flight)
        self._ahead = pipeline.on_the_way(run.head.turns)
        step = self._send()
        passing = step in (Reason.OUTBID, Reason.PRICE_FLOOR)
        return Wait() if isinstance(step, Reason) and self._ahead and not passing else step

    @property
    def _next_turn(self) -> int:
        return max(self._pipeline.cursor, self._run.head.turns + self._tempo.lead_turns)

    def _in_doubt(self, flight: Flight) -> bool:
        """Whether it has probably failed, or will, and would take all behind it along."""
        if flight.refused or not (
            flight.sent_at <= self._pipeline.broke_at or self._superseded(flight)
        ):
            return False
        overdue = flight.overdue(self._run.read_at or self._now, self._pace.overdue_s)
        return not overdue or flight.missing_slot < self._run.slot

    def _superseded(self, flight: Flight) -> bool:
        """Whether its turn needs a new transaction, although this one may yet be charged."""
        order = flight.order
        return (
            flight.generation != self._plan.generation
            or order.route is not self._route
            or (order.route is Route.PLAIN and flight.floor_rises < self._conditions.floor.rises)
        )

    def _not_before(self) -> float:
        if self._route is Route.BUNDLE:
            return self._conditions.routes.next_bundle_at
        spaced_at = self._pipeline.sent_at + self._tempo.spacing_s
        return max(spaced_at, self._conditions.next_send_at)

    def _note_send(self) -> None:
        conditions = self._conditions
        self._pipeline.sent_at = self._now
        if self._route is Route.BUNDLE:
            conditions.routes.sent_bundle(self._now)
        else:
            conditions.next_send_at = self._now + conditions.send_interval_s

    def _resend(self, flight: Flight) -> Step:
        if (until := self._not_before()) > self._now:
            return Wait(until)
        together = flight.companions or (flight.order,)
        for order in together:
            if again := self._run.flights.get(order.nonce):
                again.sends += not again.refused
                again.sent_at, again.refused = self._now, False
        self._pipeline.cursor = together[-1].end_turn
        self._note_send()
        return Resend(together, self._tempo.spacing_s)

    def _send(self) -> Step:
        run, plan, cursor = self._run, self._plan, self._next_turn
        if plan.end is not None and plan.ends_at(run.head.turns):
            return _END_REASONS[plan.end]
        if plan.footprint is None or cursor not in plan.turns:
            return Reason.PLANNING
        if self._sizing_up_rivals():
            return Reason.PLANNING
        if self._pipeline.wallet is None:
            return Reason.WALLET_LOW
        # Against a rival, those that it is about to pass are beyond help and take up no depth.
        depth = sum(bool(flight.tactic) or not self._tempo.tactic for flight in self._ahead)
        if self._route is Route.BUNDLE and self._ahead and self._pipeline.share:
            if (until := self._follow_bundle_at()) > self._now:
                return Wait(until)
        elif depth >= self._tempo.depth:
            settled = self._pipeline.window >= self._pace.depth or not self._alone
            self._pace.pressed |= settled and depth > 1 and not self._run.outpaced
            return Reason.QUEUED
        if (until := self._not_before()) > self._now:
            return Wait(until)
        return self._order(plan.footprint, self._pipeline.wallet, depth)

    def _follow_bundle_at(self) -> float:
        """A bundle can build only on a finished slot, which ends a little before we read it."""
        run, first, slot_s = self._run, self._ahead[0], self._pace.slot_s
        alone = len(self._ahead) == len(first.companions)
        timely = first.sent_at <= (run.read_at or 0) + 0.3 * slot_s
        if alone and timely and self._conditions.routes.anticipates(slot_s):
            return (run.read_at or 0) + _ANTICIPATION_SLOTS * slot_s
        return inf

    def _sizing_up_rivals(self) -> bool:
        """On coming to a run that others are turning, a few slots' look is cheaper than a guess."""
        run = self._run
        lively = run.head.turns > 0 and run.slot - run.head.last_slot < 2 and not run.flights
        if (lively or self._run.outpaced) and not run.rivals.measured:
            return True
        return self._run.outpaced and run.bidder.awaits_sample(self._now)

    def _order(self, footprint: Footprint, wallet: Pubkey, depth: int) -> Step:
        run, conditions, cursor = self._run, self._conditions, self._next_turn
        # A rival that takes one turn of a pack fails all of it.
        most = 1 if run.rivals.contested(run.slot) else MAX_PACK_TURNS
        upcoming = packs_from(self._plan.turns, cursor, most, footprint, run.head.account_bytes)
        packs = [next(upcoming)]
        before = next((f for f in self._ahead if f.order.end_turn == cursor), None)
        if before and (before.order.wallet != wallet or before.order.route is not self._route):
            return Wait()
        if before is None and self._tempo.tactic:
            start_at = (run.read_at or 0) + self._tempo.start_slots * self._pace.slot_s
            if self._now < start_at:
                return Wait(start_at)
            if self._now > start_at + (0.1 if self._tempo.start_slots else 0.3) * self._pace.slot_s:
                return Wait()  # the rival has moved on since; the next read gives a better start
        if before and self._may_grow(packs[0]):
            return Wait()
        needed_shape = shape_for(packs, footprint, run.head.account_bytes)
        if before and self._route is Route.PLAIN and covers(before.shape, needed_shape):
            shape = before.shape
        else:
            packs += islice(upcoming, RUNGS)
            shape = shape_for(packs, footprint, run.head.account_bytes)

        fee = conditions.fees.current(shape, run.slot, self._now)
        if fee is None:
            return Reason.PLANNING
        terms = terms_for(run, conditions, shape, fee)
        bid = bid_for(run, conditions, terms, self._now)
        if isinstance(bid, Reason):
            return bid
        if conditions.policy.dry_run:
            return Reason.DRY_RUN
        proposal = Proposal(
            packs[:1], footprint, wallet, self._route, shape, fee, bid, 0, self._tempo.tactic
        )
        if self._route is Route.BUNDLE:
            size = min(MAX_BUNDLE_TRANSACTIONS, self._pipeline.share)
            return self._commit(replace(proposal, packs=packs[:size]))

        to_come = None if self._plan.rehearsed else 1
        if before is None and self._plan.end is not None:
            to_come = len(packs)
        price = self._price(before, shape, top_microlamports(terms, bid, to_come), bid)
        if isinstance(price, Wait):
            return price
        proposal = replace(proposal, price_microlamports=price)
        needed = proposal.cost_lamports + conditions.policy.min_profit_lamports
        # A sponsor's turn is worth more to it than its reward.
        worth = max(run.head.turn_reward * len(packs[0]), 4 * needed * run.sponsored)
        return Wait() if depth >= self._pace.paying_depth(worth, needed) else self._commit(proposal)

    def _may_grow(self, pack: Pack) -> bool:
        end = pack[-1].index + 1
        return end not in self._plan.turns and not self._plan.ends_at(end)

    def _price(self, before: Flight | None, shape: Shape, top: int, bid: Bid) -> int | Wait:
        """A rung below the transaction ahead, or else the top of a new ladder."""
        if before is None:
            return top
        price = min(top, before.order.price_microlamports - rung_microlamports(shape.compute_limit))
        if price >= bid.price_microlamports and before.shape == shape:
            return price
        if self._run.outpaced and bid.raised and not before.raised:
            # Outranked as they are, those ahead will wait behind the rival and then fail.
            self._pipeline.abandon(self._run.head.turns)
            return Wait(self._now)
        # A new ladder outranks the old one, which must be gone from the leader when it arrives.
        # It will be if the slot now being made takes as many as the last one did.
        waiting_turns = before.order.end_turn - self._run.head.turns
        if not self._alone or waiting_turns >= self._run.moved_turns:
            return Wait()
        until = self._pipeline.sent_at + max(2 * self._tempo.spacing_s, self._pace.slot_s / 3)
        return Wait(until) if until > self._now else top

    def _commit(self, proposal: Proposal) -> Step:
        while reason := orders.refusal(proposal, self._run, self._conditions, self._now):
            if len(proposal.packs) == 1:
                return reason
            proposal = replace(proposal, packs=proposal.packs[:-1])
        self._note_send()
        return Send(
            orders.commit(proposal, self._run, self._conditions, self._now), self._tempo.spacing_s
        )
