"""Chooses the packing and the price ladder of a run's next turns, or finds them unprofitable."""

from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from cranker.engine import pricing
from cranker.engine.line import Ladder
from cranker.engine.link import Link
from cranker.engine.quotes import Fees
from cranker.engine.run import Run
from cranker.model import packing
from cranker.model.fees import MIN_TIP_LAMPORTS
from cranker.model.policy import Policy
from cranker.model.reasons import Reason, Unfused
from cranker.model.records import Footprint, Route

_SHAPED_PACKS = 200  # that one shape is made to fit, so that it lasts a ladder
_RIVAL_RESTART_SLOTS = 1.0  # of profit: a restart may let a rival back in
_NO_END = 2**32


class Offer(Struct, frozen=True):
    packs: list[packing.Pack]  # the first is next; a bundle takes several
    ladder: Ladder  # on which a line would start now


def make_offer(
    run: Run, turn: int, footprint: Footprint, policy: Policy, fees: Fees, link: Link, now: float
) -> Offer | Reason:
    bundled = link.routes.current is Route.BUNDLE
    # A rival that takes one turn of a pack fails all of it.
    most = 1 if run.rivals.contested(run.slot) else packing.MAX_PACK_TURNS
    upcoming = packing.packs_from(run.plan.turns, turn, most, footprint, run.head.account_bytes)
    packs = [next(upcoming)]
    shape = packing.shape_for(packs, footprint, run.head.account_bytes)
    line = run.line
    going_on = line and not (bundled or line.bundled or line.spent)
    if line and going_on and packing.covers(line.ladder.shape, shape):
        shape = line.ladder.shape
    elif run.share or line:
        packs += islice(upcoming, _SHAPED_PACKS)
        shape = packing.shape_for(packs, footprint, run.head.account_bytes)

    # Whoever signs, the fee is that of a fuse's transaction, or less by one write lock.
    fee = fees.current(replace(shape, transfers=int(policy.fuses)), run.slot, now)
    if fee is None:
        return Reason.PLANNING
    fee += MIN_TIP_LAMPORTS * bundled
    terms = pricing.Terms(run.head.turn_reward, fee, shape.compute_limit)
    ceiling = pricing.ceiling_for(terms, policy, sponsored=run.sponsored)
    floor = 0 if bundled else pricing.floor_for(terms, ceiling, link.floor.windows)
    bid = _bid(run, floor, ceiling, bundled=bundled)
    if isinstance(bid, Reason):
        return bid

    most_rungs = _NO_END
    if bundled or not run.plan.rehearsed:
        most_rungs = 0
    elif not (run.in_flight or run.beside_longer) and run.plan.ends_at(packs[-1][-1].index + 1):
        most_rungs = len(packs) - 1  # so low a ladder would wait under a long run's
    restart_slots = link.pace.restart_slots(link.routes[link.routes.single].interval_s)
    restart_slots += _RIVAL_RESTART_SLOTS * run.rivals.outbidding
    restart_turns = restart_slots * link.per_slot * len(packs[0])
    top = pricing.top_for(terms, bid, ceiling, restart_turns, most_rungs)
    unfused = None
    if not policy.fuses:
        unfused = Unfused.OFF
    elif terms.margin_at(top) < 0:
        unfused = Unfused.LOSS
    elif not packing.has_room_for_transfers(packs):
        unfused = Unfused.NO_ROOM
    return Offer(packs, Ladder(shape, terms, top, bid, ceiling, unfused))


def _bid(run: Run, floor: int, ceiling: int, *, bundled: bool) -> int | Reason:
    """A rival that sends one turn at a time is beaten by being ahead, whatever it pays."""
    rivals = run.rivals
    pipelining = rivals.pipelining(run.slot)
    if run.sponsored:
        # A sponsor wants the work done, by anyone.
        return Reason.OUTBID if pipelining else pricing.bid_for(floor, ceiling, 0)
    if rivals.answered:
        return Reason.OUTBID  # it would follow us up to where neither earns
    side_by_side = rivals.contested(run.slot) and (bundled or not run.plan.rehearsed)
    rank_decides = pipelining or side_by_side or rivals.outbidding
    return pricing.bid_for(floor, ceiling, rivals.above_microlamports * rank_decides)
