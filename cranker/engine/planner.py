"""The next transaction for one run: which turns, at what price, or why there is none."""

from dataclasses import dataclass
from itertools import islice
from math import inf

from solders.pubkey import Pubkey

from cranker.engine.actions import Draft, Resend, Send
from cranker.engine.bidding import Bid, Terms
from cranker.engine.conditions import Conditions
from cranker.engine.events import PlanEnd
from cranker.engine.fees import (
    MIN_TIP_LAMPORTS,
    price_for,
    priority_fee_lamports,
    rung_microlamports,
)
from cranker.engine.packing import MAX_PACK_TURNS, Pack, covers, packs_from, shape_for
from cranker.engine.pipeline import Flight
from cranker.engine.reasons import Reason
from cranker.engine.records import Footprint, Order, Route, Shape
from cranker.engine.routing import MAX_BUNDLE_TRANSACTIONS
from cranker.engine.run import Run

# Prices fall by one rung a transaction, then start again. A longer ladder costs more in fees than
# it saves in restarts.
_LADDER_RUNGS = 200
_SPONSORED_CEILING_MICROLAMPORTS = 10_000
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
    if not run.plan.rehearsed or run.standing.strikes or conditions.opener(run.head.opener).strikes:
        return 1
    if conditions.routes.current is Route.BUNDLE:
        return MAX_BUNDLE_TRANSACTIONS
    if rate := run.race.rival_rate(run.slot):
        return conditions.pace.depth_for(rate)
    return min(run.pipeline.window, conditions.pace.depth)


