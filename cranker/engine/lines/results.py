"""What the statuses say of each transaction: its booking, and whom a failure is blamed on."""

from collections.abc import Collection
from math import inf

from msgspec import Struct
from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.curta import ProgramError, RunState
from cranker.engine import tuning
from cranker.engine.lines.errands import Errands
from cranker.engine.lines.line import Flight
from cranker.engine.lines.outcomes import classify, surely_early
from cranker.engine.money.purse import Purse
from cranker.engine.runs.backoffs import Backoffs
from cranker.engine.runs.history import Circumstances
from cranker.engine.runs.run import Run
from cranker.engine.windows.record import Record
from cranker.model.actions import Action, Book, Doubt
from cranker.model.events import Landing, Lapsed, StatusesRead
from cranker.model.records import Booking, Order, Outcome, Signed


class _Turn(Struct, frozen=True):
    """A transaction of one of this process's lines."""

    order: Order
    run: Run
    generation: int  # of the plan that it came from
    ordered_at: float
    ahead: Flight | None  # in its line
    judged: bool = False  # statuses repeat until they are confirmed


class Failures(Struct, frozen=True):
    missed: list[tuple[Flight, int]]  # were lost or late, and left a gap in this slot
    spoilt: set[int]  # the nonces of those that failed while their turns were still to be had


