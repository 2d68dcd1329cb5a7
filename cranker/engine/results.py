"""Every transaction that is not yet booked, and the booking that ends each."""

from cranker.engine.conditions import Conditions
from cranker.engine.lessons import Lessons
from cranker.engine.outcomes import Circumstances, classify, surely_early
from cranker.engine.run import Run
from cranker.model.actions import Book
from cranker.model.events import Landing, Lapsed, SendRefused, StatusesRead
from cranker.model.records import Booking, Order, Outcome, Signed


class Results:
    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions
        self._lessons = Lessons(conditions)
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
            retry_at = now + self._conditions.pace.slot_s
            self._conditions.next_send_at = max(self._conditions.next_send_at, retry_at)

    def refused(self, refusal: SendRefused, now: float) -> None:
        for nonce in refusal.nonces:
            if run := self._runs.get(nonce):
                self._lessons.refused(run, run.flights[nonce], refusal, now)

    def lapsed(self, lapsed: Lapsed, now: float) -> list[Book]:
        outcome = Outcome.EXPIRED if lapsed.proved else Outcome.UNKNOWN
        return self._book(lapsed.signed, outcome, None, now)

    def read(self, statuses: StatusesRead, now: float) -> list[Book]:
        landings = [each for each in statuses.landings if each.signed.order.nonce in self]
        sightings = [
            (run, run.flights[landing.signed.order.nonce], landing)
            for landing in sorted(landings, key=lambda each: each.signed.order.first_turn)
            if (run := self._runs.get(landing.signed.order.nonce))
        ]
        self._lessons.sighted(sightings, now)
        # Wins first: a failure's outcome depends on them, and on the codes of early turns.
        for run, flight, landing in sightings:
            turn = flight.order.first_turn
            if landing.succeeded:
                self._lessons.won(run, flight, landing.slot)
            elif landing.error_code and surely_early(turn, self._circumstances(landing)):
                self._early_codes |= {landing.error_code}
        for run, flight, landing in sightings:
            if not landing.succeeded:
                self._lessons.failed(run, flight, landing, self._outcome(landing), now)
        for nonce in statuses.missing:
            if run := self._runs.get(nonce):
                self._lessons.missing(run, run.flights[nonce], statuses.slot, now)
        confirmed = sorted(
            (landing for landing in landings if landing.confirmed),
            key=lambda landing: (landing.slot, not landing.succeeded),
        )
        return [b for c in confirmed for b in self._book(c.signed, self._outcome(c), c.slot, now)]

    def _circumstances(self, landing: Landing) -> Circumstances:
        order = landing.signed.order
        run = self._runs.get(order.nonce)
        return run.circumstances(order.first_turn, landing.slot) if run else Circumstances()

    def _outcome(self, landing: Landing) -> Outcome:
        if landing.succeeded:
            return Outcome.WON
        turn, seen = landing.signed.order.first_turn, self._circumstances(landing)
        return classify(turn, landing.slot, landing.error_code, seen, self._early_codes)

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
        # A win that no read shows yet keeps its place, or its turn would be sent again.
        if never_landed or not flight.won_after(run.slot):
            run.pipeline.remove(flight)
        return flight.order
