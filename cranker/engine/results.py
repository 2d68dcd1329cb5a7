"""What became of our transactions: the bookings, and what each result teaches."""

from collections import Counter, defaultdict

from solders.pubkey import Pubkey

from cranker.curta import ProgramError, RunState
from cranker.engine.actions import Book, Doubt
from cranker.engine.conditions import Conditions
from cranker.engine.events import Landing, Lapsed, SendRefused, StatusesRead
from cranker.engine.outcomes import Circumstances, classify, surely_early
from cranker.engine.pipeline import Flight
from cranker.engine.records import Booking, Order, Outcome, Route, Signed
from cranker.engine.rivals import Tactic
from cranker.engine.run import Run


class Results:
    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions
        self._runs: dict[int, Run] = {}  # by nonce; a run outlives its account while in here
        self._others: dict[int, Order] = {}  # settles, and what an earlier process left
        self._early_codes: frozenset[int] = frozenset()

    def __len__(self) -> int:
        return len(self._runs) + len(self._others)

    def __contains__(self, nonce: int) -> bool:
        return nonce in self._runs or nonce in self._others

    def expect(self, order: Order, run: Run | None) -> None:
        if run is None:
            self._others[order.nonce] = order
        else:
            self._runs[order.nonce] = run

    def withdrawn(self, nonce: int, now: float) -> None:
        if order := self._forget(nonce, never_landed=True):
            self._conditions.purse.release(order)
            # Whatever stopped the signing will not have mended at once.
            self._conditions.next_send_at = now + self._conditions.pace.slot_s

    def refused(self, refusal: SendRefused, now: float) -> None:
        conditions, retry_at = self._conditions, now + refusal.retry_in_s
        for nonce in refusal.nonces:
            if (run := self._runs.get(nonce)) is None:
                continue
            flight = run.flights[nonce]
            flight.refused = True
            if run.pipeline.holds(flight):
                run.pipeline.rewind(flight.order.first_turn)
            if flight.order.route is Route.PLAIN:
                conditions.next_send_at = max(conditions.next_send_at, retry_at)
            elif refusal.throttled:
                conditions.routes.next_bundle_at = retry_at
            else:
                conditions.routes.engine_down()

    def lapsed(self, lapsed: Lapsed, now: float) -> list[Book]:
        outcome = Outcome.EXPIRED if lapsed.proved else Outcome.UNKNOWN
        return self._book(lapsed.signed, outcome, None, now)

    def read(self, statuses: StatusesRead, now: float) -> list[Book]:
        landings = [each for each in statuses.landings if each.signed.order.nonce in self]
        self._measure([landing for landing in landings if self._is_news(landing)], now)
        for landing in landings:
            if landing.succeeded:
                self._succeeded(landing)
            elif landing.error_code is not None and self._surely_early(landing):
                self._early_codes |= {landing.error_code}
        outcomes = {landing: self._outcome(landing) for landing in landings}
        for landing in sorted(landings, key=lambda each: each.signed.order.first_turn):
            if not landing.succeeded:
                self._failed(landing, outcomes[landing], now)
        for nonce in statuses.missing:
            if run := self._runs.get(nonce):
                self._missing(run, run.flights[nonce], statuses.slot, now)
        confirmed = sorted(
            (landing for landing in landings if landing.confirmed),
            key=lambda landing: (landing.slot, not landing.succeeded),
        )
        return [b for c in confirmed for b in self._book(c.signed, outcomes[c], c.slot, now)]

    def _is_news(self, landing: Landing) -> bool:
        run = self._runs.get(landing.signed.order.nonce)
        return run is not None and run.flights[landing.signed.order.nonce].landed_slot is None

    def _measure(self, news: list[Landing], now: float) -> None:
        """What first sightings show of the link, whoever won."""
        pace = self._conditions.pace
        wins: defaultdict[int, Counter[Pubkey]] = defaultdict(Counter)
        for landing in news:
            order = landing.signed.order
            run = self._runs[order.nonce]
            self._conditions.floor.landed()
            flight = run.flights[order.nonce]
            if flight.tactic is Tactic.SCOUT:
                run.rivals.scouted(
                    waited=landing.slot > flight.read_slot + 1 + int(pace.delay_slots)
                )
            if landing.succeeded:
                read_at = run.read_at if run.read_at and run.slot == landing.slot else now
                pace.seen(read_at - flight.first_sent_at, led=flight.led)
            if landing.succeeded and order.route is Route.PLAIN:
                wins[landing.slot][order.wallet] += 1
        for slot in sorted(wins):
            pace.landed(slot, max(wins[slot].values()), wins[slot].total())

    def _circumstances(self, landing: Landing) -> Circumstances:
        order = landing.signed.order
        run = self._runs.get(order.nonce)
        return run.circumstances(order.first_turn, landing.slot) if run else Circumstances()

    def _surely_early(self, landing: Landing) -> bool:
        return surely_early(landing.signed.order.first_turn, self._circumstances(landing))

    def _outcome(self, landing: Landing) -> Outcome:
        if landing.succeeded:
            return Outcome.WON
        turn, seen = landing.signed.order.first_turn, self._circumstances(landing)
        return classify(turn, landing.slot, landing.error_code, seen, self._early_codes)

    def _succeeded(self, landing: Landing) -> None:
        order, conditions = landing.signed.order, self._conditions
        if (run := self._runs.get(order.nonce)) is None:
            return
        flight = run.flights[order.nonce]
        flight.landed_slot, flight.succeeded = landing.slot, True
        run.won(flight, landing.slot)
        if flight.counted:
            return
        flight.counted, flight.staked = True, False
        if not flight.raced:
            flight.raced = True
            run.bidder.raced(raised=flight.raised, won=True)
        profit = order.reward_lamports - order.cost_lamports
        conditions.routes.earned(
            order.route, profit / max(run.head.turn_reward, order.fee_lamports)
        )
        if run.sponsored:
            profit = max(profit, order.fee_lamports)
        for standing in (run.standing, conditions.opener(order.opener)):
            standing.won(profit, order.fee_lamports, conditions.pace.depth)
        if order.route is Route.PLAIN:
            run.pipeline.window = min(run.pipeline.window + 1, 2 * conditions.pace.depth)

    def _failed(self, landing: Landing, outcome: Outcome, now: float) -> None:
        order, conditions = landing.signed.order, self._conditions
        if (run := self._runs.get(order.nonce)) is None:
            return
        flight = run.flights[order.nonce]
        flight.landed_slot, flight.succeeded = landing.slot, False
        head_is_behind = run.slot < landing.slot and not run.stopped
        if flight.counted or (head_is_behind and not landing.confirmed):
            return
        flight.counted = True
        fee = order.fee_lamports
        conditions.routes.earned(order.route, -fee / max(run.head.turn_reward, fee))
        if outcome in (Outcome.EARLY, Outcome.DUPLICATE) and not flight.tactic:
            # The link's doing. It narrows the pipeline, but is no reason to shun run or opener.
            run.standing.net_lamports -= fee * flight.staked
            flight.staked = False
        self._charge(run, flight, now)
        if outcome is Outcome.LOST:
            self._beaten(run, flight)
        elif outcome is Outcome.FAILED and run.stopped:
            if run.head.state is not RunState.COMPLETE and run.standing.net_lamports < 0:
                conditions.opener(order.opener).strike(flight.first_sent_at, now)
        elif outcome is Outcome.FAILED and flight.generation == run.plan.generation:
            refused_sections = landing.error_code == ProgramError.INVALID_WEIGHTS
            run.replan(Doubt.MISMATCH if refused_sections else Doubt.COMPUTE)
            run.standing.strike(flight.first_sent_at, now)
        if run.pipeline.holds(flight):
            run.pipeline.remove(flight)
            if order.first_turn >= run.head.turns:
                self._gap(run, flight, outcome, now)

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
            self._conditions.pace.broke(reordered=flight.order.first_turn == run.head.turns)

    def _missing(self, run: Run, flight: Flight, slot: int, now: float) -> None:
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
                standing.paid(fee, flight.first_sent_at, now, chasing=bool(flight.tactic))

    def _book(self, signed: Signed, outcome: Outcome, slot: int | None, now: float) -> list[Book]:
        order = signed.order
        if self._forget(order.nonce, never_landed=slot is None) is None:
            return []
        won = outcome is Outcome.WON
        booking = Booking(
            signed,
            outcome,
            slot,
            fee_lamports=0 if slot is None else order.fee_lamports,
            tip_lamports=order.tip_lamports if won else 0,
            reward_lamports=order.reward_lamports if won else 0,
            booked_at=now,
        )
        self._conditions.purse.book(booking, now)
        return [Book(booking)]

    def _forget(self, nonce: int, *, never_landed: bool) -> Order | None:
        if (run := self._runs.pop(nonce, None)) is None:
            return self._others.pop(nonce, None)
        flight = run.flights.pop(nonce)
        if never_landed and run.pipeline.holds(flight):
            run.pipeline.rewind(flight.order.first_turn)
        run.pipeline.remove(flight)
        return flight.order
