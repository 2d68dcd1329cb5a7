"""How fast, how deep and from which turn one run is to be sent, at one moment."""

from dataclasses import dataclass
from math import ceil

from cranker.engine.conditions import Conditions
from cranker.engine.rivals import Chase, Tactic
from cranker.engine.routing import MAX_BUNDLE_TRANSACTIONS
from cranker.engine.run import Run
from cranker.model.records import Route

# Runs that share the leader's room can each afford a safer spacing.
_SHARED_SPACING = 1.15
# A rival's waiting turns take any room that ours leave as a slot opens, so we leave little.
_DEFENSIVE_OVERDRIVE = 1.25
_DEFENSIVE_DEPTH_SLOTS = 1.62


@dataclass(frozen=True, slots=True)
class Tempo:
    spacing_s: float
    depth: int
    tactic: Tactic | None = None  # while chasing a rival's pipeline
    lead_turns: int = 0
    start_slots: float = 0.0


def wanted_depth(run: Run, conditions: Conditions) -> int:
    """How many transactions the run could put to use."""
    pace = conditions.pace
    if not run.plan.turns:
        return 0
    if conditions.routes.current is Route.BUNDLE:
        return MAX_BUNDLE_TRANSACTIONS
    if not run.plan.rehearsed or run.standing.strikes or conditions.opener(run.head.opener).strikes:
        return 1
    if run.outpaced and run.rivals.scouting and run.head.turns not in run.pipeline.line:
        return 1
    if run.rivals.pipelining(run.slot) or run.defending:
        return ceil(run.rivals.turns_per_slot * (_DEFENSIVE_DEPTH_SLOTS + pace.delay_slots))
    return min(run.pipeline.window, pace.depth)


def tempo_of(run: Run, conditions: Conditions, *, alone: bool) -> Tempo:
    pace, rivals, share = conditions.pace, run.rivals, run.pipeline.share
    usual_s = pace.spacing_s * (1 if alone else _SHARED_SPACING)

    def spacing_s(sends_per_slot: float) -> float:
        return min(usual_s, pace.slot_s / (sends_per_slot + 0.5))

    if conditions.routes.current is Route.BUNDLE or not run.plan.rehearsed:
        return Tempo(usual_s, share)
    defending = run.defending and rivals.contested(run.slot)
    rate = rivals.turns_per_slot * (_DEFENSIVE_OVERDRIVE if defending else 1)
    chase = rivals.chase(pace.delay_slots, conditions.patience_reads) if run.outpaced else None
    if chase and not _in_charge(run, chase):
        if run.pipeline.cursor < run.head.turns + chase.sprint_until_turns:
            rate = chase.sends_per_slot
        depth = 0 if _scout_is_out(run, pace.delay_slots) else min(share, chase.depth)
        return Tempo(spacing_s(rate), depth, chase.tactic, chase.lead_turns, chase.start_slots)
    if chase and chase.tactic is Tactic.OUTRANK and rivals.pipelining(run.slot, 1):
        # It fills whatever we leave, so the leader is full and the line can be mended in a burst.
        return Tempo(spacing_s(chase.sends_per_slot), share)
    return Tempo(spacing_s(rate) if defending else usual_s, share)


def _scout_is_out(run: Run, delay_slots: float) -> bool:
    return any(
        flight.tactic is Tactic.SCOUT
        and flight.landed_slot is None
        and run.slot - flight.read_slot <= 2 + delay_slots
        for flight in run.flights.values()
    )


def _in_charge(run: Run, chase: Chase) -> bool:
    """Whether the chase is over: our line runs from the head to beyond the rival's reach."""
    return (
        run.head.turns in run.pipeline.line
        and run.pipeline.cursor >= run.head.turns + chase.lead_turns // 2
        and not run.rivals.dominated(run.slot)
    )