class Planner:
    """One decision for one run at one moment. A Send or Resend is already noted in the run."""

    def __init__(self, run: Run, conditions: Conditions, now: float, *, alone: bool) -> None:
        self._run, self._conditions, self._now, self._alone = run, conditions, now, alone
        self._pipeline, self._plan, self._pace = run.pipeline, run.plan, conditions.pace
        self._route = conditions.routes.current
        self._ahead = run.pipeline.ahead(run.head.turns)
        # A head that stands still has no rival about to move it.
        self._rival_rate = run.race.rival_rate(run.slot) if run.moved_turns > 0 else 0.0
        self._lead_turns = 0
        if self._route is Route.PLAIN and run.plan.rehearsed:
            slots = self._pace.latency_s / self._pace.slot_s
            self._lead_turns = round(self._rival_rate * slots * run.race.lead_share)
        self._spacing_s = self._pace.spacing_s
        if self._rival_rate:
            self._spacing_s = min(self._spacing_s, self._pace.spacing_for(self._rival_rate))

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
            elif not flight.overdue(run.read_at, self._pace.latency_s):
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
        if self._now < spaced_at and self._conditions.next_send_at <= spaced_at:
            self._pipeline.held_by_spacing = True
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
        orders = flight.companions or (flight.order,)
        for order in orders:
            if again := self._run.flights.get(order.nonce):
                again.sends += not again.refused
                again.sent_at, again.refused = self._now, False
        self._pipeline.cursor = orders[-1].end_turn
        self._note_send()
        return Resend(orders, self._spacing_s)

    def _send(self) -> Step:
        run, plan, cursor = self._run, self._plan, self._pipeline.cursor
        if plan.end is not None and plan.ends_at(run.head.turns):
            return _END_REASONS[plan.end]
        if plan.footprint is None or cursor not in plan.turns:
            return Reason.PLANNING
        if run.race.awaits_sample(run.slot, self._now):
            return Reason.PLANNING
        if self._pipeline.wallet is None:
            return Reason.WALLET_LOW
        depth = sum(f.order.first_turn >= run.head.turns + self._lead_turns for f in self._ahead)
        if depth >= self._pipeline.share or (self._route is Route.BUNDLE and self._ahead):
            return Reason.QUEUED
        if (until := self._not_before()) > self._now:
            return Wait(until)
        return self._order(plan.footprint, self._pipeline.wallet, depth)

    def _order(self, footprint: Footprint, wallet: Pubkey, depth: int) -> Step:
        run, conditions, cursor = self._run, self._conditions, self._pipeline.cursor
        # A rival that takes one turn of a pack fails all of it.
        most = 1 if run.race.contested(run.slot) else MAX_PACK_TURNS
        upcoming = packs_from(self._plan.turns, cursor, most, footprint, run.head.account_bytes)
        packs = [next(upcoming)]
        before = next((f for f in self._ahead if f.order.end_turn == cursor), None)
        if before and (before.order.wallet != wallet or before.order.route is not self._route):
            return Wait()
        if before and self._may_grow(packs[0]):
            return Wait()
        if before and covers(before.shape, shape_for(packs, footprint, run.head.account_bytes)):
            shape = before.shape
        else:
            packs += islice(upcoming, _LADDER_RUNGS)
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
        if self._route is Route.BUNDLE:
            packs = packs[: min(MAX_BUNDLE_TRANSACTIONS, self._pipeline.share)]
            return self._launch(packs, footprint, wallet, shape, terms, bid, 0)

        needed = fee + priority_fee_lamports(bid.price_microlamports, shape.compute_limit)
        needed += conditions.policy.min_profit_lamports
        reward = run.head.turn_reward * len(packs[0])
        if depth >= self._pace.paying_depth(max(reward, 4 * needed * run.sponsored), needed):
            return Wait()
        price = self._price(before, shape, terms, bid, len(packs))
        if isinstance(price, Wait):
            return price
        return self._launch(packs[:1], footprint, wallet, shape, terms, bid, price)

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
            return Reason.OUTBID if self._rival_rate else Bid(terms.floor_microlamports, False, 0)
        bid = run.race.bid(terms, run.slot, self._now, can_lead=self._plan.rehearsed)
        too_little = bid.expected_lamports < self._conditions.policy.min_profit_lamports
        return Reason.OUTBID if too_little and run.race.contested(run.slot) else bid

    def _price(
        self, before: Flight | None, shape: Shape, terms: Terms, bid: Bid, packs: int
    ) -> int | Wait:
        """A rung below the transaction ahead, so that a leader holding both takes them in order."""
        rung = rung_microlamports(shape.compute_limit)
        rungs = _LADDER_RUNGS if self._plan.rehearsed else 0
        if before is None and self._plan.end is not None:
            rungs = min(rungs, packs - 1)
        top = min(bid.price_microlamports + rung * rungs, terms.ceiling_microlamports)
        if before is None:
            return top
        price = min(top, before.order.price_microlamports - rung)
        if price >= bid.price_microlamports and before.shape == shape:
            return price
        if self._rival_rate and bid.raised and price + rung * _LADDER_RUNGS < top:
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

    def _launch(
        self,
        packs: list[Pack],
        footprint: Footprint,
        wallet: Pubkey,
        shape: Shape,
        terms: Terms,
        bid: Bid,
        price_microlamports: int,
    ) -> Step:
        run, conditions = self._run, self._conditions
        base_fee, tip = terms.fee_lamports, 0
        if self._route is Route.BUNDLE:
            base_fee -= MIN_TIP_LAMPORTS
            units = shape.compute_limit * len(packs)
            tip = max(MIN_TIP_LAMPORTS, priority_fee_lamports(bid.price_microlamports, units))
        fee = base_fee + priority_fee_lamports(price_microlamports, shape.compute_limit)
        if refusal := self._refusal(wallet, fee * len(packs) + tip, base_fee):
            if len(packs) > 1:
                return self._launch(packs[:-1], footprint, wallet, shape, terms, bid, 0)
            return refusal
        orders = tuple(
            Order(
                nonce=next(conditions.nonces),
                run=run.key,
                model=run.head.model,
                opener=run.head.opener,
                wallet=wallet,
                first_turn=pack[0].index,
                turn_count=len(pack),
                price_microlamports=price_microlamports,
                fee_lamports=fee,
                # In the last, so that a bundle taken apart pays no tip for work not done.
                tip_lamports=tip if pack is packs[-1] else 0,
                reward_lamports=run.head.turn_reward * len(pack),
                route=self._route,
                sponsored=run.sponsored,
            )
            for pack in packs
        )
        for order in orders:
            flight = Flight(order, shape, base_fee, self._plan.generation, self._now, self._now)
            flight.led = not self._ahead and not self._lead_turns
            flight.raised = bid.raised
            flight.lead_share = run.race.lead_share if self._lead_turns else None
            flight.companions = orders if self._route is Route.BUNDLE else ()
            run.flights[order.nonce] = flight
            self._pipeline.add(flight)
            conditions.purse.hold(order)
        self._note_send()
        drafts = tuple(
            Draft(order, shape, _weights(pack, footprint))
            for order, pack in zip(orders, packs, strict=True)
        )
        return Send(drafts, self._spacing_s)

    def _refusal(self, wallet: Pubkey, cost_lamports: int, base_fee: int) -> Reason | None:
        run, conditions = self._run, self._conditions
        if reason := conditions.purse.refusal(
            cost_lamports, sponsored=run.sponsored, now=self._now
        ):
            if not run.sponsored:
                conditions.refused_cost_lamports = cost_lamports
            return reason
        if conditions.purse.spendable_lamports(wallet) < cost_lamports:
            return Reason.WALLET_LOW
        if self._route is Route.PLAIN and self._ahead:
            at_risk = sum(
                f.order.cost_lamports
                for f in run.flights.values()
                if not f.counted and f.order.route is Route.PLAIN
            )
            if at_risk + cost_lamports > run.standing.room_lamports(base_fee):
                return Reason.BACKED_OFF
        return None


def _weights(pack: Pack, footprint: Footprint) -> tuple[tuple[Pubkey, ...], ...]:
    return tuple(tuple(footprint.sections[s] for s in (0, *turn.sections)) for turn in pack)
