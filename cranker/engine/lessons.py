"""What a transaction's fate teaches: of the link, of the rivals, and of the run itself."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from solders.pubkey import Pubkey

from cranker.curta import ProgramError, RunState
from cranker.engine.conditions import Conditions
from cranker.engine.pipeline import Flight
from cranker.engine.rivals import Tactic
from cranker.engine.run import Run
from cranker.model.actions import Doubt
from cranker.model.events import Landing, SendRefused
from cranker.model.records import Outcome, Route


class Lessons:
    """Statuses repeat until they are confirmed, so each lesson is drawn once for each flight."""

    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions

    def refused(self, run: Run, flight: Flight, refusal: SendRefused, now: float) -> None:
        conditions, retry_at = self._conditions, now + refusal.retry_in_s
        flight.refused = True
        if run.pipeline.holds(flight):
            run.pipeline.rewind(flight.order.first_turn)
        if flight.order.route is Route.PLAIN:
            conditions.next_send_at = max(conditions.next_send_at, retry_at)
        elif refusal.throttled:
            conditions.routes.next_bundle_at = retry_at
        else:
            conditions.routes.engine_down()

    def sighted(self, sightings: Iterable[tuple[Run, Flight, Landing]], now: float) -> None:
        pace = self._conditions.pace
        wins: defaultdict[int, Counter[Pubkey]] = defaultdict(Counter)
        for run, flight, landing in sightings:
            if flight.landed_slot is not None:
                continue
            self._conditions.floor.landed()
            if flight.tactic is Tactic.SCOUT:
                earliest_slot = flight.read_slot + 1 + int(pace.delay_slots)
                run.rivals.scouted(waited=landing.slot > earliest_slot)
            if landing.succeeded:
                read_at = run.read_at if run.read_at and run.slot == landing.slot else now
                pace.seen(read_at - flight.first_sent_at, led=flight.led)
            if landing.succeeded and flight.order.route is Route.PLAIN:
                wins[landing.slot][flight.order.wallet] += 1
        for slot in sorted(wins):
            pace.landed(slot, max(wins[slot].values()), wins[slot].total())

    def won(self, run: Run, flight: Flight, slot: int) -> None:
        order, conditions = flight.order, self._conditions
        flight.landed_slot, flight.succeeded = slot, True
        run.won(flight, slot)
        if flight.counted:
            return
        flight.counted, flight.staked = True, False
        if not flight.raced:
            flight.raced = True
            run.bidder.raced(raised=flight.raised, won=True)
        profit = order.reward_lamports - order.cost_lamports
        self._score_route(run, flight, profit)
        if run.sponsored:
            profit = max(profit, order.fee_lamports)
        for standing in (run.standing, conditions.opener(order.opener)):
            standing.won(profit, order.fee_lamports, conditions.pace.depth)
        if order.route is Route.PLAIN:
            run.pipeline.window = min(run.pipeline.window + 1, 2 * conditions.pace.depth)

    def failed(
        self, run: Run, flight: Flight, landing: Landing, outcome: Outcome, now: float
    ) -> None:
        order = flight.order
        flight.landed_slot, flight.succeeded = landing.slot, False
        head_is_behind = run.slot < landing.slot and not run.stopped
        if flight.counted or (head_is_behind and not landing.confirmed):
            return
        flight.counted = True
        self._score_route(run, flight, -order.fee_lamports)
        if outcome in (Outcome.EARLY, Outcome.DUPLICATE) and not flight.tactic:
            # The link's doing. It narrows the pipeline, but is no reason to shun run or opener.
            run.standing.net_lamports -= order.fee_lamports * flight.staked
            flight.staked = False
        self._charge(run, flight, now)
        if outcome is Outcome.LOST:
            self._beaten(run, flight)
        elif outcome is Outcome.FAILED and run.stopped:
            ended_by_itself = run.head.state in (RunState.COMPLETE, RunState.STARVED)
            if not ended_by_itself and run.standing.net_lamports < 0:
                self._conditions.opener(order.opener).strike(flight.first_sent_at, now)
        elif outcome is Outcome.FAILED and flight.generation == run.plan.generation:
            refused_sections = landing.error_code == ProgramError.INVALID_WEIGHTS
            run.replan(Doubt.MISMATCH if refused_sections else Doubt.COMPUTE)
            run.standing.strike(flight.first_sent_at, now)
        if run.pipeline.holds(flight):
            run.pipeline.remove(flight)
            if order.first_turn >= run.head.turns:
                self._gap(run, flight, outcome, now)

    def missing(self, run: Run, flight: Flight, slot: int, now: float) -> None:
        if flight.landed_slot is not None and slot >= flight.landed_slot:
            flight.landed_slot, flight.succeeded = None, False  # its fork died
        flight.missing_slot = slot
        turn = flight.order.first_turn
        passed = flight.passed_slot is not None and flight.passed_slot <= slot
        if passed and turn < run.head.turns and not run.is_ours(turn):
            # It may wait behind a better-paying rival for a long time before it is charged.
            self._beaten(run, flight)
            self._charge(run, flight, now)
            for companion in flight.companions:
                if other := run.flights.get(companion.nonce):
                    run.pipeline.remove(other)
                    run.pipeline.rewind(companion.first_turn)

    def _score_route(self, run: Run, flight: Flight, profit_lamports: int) -> None:
        unit_lamports = max(run.head.turn_reward, flight.order.fee_lamports, 1)
        self._conditions.routes.earned(flight.order.route, profit_lamports / unit_lamports)

    def _gap(self, run: Run, flight: Flight, outcome: Outcome, now: float) -> None:
        run.pipeline.rewind(flight.order.first_turn)
        if not run.pipeline.broke(flight, now):
            return
        run.pipeline.rewind(run.head.turns)
        if outcome is not Outcome.EARLY or flight.generation != run.plan.generation:
            return
        if flight.tactic:
            run.rivals.overshot(flight.tactic)
        elif not run.rivals.pipelining(run.slot):
            self._conditions.gap(reordered=flight.order.first_turn == run.head.turns)

    def _beaten(self, run: Run, flight: Flight) -> None:
        if flight.raced:
            return
        flight.raced = True
        if not flight.tactic:  # a chase loses its first turns at any price
            run.bidder.raced(raised=flight.raised, won=False)
        run.rivals.taken(flight.passed_slot or run.slot, flight.order.turn_count)

    def _charge(self, run: Run, flight: Flight, now: float) -> None:
        if flight.staked:
            flight.staked, fee = False, flight.order.fee_lamports
            for standing in (run.standing, self._conditions.opener(flight.order.opener)):
                standing.paid(fee, flight.first_sent_at, now, run.chase_fees)
