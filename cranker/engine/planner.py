"""The next transaction for one run: which turns, at what price, or why there is none."""

from dataclasses import dataclass, replace
from itertools import islice
from math import inf

from solders.pubkey import Pubkey

from cranker.engine import orders
from cranker.engine.actions import Resend, Send
from cranker.engine.bidding import Bid, Terms
from cranker.engine.conditions import Conditions
from cranker.engine.events import PlanEnd
from cranker.engine.fees import MIN_TIP_LAMPORTS, price_for
from cranker.engine.ladder import MAX_RUNGS, rung_microlamports, top_microlamports
from cranker.engine.orders import Proposal
from cranker.engine.packing import MAX_PACK_TURNS, Pack, covers, packs_from, shape_for
from cranker.engine.pipeline import Flight
from cranker.engine.reasons import Reason
from cranker.engine.records import Footprint, Route, Shape
from cranker.engine.rivals import Aim
from cranker.engine.routing import MAX_BUNDLE_TRANSACTIONS
from cranker.engine.run import Run

_SPONSORED_CEILING_MICROLAMPORTS = 10_000
_SIGHTING_SHOTS = 3
# Runs that share the leader's room can each afford a safer spacing.
_SHARED_SPACING = 1.15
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


def wanted_depth(run: Run, conditions: Conditions) -> int:
    """How many transactions the run could put to use."""
    if not run.plan.turns:
        return 0
    if conditions.routes.current is Route.BUNDLE:
        return MAX_BUNDLE_TRANSACTIONS
    if not run.plan.rehearsed or run.standing.strikes or conditions.opener(run.head.opener).strikes:
        return 1
    if run.rivals.pipelining(run.slot):
        rival_depth = conditions.pace.depth_for(run.rivals.turns_per_slot)
        return rival_depth if run.rivals.aim_proved else _SIGHTING_SHOTS
    return min(run.pipeline.window, conditions.pace.depth)


