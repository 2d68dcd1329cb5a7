"""Updates the link, the rivals and the run's back-off from each turn's outcome."""

from dataclasses import dataclass

from cranker.curta import ProgramError, RunState
from cranker.engine.flight import Flight, State
from cranker.engine.floor import rank_at
from cranker.engine.line import Line
from cranker.engine.link import Link
from cranker.engine.rests import Backoffs
from cranker.engine.risk import Risk
from cranker.engine.run import Run
from cranker.engine.wallets import Wallets
from cranker.model.actions import Doubt
from cranker.model.events import Landing
from cranker.model.records import Outcome

_FULL_SHARE = 0.85  # of the usual slot; small turns make that one or two more than a full one


@dataclass(slots=True)
class Verdicts:
    """Acts on a status once, when its flight changes state: statuses repeat until confirmed."""

    link: Link
    backoffs: Backoffs
    risk: Risk
    wallets: Wallets
    gap_at: float = 0.0  # the read that showed the last gap which the link learnt from

    def won(self, run: Run, line: Line, flight: Flight, slot: int) -> None:
        run.won(flight, slot)
        if flight.state is State.WON:
            return
        order = flight.order
        self._landed(line, flight, State.WON, slot)
        line.won = True
        profit = order.reward_lamports - order.cost_lamports
        self.link.score(order, profit)
        if not line.bundled:
            self.link.won(flight)
        if run.sponsored:
            profit = max(profit, order.fee_lamports)
        for key in run.backoff_keys:
            self.backoffs.won(key, profit, order.fee_lamports)

    def failed(
        self, run: Run, line: Line, flight: Flight, landing: Landing, outcome: Outcome, now: float
    ) -> None:
        if flight.state is State.JUDGED:
            return
        self._landed(line, flight, State.FAILED, landing.slot)
        if run.slot < landing.slot and not (run.stopped or landing.confirmed):
            return  # the head has yet to show who took the turn
        flight.state = State.JUDGED
        self.link.score(flight.order, -flight.order.fee_lamports)
        self._charge(run, flight, outcome, now)
        if landing.failed_transfer:
            self._unpaid(run, line, flight, landing.slot, now)
        elif outcome is Outcome.LOST:
            self._beaten(run, flight)
        elif outcome is Outcome.FAILED:
            self._faulty(run, flight, landing.error_code, now)
        if run.line is line and flight in line.flights:
            run.end_line(broken=True)
        run.verdict_slot = -1
        led = flight.order.first_turn == line.first_turn
        run.rivals.overshot |= led and outcome is Outcome.EARLY
        # In a full slot it is the leader that lets a small turn's room go to the wrong one.
        full = line.passed >= _FULL_SHARE * self.link.pace.wallet.per_slot
        news = flight.first_sent_at >= self.gap_at  # all in flight together make one gap
        if outcome is Outcome.EARLY and news and not (line.blamed or full):
            line.blamed, self.gap_at = True, run.read_at or now
            self.link.gap(flight)

    def missing(self, run: Run, line: Line, flight: Flight, slot: int) -> None:
        if flight.landed_slot is not None and slot >= flight.landed_slot:
            flight.landed_slot, flight.state = None, State.DUE  # its fork died
        passed = flight.pending and flight.passed_slot is not None and flight.passed_slot <= slot
        turn = flight.order.first_turn
        if passed and turn < run.head.turns and turn not in run.win_slots:
            self._beaten(run, flight)
            if line.bundled and run.line is line:
                run.end_line()  # the rest of its bundle cannot land without it

    def _landed(self, line: Line, flight: Flight, state: State, slot: int) -> None:
        flight.state, flight.landed_slot = state, slot
        if line.bundled:
            self.link.floor.moved()
        else:
            rank = rank_at(flight.order.price_microlamports, line.ladder.shape.compute_limit)
            self.link.floor.landed(slot, rank)

    def _charge(self, run: Run, flight: Flight, outcome: Outcome, now: float) -> None:
        fee, by_link = flight.order.fee_lamports, outcome in (Outcome.EARLY, Outcome.DUPLICATE)
        # The link's faults are no reason to shun an opener's other runs.
        for key in run.backoff_keys[: 1 if by_link else 2]:
            if self.backoffs.paid(key, fee, run.racing_fees):
                self.backoffs.strike(key, flight.first_sent_at, now)

    def _unpaid(self, run: Run, line: Line, flight: Flight, slot: int, now: float) -> None:
        """Its turns ran and its transfer failed: they paid nothing, unless this finds a cause."""
        order = flight.order
        other_run = run.closed or run.head.turn_reward * order.turn_count != order.reward_lamports
        wallet_emptied = self.wallets.balances[order.wallet] < (self.wallets.rent_lamports or 0)
        # A surplus of over a fee may have been spent since it was read, by turns that overtook it.
        collecting = -order.kept_lamports > order.fee_lamports
        failures = (f for f in line.flights if f.state in (State.FAILED, State.JUDGED))
        overtaken = any(f.landed_slot and f.landed_slot < slot for f in failures)
        if other_run or wallet_emptied or (collecting and (run.failures > 1 or overtaken)):
            return
        if collecting and not self.backoffs[run.key].strikes:
            self.backoffs.strike(run.key, flight.first_sent_at, now)
        else:
            self.risk.unpaid = True

    def _faulty(self, run: Run, flight: Flight, error_code: int | None, now: float) -> None:
        run_key, opener_key = run.backoff_keys
        if run.stopped:
            ended_by_itself = run.head.state in (RunState.COMPLETE, RunState.STARVED)
            if not ended_by_itself and self.backoffs[run_key].net_lamports < 0:
                self.backoffs.strike(opener_key, flight.first_sent_at, now)
        elif flight.generation == run.plan.generation:
            refused_sections = error_code == ProgramError.INVALID_WEIGHTS
            run.plan.restart(Doubt.MISMATCH if refused_sections else Doubt.COMPUTE)
            self.backoffs.strike(run_key, flight.first_sent_at, now)

    def _beaten(self, run: Run, flight: Flight) -> None:
        if not flight.beaten:
            flight.beaten = True
            run.rivals.took(flight.passed_slot or run.slot, {flight.order.first_turn: 1})
