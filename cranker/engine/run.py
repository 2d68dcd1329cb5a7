"""All that the engine knows of one run."""

from collections import deque
from math import inf

from solders.pubkey import Pubkey

from cranker.curta import RunHead, RunState
from cranker.engine.backoff import Standing
from cranker.engine.bidding import Bidder
from cranker.engine.outcomes import Circumstances
from cranker.engine.pipeline import Flight, Pipeline
from cranker.engine.plan import Plan
from cranker.engine.rivals import Rivals
from cranker.model.actions import Doubt
from cranker.model.reasons import Reason
from cranker.model.records import RunKey

STAKE_FEES = 12

_MAX_STRIKES = 8  # a rest of nearly two hours
_DEFENDED_SLOTS = 50
# Overtaking a rival's pipeline takes over two slots of sends before the first win shows.
_CHASE_STAKE_SLOTS = 2.4
_MAX_CHASE_FEES = 40
_REMEMBERED_READS = 256
_REMEMBERED_WINS = 2048


class Run:
    def __init__(self, address: Pubkey, head: RunHead, slot: int, *, sponsored: bool) -> None:
        self.key = RunKey(address, head.opened_slot)
        self.head = head
        self.slot = slot
        self.sponsored = sponsored
        self.closed = False
        self.refusal: Reason | None = Reason.PLANNING  # from the head alone
        self.reason: Reason | None = Reason.PLANNING  # as last announced
        self.active = False  # watched at every slot, planned and, if all is well, turned
        self.read_at: float | None = None  # None until it has been read while active
        self.moved_turns = 0  # between the last two reads
        self.rest_until = -inf
        self.rest_reason = Reason.BACKED_OFF
        self.outbid_count = 0
        self.plan = Plan()
        self.pipeline = Pipeline()
        self.rivals = Rivals()
        self.bidder = Bidder()
        self.standing = Standing(STAKE_FEES, _MAX_STRIKES)
        self.flights: dict[int, Flight] = {}  # by nonce
        self._reads = deque([(slot, head.turns)], maxlen=_REMEMBERED_READS)
        self._win_slots: dict[int, int] = {}

    @property
    def worth(self) -> tuple[bool, int]:
        return self.sponsored, self.head.turn_reward

    @property
    def stopped(self) -> bool:
        return self.closed or self.head.state is not RunState.RUNNING

    @property
    def outpaced(self) -> bool:
        """Whether a rival's pipeline is moving the head. A head that stands still has none."""
        return self.moved_turns > 0 and self.rivals.pipelining(self.slot)

    @property
    def defending(self) -> bool:
        """Whether we are keeping out a rival that we outbid. Easing off shows if it has gone."""
        return self.bidder.raised and self.slot - self.rivals.last_slot < _DEFENDED_SLOTS

    @property
    def chase_fees(self) -> int:
        """The stake against a pipeline. Less would leave a hole in our line just as it wins."""
        if not self.rivals.pipelining(self.slot):
            return 0
        return min(_MAX_CHASE_FEES, int(_CHASE_STAKE_SLOTS * self.rivals.most_turns_per_slot))

    def see(self, head: RunHead, slot: int) -> None:
        """Take a newer head. It is believed even with fewer turns: that is a fork."""
        before, slots = self.head, slot - self.slot
        self.head, self.slot = head, slot
        self.moved_turns = head.turns - before.turns
        self._reads.append((slot, head.turns))
        for flight in list(self.pipeline.line.values()):
            if flight.order.nonce not in self.flights and not flight.won_after(slot):
                self.pipeline.remove(flight)
        self.rivals.moved(max(0, self.moved_turns), slots)
        if self.rest_reason in (Reason.WOULD_FAIL, Reason.UNDERFUNDED) and (
            self.moved_turns or head.budget_deposited != before.budget_deposited
        ):
            self.rest_until = -inf
        if self.moved_turns < 0:
            self._win_slots = {t: s for t, s in self._win_slots.items() if t < head.turns}
            self.pipeline.rewind(head.turns)
            self.plan.restart(Doubt.MOVED)
        elif self.moved_turns:
            self._note_passed(before.turns, slots)
        if self.plan.stranded(head):
            self.replan(Doubt.MOVED)
        self.check_plan()

    def check_plan(self) -> None:
        if doubt := self.plan.doubt(self.head):
            self.replan(doubt)

    def replan(self, doubt: Doubt | None) -> None:
        self.plan.restart(doubt)
        self.pipeline.rewind(self.head.turns)

    def rest(self, reason: Reason, until: float) -> None:
        self.rest_reason, self.rest_until = reason, until

    def won(self, flight: Flight, slot: int) -> None:
        for turn in range(flight.order.first_turn, flight.order.end_turn):
            self._win_slots[turn] = slot
        while len(self._win_slots) > _REMEMBERED_WINS:
            del self._win_slots[next(iter(self._win_slots))]

    def is_ours(self, turn: int) -> bool:
        return turn in self._win_slots

    def circumstances(self, turn: int, slot: int) -> Circumstances:
        before = after = None
        for read_slot, turns in reversed(self._reads):
            if read_slot < slot:
                before = turns
                break
            after = turns
        if after is None and self.stopped:
            after = self.head.turns
        stopped = self.stopped and after == self.head.turns
        if self._win_slots.get(turn - 1, slot) < slot:
            before = max(before or 0, turn)
        if after is None and self._win_slots.get(turn + 1, inf) <= slot:
            after = turn + 2
        our_win_slot = self._win_slots.get(turn)
        return Circumstances(before, after, stopped, our_win_slot, self.rivals.contested(self.slot))

    def _note_passed(self, from_turn: int, slots: int) -> None:
        """Turns that none of our transactions named were surely a rival's."""
        ours: set[int] = set()
        for flight in self.flights.values():
            order = flight.order
            if order.first_turn < self.head.turns and order.end_turn > from_turn:
                ours.update(range(max(from_turn, order.first_turn), order.end_turn))
                if flight.passed_slot is None:
                    flight.passed_slot = self.slot
                if order.end_turn > self.head.turns and self.pipeline.holds(flight):
                    # A rival took part of a pack, so the rest of it is a gap.
                    self.pipeline.remove(flight)
                    self.pipeline.rewind(self.head.turns)
        ours.update(turn for turn in self._win_slots if turn >= from_turn)
        if theirs := self.moved_turns - sum(turn < self.head.turns for turn in ours):
            self.rivals.taken(self.slot, theirs / slots)