class Planner:
    """One decision for one run at one moment. A Send or Resend is already noted in the run."""

    def __init__(self, run: Run, conditions: Conditions, now: float, *, alone: bool) -> None:
        self._run, self._conditions, self._now, self._alone = run, conditions, now, alone
        self._pipeline, self._plan, self._pace = run.pipeline, run.plan, conditions.pace
        self._route = conditions.routes.current
        self._ahead = run.pipeline.ahead(run.head.turns)
        # A head that stands still has no rival about to move it.
        self._outpaced = run.moved_turns > 0 and run.rivals.pipelining(run.slot)
        self._spacing_s = self._pace.spacing_s
        if self._outpaced:
            rival_spacing_s = self._pace.spacing_for(run.rivals.turns_per_slot)
            self._spacing_s = min(self._spacing_s, rival_spacing_s)
        elif not alone:
            self._spacing_s *= _SHARED_SPACING
        self._aim: Aim | None = None
        self._lead_turns = 0
        in_charge = run.head.turns in run.pipeline.line and not run.rivals.pipelining(run.slot, 1)
        if self._outpaced and not in_charge and self._route is Route.PLAIN and run.plan.rehearsed:
            self._aim = run.rivals.aim(self._pace.per_slot)
            self._lead_turns = run.rivals.lead_turns(self._aim, self._pace.delay_slots)

    def step(self) -> Step:
        run, pipeline = self._run, self._pipeline
        if run.read_at is None or (not self._ahead and self._now - run.read_at > self._stale_s):
            return Reason.PLANNING
        if self._now - run.read_at > self._stale_s:
            return Wait()
        pipeline.cursor = max(pipeline.cursor, run.head.turns + self._lead_turns)
        while flight := pipeline.line.get(pipeline.cursor):
            if flight.succeeded and (flight.landed_slot or 0) > run.slot:
                pipeline.cursor = flight.order.end_turn
            elif not flight.overdue(run.read_at, self._pace.overdue_s):
                return Wait()
            elif self._superseded(flight):
                pipeline.abandon(flight.order.first_turn)
                self._ahead = pipeline.ahead(run.head.turns)
            else:
                return self._resend(flight)
        step = self._send()
        passing = step in (Reason.OUTBID, Reason.PRICE_FLOOR)
        return Wait() if isinstance(step, Reason) and self._ahead and not passing else step

    @property
    def _stale_s(self) -> float:
        return 1.0 + 3 * self._pace.slot_s

    def _superseded(self, flight: Flight) -> bool:
        """Whether its turn needs a new transaction, although this one may yet be charged."""
        order = flight.order
        return (
            flight.generation != self._plan.generation
            or order.route is not self._route
            or (
                order.route is Route.PLAIN
                and order.price_microlamports < self._conditions.floor.price_microlamports
            )
        )

    def _not_before(self) -> float:
        if self._route is Route.BUNDLE:
            return self._conditions.routes.next_bundle_at
        spaced_at = self._pipeline.sent_at + self._spacing_s
        return max(spaced_at, self._conditions.next_send_at)

    def _note_send(self) -> None:
        conditions = self._conditions
        self._pipeline.sent_at = self._now
        if self._route is Route.BUNDLE:
            conditions.routes.next_bundle_at = self._now + (
                conditions.routes.bundle_interval_s or 0
            )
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
        return Resend(together, self._spacing_s)

    def _send(self) -> Step:
        run, plan, cursor = self._run, self._plan, self._pipeline.cursor
        if plan.end is not None and plan.ends_at(run.head.turns):
            return _END_REASONS[plan.end]
        if plan.footprint is None or cursor not in plan.turns:
            return Reason.PLANNING
        if self._sizing_up_rivals():
            return Reason.PLANNING
        if self._pipeline.wallet is None:
            return Reason.WALLET_LOW
        # Against a rival, those that it is about to pass are beyond help and take up no depth.
        depth = sum(self._aim is None or flight.aim is not None for flight in self._ahead)
        if depth >= self._pipeline.share or (self._route is Route.BUNDLE and self._ahead):
            settled = self._pipeline.window >= self._pace.depth or not self._alone
            self._pace.pressed |= settled and depth > 1 and not self._outpaced
            return Reason.QUEUED
        if (until := self._not_before()) > self._now:
            return Wait(until)
        return self._order(plan.footprint, self._pipeline.wallet, depth)

    def _sizing_up_rivals(self) -> bool:
        """On coming to a run that others are turning, a few slots' look is cheaper than a guess."""
        run = self._run
        lively = run.head.turns > 0 and run.slot - run.head.last_slot < 2 and not run.flights
        if (lively or self._outpaced) and not run.rivals.measured:
            return True
        return self._outpaced and run.bidder.awaits_sample(self._now)

    def _cut_in(self, aim: Aim) -> Wait | None:
        """A lead is reckoned from a read, so a line that uses one starts at a set time after it."""
        slot_s = self._pace.slot_s
        spare_s = (1 - self._pace.delay_slots % 1) * slot_s
        # Late enough for the rival to have filled this slot, and still in time for the next.
        start_at = (self._run.read_at or self._now) + (0.3 * spare_s if aim is Aim.SLOT else 0)
        if self._now < start_at:
            return Wait(start_at)
        return Wait() if self._now > start_at + 0.3 * slot_s else None

    def _order(self, footprint: Footprint, wallet: Pubkey, depth: int) -> Step:
        run, conditions, cursor = self._run, self._conditions, self._pipeline.cursor
        # A rival that takes one turn of a pack fails all of it.
        most = 1 if run.rivals.contested(run.slot) else MAX_PACK_TURNS
        upcoming = packs_from(self._plan.turns, cursor, most, footprint, run.head.account_bytes)
        packs = [next(upcoming)]
        before = next((f for f in self._ahead if f.order.end_turn == cursor), None)
        if before and (before.order.wallet != wallet or before.order.route is not self._route):
            return Wait()
        if before is None and self._aim is not None and (wait := self._cut_in(self._aim)):
            return wait
        if before and self._may_grow(packs[0]):
            return Wait()
        if before and covers(before.shape, shape_for(packs, footprint, run.head.account_bytes)):
            shape = before.shape
        else:
            packs += islice(upcoming, MAX_RUNGS)
            shape = shape_for(packs, footprint, run.head.account_bytes)

        fee = conditions.fees.current(shape, self._now)
        if fee is None:
            return Reason.PLANNING
        terms = self._terms(shape, fee)
        bid = self._bid(terms)
        if isinstance(bid, Reason):
            return bid
        if conditions.policy.dry_run:
            return Reason.DRY_RUN
        proposal = Proposal(
            packs[:1], footprint, wallet, self._route, shape, fee, bid, 0, self._aim
        )
        if self._route is Route.BUNDLE:
            size = min(MAX_BUNDLE_TRANSACTIONS, self._pipeline.share)
            return self._commit(replace(proposal, packs=packs[:size]))

        to_come = MAX_RUNGS + 1 if self._plan.rehearsed else 1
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

    def _terms(self, shape: Shape, fee_lamports: int) -> Terms:
        run, policy = self._run, self._conditions.policy
        bundled = self._route is Route.BUNDLE
        fee_lamports += MIN_TIP_LAMPORTS * bundled
        spare = run.head.turn_reward - fee_lamports - policy.min_profit_lamports
        ceiling = price_for(spare, shape.compute_limit)
        if run.sponsored:
            ceiling = max(ceiling, _SPONSORED_CEILING_MICROLAMPORTS)
        if policy.max_price_microlamports is not None:
            ceiling = min(ceiling, policy.max_price_microlamports)
        floor = 0 if bundled else self._conditions.floor.price_microlamports
        return Terms(
            run.head.turn_reward, fee_lamports, shape.compute_limit, floor, ceiling, bundled
        )

    def _bid(self, terms: Terms) -> Bid | Reason:
        run = self._run
        if terms.ceiling_microlamports < 0:
            return Reason.BELOW_FEE
        if terms.floor_microlamports > terms.ceiling_microlamports:
            return Reason.PRICE_FLOOR
        if run.sponsored:
            # A sponsor wants the work done, by anyone.
            return Reason.OUTBID if self._outpaced else Bid(terms.floor_microlamports, False, 0)
        if run.bidder.answered:
            # A rival that bids back would follow us up to where neither earns.
            return Reason.OUTBID
        contested = run.rivals.contested(run.slot)
        rank_decides = self._outpaced or (contested and not self._plan.rehearsed)
        bid = run.bidder.bid(terms, self._now, rank_decides=rank_decides)
        too_little = bid.expected_lamports < self._conditions.policy.min_profit_lamports
        return Reason.OUTBID if too_little and contested else bid

    def _price(self, before: Flight | None, shape: Shape, top: int, bid: Bid) -> int | Wait:
        """A rung below the transaction ahead, or else the top of a new ladder."""
        if before is None:
            return top
        price = min(top, before.order.price_microlamports - rung_microlamports(shape.compute_limit))
        if price >= bid.price_microlamports and before.shape == shape:
            return price
        if self._outpaced and bid.raised and not before.raised:
            # Outranked as they are, those ahead will wait behind the rival and then fail.
            self._pipeline.abandon(self._run.head.turns)
            return Wait(self._now)
        # A new ladder outranks the old one, which must be gone from the leader when it arrives.
        # It will be if the slot now being made takes as many as the last one did.
        waiting_turns = before.order.end_turn - self._run.head.turns
        if not self._alone or waiting_turns >= self._run.moved_turns:
            return Wait()
        until = self._pipeline.sent_at + max(2 * self._spacing_s, self._pace.slot_s / 3)
        return Wait(until) if until > self._now else top

    def _commit(self, proposal: Proposal) -> Step:
        while reason := orders.refusal(proposal, self._run, self._conditions, self._now):
            if len(proposal.packs) == 1:
                return reason
            proposal = replace(proposal, packs=proposal.packs[:-1])
        self._note_send()
        return Send(
            orders.commit(proposal, self._run, self._conditions, self._now), self._spacing_s
        )