class Results:
    def __init__(
        self,
        purse: Purse,
        backoffs: Backoffs,
        record: Record,
        errands: Errands,
        actions: list[Action],
    ) -> None:
        self._purse, self._backoffs, self._record = purse, backoffs, record
        self._errands, self._actions = errands, actions
        self._turns: dict[int, _Turn] = {}  # by nonce
        self._early_codes: frozenset[int] = frozenset()
        self._failed_at: dict[Pubkey, float] = {}  # by payer, other than at the transfer

    def expect(self, order: Order, run: Run, ahead: Flight | None, now: float) -> None:
        self._turns[order.nonce] = _Turn(order, run, run.plan.generation, now, ahead)
        run.ordered(order)

    def withdrawn(self, nonces: Collection[int], now: float) -> None:
        for nonce in nonces:
            self._errands.ended(nonce, now)
            self._purse.withdraw(nonce)
            self._forget(nonce)

    def lapsed(self, lapse: Lapsed, now: float) -> None:
        self._errands.ended(lapse.signed.order.nonce, now)
        self._book(lapse.signed, Outcome.EXPIRED if lapse.proved else Outcome.UNKNOWN, None, now)

    def read(self, statuses: StatusesRead, now: float) -> Failures:
        """Wins are taken first, since they are what tells a failure's cause."""
        landings = sorted(statuses.landings, key=lambda each: (not each.succeeded, each.slot))
        for landing in landings:
            order = landing.signed.order
            self._purse.fuses.spent(order)
            if landing.confirmed:  # until then its block may die
                self._errands.ended(order.nonce, now, failed=not landing.succeeded)
            if not (landing.succeeded or landing.failed_transfer):
                self._failed_at[order.payer] = now
            if (turn := self._turns.get(order.nonce)) and landing.succeeded:
                self._won(turn, landing.slot)
            elif landing.error_code and surely_early(order.first_turn, self._seen(landing)):
                self._early_codes |= {landing.error_code}
        early, spoilt = {}, set()
        for landing in landings:
            turn = None if landing.succeeded else self._turns.get(landing.signed.order.nonce)
            outcome = self._failed(turn, landing, now) if turn else None
            if outcome in (Outcome.EARLY, Outcome.FAILED):
                spoilt.add(landing.signed.order.nonce)
            if outcome is Outcome.EARLY and turn and turn.ahead:
                early[turn.ahead] = landing.slot
        for turn in filter(None, map(self._turns.get, statuses.missing)):
            turn.run.history.did_not_win(turn.order, statuses.slot)
        for landing in sorted(landings, key=lambda each: each.slot):
            if landing.confirmed:
                self._book(landing.signed, self._outcome(landing), landing.slot, now)
        failed = {each.signed.order.nonce for each in landings if not each.succeeded}
        missed = [(ahead, slot) for ahead, slot in early.items() if ahead.order.nonce not in failed]
        return Failures(missed, spoilt)

    def unpaid(self, bookings: Collection[Booking], now: float) -> None:
        """An audit missed a reward among these. Tried alone, each run will show if it pays."""
        for booking in bookings:
            self._backoffs.strike((booking.signed.order.opener, None), now, now)

    def _won(self, turn: _Turn, slot: int) -> None:
        order, run = turn.order, turn.run
        run.won(order, slot)
        if not self._judge(turn):
            return
        profit = order.reward_lamports - order.cost_lamports
        self._record.count(slot, landed_turns=order.turn_count, profit_lamports=profit)
        for key in run.backoff_keys:
            worth = max(profit, order.fee_lamports) if run.sponsored else profit
            self._backoffs.won(key, worth, order.fee_lamports)

    def _failed(self, turn: _Turn, landing: Landing, now: float) -> Outcome | None:
        """Returns its outcome, the first time that this can be told."""
        order, run = turn.order, turn.run
        run.history.did_not_win(order, max(landing.slot, run.slot))
        if run.slot < landing.slot and not (run.stopped or landing.confirmed):
            return None  # the head has yet to show who took the turn
        if not self._judge(turn):
            return None
        outcome = self._outcome(landing)
        self._record.count(landing.slot, profit_lamports=-order.fee_lamports)
        room_lamports = self._purse.float_room_lamports(sponsored=run.sponsored, now=now)
        racing_fees = run.racing_fees(room_lamports // order.fee_lamports)
        # The link's faults are no reason to shun an opener's other runs.
        for key in run.backoff_keys[: 1 if outcome in (Outcome.EARLY, Outcome.DUPLICATE) else 2]:
            gone = self._backoffs.paid(key, order.fee_lamports, racing_fees)
            # However small the limit, one run or opener must leave most of it to the others.
            if gone or -self._backoffs[key].net_lamports > tuning.CHASES * room_lamports:
                self._backoffs.strike(key, turn.ordered_at, now)
        if outcome is Outcome.EARLY and turn.ahead is None and run.raced:
            run.rivals.overshoot()
        if outcome is Outcome.FAILED:
            self._faulty(turn, landing, now)
        return outcome

    def _faulty(self, turn: _Turn, landing: Landing, now: float) -> None:
        """It failed in its right place, so the run, its opener or the plan is to blame."""
        order, run = turn.order, turn.run
        run_key, opener_key = run.backoff_keys
        if run.stopped:
            ended_by_itself = run.head.state in (RunState.COMPLETE, RunState.STARVED)
            if (run.closed or not ended_by_itself) and self._backoffs[run_key].net_lamports < 0:
                self._backoffs.strike(opener_key, turn.ordered_at, now)
        elif landing.failed_transfer and self._surplus_was_spent(turn):
            return
        elif turn.generation == run.plan.generation:
            refused_sections = landing.error_code == ProgramError.INVALID_WEIGHTS
            run.plan.restart(Doubt.MISMATCH if refused_sections else Doubt.COMPUTE)
            self._backoffs.strike(run_key, turn.ordered_at, now)
            if landing.failed_transfer:
                self._purse.unpaid.missed(order.opener, landing.slot, now)

    def _surplus_was_spent(self, turn: _Turn) -> bool:
        """Whether other failures took what it would have handed in, beyond its own profit."""
        failed_at = self._failed_at.get(turn.order.payer, -inf)
        return turn.order.kept_lamports < 0 and failed_at >= turn.ordered_at

    def _judge(self, turn: _Turn) -> bool:
        """True the first time."""
        self._turns[turn.order.nonce] = replace(turn, judged=True)
        return not turn.judged

    def _seen(self, landing: Landing) -> Circumstances:
        order = landing.signed.order
        turn = self._turns.get(order.nonce)
        return turn.run.circumstances(order.first_turn, landing.slot) if turn else Circumstances()

    def _outcome(self, landing: Landing) -> Outcome:
        if landing.succeeded:
            return Outcome.WON
        if landing.failed_transfer:
            return Outcome.FAILED
        turn, seen = landing.signed.order.first_turn, self._seen(landing)
        return classify(turn, landing.slot, landing.error_code, seen, self._early_codes)

    def _book(self, signed: Signed, outcome: Outcome, slot: int | None, now: float) -> None:
        if signed.order.nonce in self._purse:
            self._actions.append(Book(self._purse.book(signed, outcome, slot, now)))
            self._forget(signed.order.nonce)

    def _forget(self, nonce: int) -> None:
        if turn := self._turns.pop(nonce, None):
            turn.run.ended(turn.order)
