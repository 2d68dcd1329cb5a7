"""The engine's state for one run."""

from collections import deque
from math import inf

from solders.pubkey import Pubkey

from cranker.curta import RunHead, RunState
from cranker.engine.flight import Flight
from cranker.engine.line import Line
from cranker.engine.outcomes import Circumstances
from cranker.engine.plan import Plan
from cranker.engine.rests import Key, rest_s
from cranker.engine.rivals import Rivals
from cranker.model.actions import Doubt
from cranker.model.reasons import Reason, Slowdown
from cranker.model.records import RunKey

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
        self.slowdown: Slowdown | None = None  # the same
        self.recent: list[tuple[Slowdown | None, int]] = []  # by read: what limited it, what landed
        self.holdup: Slowdown | None = None  # what kept back its latest send
        self.active = False  # watched at every slot, planned and, if all is well, turned
        self.read_at: float | None = None  # None until it has been read while active
        self.active_reads = 0
        self.moved_turns = 0  # between the last two reads
        self.fruitless_reads = 0  # in which rivals turned it, since we last did
        self.rest_until = -inf
        self.rest_reason = Reason.BACKED_OFF
        self.setbacks = 0  # rests since it last won
        self.plan = Plan()
        self.rivals = Rivals()
        self.wallet: Pubkey | None = None
        self.claimed = False  # it has its wallet, or is next once another run's backlog has gone
        self.beside_longer = False  # its wallet has a run whose end is not in sight
        self.served_slot = 0  # when that last began
        self.share = 0  # of its wallet's depth
        self.racing_fees = 0  # that overtaking a pipeline may cost before the first win
        self.failures = 1  # that its fuse may pay for
        self.line: Line | None = None
        self.verdict_slot = -1  # in this slot no line starts until the last one's failure is known
        self.flights: dict[int, Flight] = {}  # all that are not yet booked, by nonce
        self._reads = deque([(slot, head.turns)], maxlen=_REMEMBERED_READS)
        self.win_slots: dict[int, int] = {}

    @property
    def worth(self) -> tuple[bool, int]:
        return self.sponsored, self.head.turn_reward

    @property
    def stopped(self) -> bool:
        return self.closed or self.head.state is not RunState.RUNNING

    @property
    def backoff_keys(self) -> tuple[Key, Key]:
        return self.key, (self.head.opener, None)

    @property
    def in_flight(self) -> int:
        """Transactions ahead of the head."""
        return len(self.line.flights) if self.line else 0

    @property
    def free_turn(self) -> int:
        """The first that is not known to be taken. Statuses can run ahead of the head."""
        turn = self.head.turns
        while turn in self.win_slots:
            turn += 1
        return turn

    def see(self, head: RunHead, slot: int) -> None:
        """Take a newer head. It is believed even with fewer turns: that is a fork."""
        before, slots = self.head, slot - self.slot
        self.head, self.slot = head, slot
        self.moved_turns = head.turns - before.turns
        self._reads.append((slot, head.turns))
        changed = self.moved_turns or head.budget_deposited != before.budget_deposited
        if changed and self.rest_reason in (Reason.WOULD_FAIL, Reason.UNDERFUNDED):
            self.rest_until = -inf
        if self.moved_turns < 0 or self.win_slots.get(head.turns, inf) <= slot:
            self.win_slots = {t: s for t, s in self.win_slots.items() if t < head.turns}
            self.end_line()
        if self.moved_turns < 0 or self.plan.stranded(head):
            self.plan.restart(Doubt.MOVED)
        if self.moved_turns > 0:
            self._note_passed(before.turns, slots)
        if self.rivals.pipelining(slot) or (self.share and self.rivals.contested(slot)):
            self.fruitless_reads += self.active
        self.rivals.review(slot)
        self.check_plan()

    def sizing_up_rivals(self, now: float) -> bool:
        """On coming to a run that others are turning, a slot's look is cheaper than a guess."""
        if self.line:
            return False
        lively = self.head.turns > 0 and self.slot - self.head.last_slot < 2 and not self.flights
        if lively and self.active_reads < 2:
            return True
        return self.rivals.pipelining(self.slot) and self.rivals.awaits_sample(now)

    def check_plan(self) -> None:
        if doubt := self.plan.doubt(self.head):
            self.plan.restart(doubt)

    def end_line(self, *, broken: bool = False) -> None:
        """Stop counting on what is in flight. It may still land, and is still followed."""
        if line := self.line:
            line.blamed |= not broken  # it was our choice, so its failures teach nothing
            if line.fuse:
                line.fuse.release(self.slot, abandoned=self._may_yet_run(line.fuse.address))
            if broken and not line.won:
                self.verdict_slot = self.slot  # it won nothing, and the next may fare no better
        self.line = None

    def rest(self, reason: Reason, now: float) -> None:
        self.setbacks = self.setbacks + 1 if reason is self.rest_reason else 1
        self.rest_reason, self.rest_until = reason, now + rest_s(reason, self.setbacks)
        self.fruitless_reads = 0
        self.rivals.forget()

    def won(self, flight: Flight, slot: int) -> None:
        self.fruitless_reads = self.setbacks = 0
        for turn in range(flight.order.first_turn, flight.order.end_turn):
            self.win_slots[turn] = slot
        while len(self.win_slots) > _REMEMBERED_WINS:
            del self.win_slots[next(iter(self.win_slots))]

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
        if self.win_slots.get(turn - 1, slot) < slot:
            before = max(before or 0, turn)
        if after is None and self.win_slots.get(turn + 1, inf) <= slot:
            after = turn + 2
        our_win_slot = self.win_slots.get(turn)
        return Circumstances(before, after, stopped, our_win_slot, self.rivals.contested(self.slot))

    def _may_yet_run(self, fuse: Pubkey) -> bool:
        """Whether the fuse has one out, other than those whose turns were just seen to pass."""
        signed = (f for f in self.flights.values() if f.order.fuse == fuse)
        return any(f.pending and (f.beaten or not f.passed_slot) for f in signed)

    def _note_passed(self, from_turn: int, slots: int) -> None:
        """Turns that none of our transactions named were surely a rival's."""
        passed = set(range(from_turn, self.head.turns)[-_REMEMBERED_WINS:])
        theirs = passed - self.win_slots.keys()
        for flight in self.flights.values():
            order = flight.order
            if order.first_turn < self.head.turns and order.end_turn > from_turn:
                flight.passed_slot = flight.passed_slot or self.slot
                if flight.pending:
                    theirs.difference_update(range(order.first_turn, order.end_turn))
        if theirs:
            self.rivals.took(self.slot, dict.fromkeys(theirs, 1 / slots))
