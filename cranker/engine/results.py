"""Every transaction that is not yet booked, and the booking that ends each."""

from cranker.engine.flight import Flight, State
from cranker.engine.line import Line
from cranker.engine.outcomes import Circumstances, classify, surely_early
from cranker.engine.risk import Risk
from cranker.engine.run import Run
from cranker.engine.verdicts import Verdicts
from cranker.engine.wallets import Wallets
from cranker.model.actions import Book
from cranker.model.events import Landing, Lapsed, StatusesRead
from cranker.model.records import Booking, Order, Outcome, Signed

Place = tuple[Run, Line, Flight]


class Results:
    def __init__(self, risk: Risk, wallets: Wallets, verdicts: Verdicts) -> None:
        self._risk, self._wallets, self._verdicts = risk, wallets, verdicts
        self._orders: dict[int, Order] = {}  # by nonce
        # Funding, settles, and what an earlier process left have no place in a line.
        self._places: dict[int, Place] = {}
        self._early_codes: frozenset[int] = frozenset()

    def __len__(self) -> int:
        return len(self._orders)

    def __contains__(self, nonce: int) -> bool:
        return nonce in self._orders

    def expect(self, order: Order, place: Place | None = None) -> None:
        """Hold an order's cost until its result is known."""
        self._orders[order.nonce] = order
        self._risk.hold(order)
        self._wallets.fund(order)
        if place:
            self._places[order.nonce] = place
            place[0].flights[order.nonce] = place[2]

    def withdrawn(self, nonce: int) -> None:
        if order := self._forget(nonce):
            self._risk.release(order)

    def refused(self, nonce: int, *, throttled: bool) -> None:
        if (place := self._places.get(nonce)) and place[2].state in (State.SENT, State.DUE):
            place[2].state = State.THROTTLED if throttled else State.DUE

    def lapsed(self, lapsed: Lapsed, now: float) -> list[Book]:
        outcome = Outcome.EXPIRED if lapsed.proved else Outcome.UNKNOWN
        return self._book(lapsed.signed, outcome, None, now)

    def read(self, statuses: StatusesRead, now: float) -> list[Book]:
        landings = [each for each in statuses.landings if each.signed.order.nonce in self]
        landings.sort(key=lambda landing: landing.signed.order.first_turn)
        placed = [(p, one) for one in landings if (p := self._places.get(one.signed.order.nonce))]
        # Wins first: a failure's outcome depends on them, and on the codes of early turns.
        for place, landing in placed:
            turn = landing.signed.order.first_turn
            if landing.succeeded:
                self._verdicts.won(*place, landing.slot)
            elif landing.error_code and surely_early(turn, self._circumstances(landing)):
                self._early_codes |= {landing.error_code}
        for place, landing in placed:
            if not landing.succeeded:
                self._verdicts.failed(*place, landing, self._outcome(landing), now)
        for nonce in statuses.missing:
            if absent := self._places.get(nonce):
                self._verdicts.missing(*absent, statuses.slot)
        confirmed = [landing for landing in landings if landing.confirmed]
        confirmed.sort(key=lambda landing: (landing.slot, not landing.succeeded))
        return [b for c in confirmed for b in self._book(c.signed, self._outcome(c), c.slot, now)]

    def _circumstances(self, landing: Landing) -> Circumstances:
        order = landing.signed.order
        place = self._places.get(order.nonce)
        return place[0].circumstances(order.first_turn, landing.slot) if place else Circumstances()

    def _outcome(self, landing: Landing) -> Outcome:
        if landing.succeeded:
            return Outcome.WON
        if landing.failed_transfer:
            return Outcome.FAILED
        turn, seen = landing.signed.order.first_turn, self._circumstances(landing)
        return classify(turn, landing.slot, landing.error_code, seen, self._early_codes)

    def _book(self, signed: Signed, outcome: Outcome, slot: int | None, now: float) -> list[Book]:
        order = signed.order
        if self._forget(order.nonce) is None:
            return []
        won = outcome is Outcome.WON
        fee = 0 if slot is None else order.fee_lamports
        tip, reward = (order.tip_lamports, order.reward_lamports) if won else (0, 0)
        booking = Booking(signed, outcome, slot, fee, tip, reward, now)
        self._risk.book(booking, now)
        return [Book(booking)]

    def _forget(self, nonce: int) -> Order | None:
        if place := self._places.pop(nonce, None):
            run, line, flight = place
            del run.flights[nonce]
            if run.line is line and flight.pending and flight in line.flights:
                run.end_line()  # it can no longer land, so neither can those behind it
        if order := self._orders.pop(nonce, None):
            self._wallets.fund(order, -1)
        return order
