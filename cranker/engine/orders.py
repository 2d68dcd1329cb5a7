"""Committing money to turns: the last checks, and the orders themselves."""

from collections.abc import Sequence
from dataclasses import dataclass

from solders.pubkey import Pubkey

from cranker.engine.bidding import Bid
from cranker.engine.conditions import Conditions
from cranker.engine.fees import MIN_TIP_LAMPORTS, priority_fee_lamports
from cranker.engine.packing import Pack
from cranker.engine.pipeline import Flight
from cranker.engine.rivals import Tactic
from cranker.engine.run import Run
from cranker.model.actions import Draft
from cranker.model.reasons import Reason
from cranker.model.records import Footprint, Order, Route, Shape


@dataclass(frozen=True, slots=True)
class Proposal:
    """One plain transaction, or the several of a bundle."""

    packs: Sequence[Pack]
    footprint: Footprint
    wallet: Pubkey
    route: Route
    shape: Shape
    base_fee_lamports: int
    bid: Bid
    price_microlamports: int  # zero in a bundle, where only the tip counts
    tactic: Tactic | None

    @property
    def fee_lamports(self) -> int:
        priority = priority_fee_lamports(self.price_microlamports, self.shape.compute_limit)
        return self.base_fee_lamports + priority

    @property
    def tip_lamports(self) -> int:
        if self.route is Route.PLAIN:
            return 0
        units = self.shape.compute_limit * len(self.packs)
        return max(MIN_TIP_LAMPORTS, priority_fee_lamports(self.bid.price_microlamports, units))

    @property
    def cost_lamports(self) -> int:
        return self.fee_lamports * len(self.packs) + self.tip_lamports


def refusal(proposal: Proposal, run: Run, conditions: Conditions, now: float) -> Reason | None:
    purse, cost = conditions.purse, proposal.cost_lamports
    if reason := purse.refusal(cost, sponsored=run.sponsored, now=now):
        return reason
    if purse.spendable_lamports(proposal.wallet) < cost:
        return Reason.WALLET_LOW
    if proposal.route is Route.BUNDLE:
        return None
    at_risk = sum(f.order.cost_lamports for f in run.flights.values() if f.staked)
    if not at_risk:
        return None  # one try at a time is always allowed, or a debt could never be worked off
    if run.standing.strikes or conditions.opener(run.head.opener).strikes:
        return Reason.BACKED_OFF
    room = run.standing.room_lamports(proposal.fee_lamports, run.chase_fees)
    mending = not run.pipeline.on_the_way(run.head.turns) and not run.rivals.contested(run.slot)
    return None if mending or at_risk + cost <= room else Reason.BACKED_OFF


def commit(proposal: Proposal, run: Run, conditions: Conditions, now: float) -> tuple[Draft, ...]:
    """Put the proposal into the run's line, and hold its cost against the limits."""
    bundled = proposal.route is Route.BUNDLE
    led = not run.pipeline.on_the_way(run.head.turns) and not run.rivals.contested(run.slot)
    orders = tuple(
        Order(
            nonce=next(conditions.nonces),
            run=run.key,
            model=run.head.model,
            opener=run.head.opener,
            wallet=proposal.wallet,
            first_turn=pack[0].index,
            turn_count=len(pack),
            price_microlamports=proposal.price_microlamports,
            fee_lamports=proposal.fee_lamports,
            # In the last, so that a bundle taken apart pays no tip for work not done.
            tip_lamports=proposal.tip_lamports if pack is proposal.packs[-1] else 0,
            reward_lamports=run.head.turn_reward * len(pack),
            route=proposal.route,
            sponsored=run.sponsored,
        )
        for pack in proposal.packs
    )
    for order in orders:
        flight = run.flights[order.nonce] = Flight(
            order,
            proposal.shape,
            run.plan.generation,
            floor_rises=conditions.floor.rises,
            read_slot=run.slot,
            first_sent_at=now,
            sent_at=now,
            led=led,
            raised=proposal.bid.raised,
            tactic=proposal.tactic,
            companions=orders if bundled else (),
            staked=not bundled,
        )
        run.pipeline.add(flight)
        conditions.purse.hold(order)
    sections = proposal.footprint.sections
    return tuple(
        Draft(
            order, proposal.shape, tuple(tuple(sections[s] for s in (0, *t.sections)) for t in pack)
        )
        for order, pack in zip(orders, proposal.packs, strict=True)
    )
