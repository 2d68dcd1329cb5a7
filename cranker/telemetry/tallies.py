"""Counters and histograms: what has happened since the daemon started."""

from collections import OrderedDict
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram

from cranker.model.actions import Action, Book
from cranker.model.events import Audited, Event, Landing, Planned, StatusesRead
from cranker.model.records import Booking, Correction, Outcome, Route

LANDING_BUCKETS_S = (0.1, 0.2, 0.4, 0.6, 0.8, 1.2, 1.6, 2.4, 3.2, 6.4, 12.8, 25.6, 60)
LAG_BUCKETS_S = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.25, 1)

# A landing is reported again until it is confirmed, a few slots later.
MAX_LANDINGS_REMEMBERED = 4_096


class Tallies:
    """The Prometheus counters and histograms, updated from events and actions."""

    def __init__(self, registry: CollectorRegistry, started_at: float) -> None:
        self._started_at = started_at

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, registry=registry)

        turns = counter("cranker_turns_total", "Turns sent, by how they ended.", "outcome")
        self._turns = {outcome: turns.labels(outcome.value) for outcome in Outcome}
        transactions = counter(
            "cranker_transactions_total", "Transactions booked, by how they were sent.", "route"
        )
        self._transactions = {route: transactions.labels(route.value) for route in Route}
        self._rewards = counter("cranker_rewards_lamports_total", "Turn rewards received.")
        self._fees = counter("cranker_fees_lamports_total", "Fees paid, base and priority.")
        self._tips = counter("cranker_tips_lamports_total", "Bundle tips paid.")
        self._wasted = counter(
            "cranker_wasted_lamports_total", "Fees and tips of transactions that did not win."
        )
        self._sponsored = counter(
            "cranker_sponsored_loss_lamports_total",
            "What sponsored transactions cost beyond their rewards.",
        )
        self._corrections = counter(
            "cranker_corrections_total", "Bookings changed to follow the chain's record."
        )
        self._unexplained = counter(
            "cranker_unexplained_lamports_total",
            "Falls in a wallet's balance that no transaction accounts for.",
        )
        self._withdrawn = counter(
            "cranker_withdrawn_lamports_total",
            "What left a wallet or its fuses by no transaction of this daemon's.",
        )
        self._paid_out = counter(
            "cranker_paid_out_lamports_total", "Payouts and withdrawals that this daemon sent."
        )
        planned = counter(
            "cranker_planned_turns_total", "Turns whose sections were worked out.", "planner"
        )
        self._planned = {True: planned.labels("rehearsal"), False: planned.labels("probing")}
        self._landing = Histogram(
            "cranker_landing_duration_seconds",
            "Time from signing a transaction to first seeing it in a block.",
            buckets=LANDING_BUCKETS_S,
            registry=registry,
        )
        self.loop_lag = Histogram(
            "cranker_event_loop_lag_seconds",
            "How late the event loop wakes a sleeping task.",
            buckets=LAG_BUCKETS_S,
            registry=registry,
        )
        self._landed: OrderedDict[int, None] = OrderedDict()

    def saw(self, fact: Event | Action, now: float) -> None:
        """`now` is in Unix seconds."""
        match fact:
            case StatusesRead(landings=landings):
                self._time(landings, now)
            case Book(booking):
                self._count(booking)
            case Planned(turns=turns, rehearsed=rehearsed):
                self._planned[rehearsed].inc(len(turns))
            case Audited(corrections=corrections, unexplained_lamports=unexplained):
                self._unexplained.inc(max(0, -unexplained))
                self._withdrawn.inc(fact.withdrawn_lamports)
                for correction in corrections:
                    self._correct(correction)

    def _time(self, landings: Iterable[Landing], now: float) -> None:
        for landing in landings:
            signed = landing.signed
            # One recovered from the journal would measure how long the daemon was down.
            if signed.order.nonce in self._landed or signed.signed_at < self._started_at:
                continue
            self._landed[signed.order.nonce] = None
            if len(self._landed) > MAX_LANDINGS_REMEMBERED:
                self._landed.popitem(last=False)
            self._landing.observe(max(0.0, now - signed.signed_at))

    def _count(self, booking: Booking) -> None:
        order = booking.signed.order
        self._turns[booking.outcome].inc(order.turn_count)
        self._transactions[order.route].inc()
        for counter, lamports in self._amounts(booking).items():
            counter.inc(lamports)

    def _correct(self, correction: Correction) -> None:
        """A counter cannot fall, so only what a correction adds is counted."""
        before, after = correction.before, correction.after
        self._corrections.inc()
        if after.outcome is not before.outcome:
            self._turns[after.outcome].inc(after.signed.order.turn_count)
        counted = self._amounts(before)
        for counter, lamports in self._amounts(after).items():
            counter.inc(max(0, lamports - counted[counter]))

    def _amounts(self, booking: Booking) -> dict[Counter, int]:
        paid = booking.fee_lamports + booking.tip_lamports
        sponsored = booking.signed.order.sponsored
        return {
            self._rewards: booking.reward_lamports,
            self._fees: booking.fee_lamports,
            self._tips: booking.tip_lamports,
            self._paid_out: booking.withdrawn_lamports,
            self._wasted: 0 if booking.outcome is Outcome.WON else paid,
            self._sponsored: max(0, -booking.profit_lamports) if sponsored else 0,
        }
