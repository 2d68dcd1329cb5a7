"""One run: its head, its plan and its rivals, and whether it is worked on."""

from math import inf

from solders.pubkey import Pubkey

from cranker.curta import RunHead, RunState
from cranker.engine import tuning
from cranker.engine.prices.rivals import Rivals
from cranker.engine.runs.backoffs import Backoffs, Key, rest_s
from cranker.engine.runs.history import Circumstances, History
from cranker.engine.runs.plan import Plan
from cranker.model.actions import Doubt, RunChanged
from cranker.model.constants import MAX_COMPUTE_UNITS
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import Order, RunKey


class Run:
    def __init__(self, address: Pubkey, head: RunHead, slot: int) -> None:
        self.key = RunKey(address, head.opened_slot)
        self.head, self.slot = head, slot
        self.plan, self.rivals, self.history = Plan(), Rivals(), History(slot, head.turns)
        self.sponsored = self.closed = False
        self.refusal: Reason | None = Reason.PLANNING  # from the head alone
        self.reason: Reason | None = Reason.PLANNING  # as last announced
        self.active = False  # watched at every slot, planned and, if all is well, turned
        self.active_reads = 0
        self.read_at = -inf  # while active
        self._orders: dict[int, Order] = {}  # not yet booked, by nonce
        self._fruitless_reads = 0  # in which rivals turned it, since we last did
        self._rest_reason, self._rest_until = Reason.BACKED_OFF, -inf
        self._setbacks = 0  # rests since it last won

    @property
    def stopped(self) -> bool:
        return self.closed or self.head.state is not RunState.RUNNING

    @property
    def backoff_keys(self) -> tuple[Key, Key]:
        return self.key, (self.head.opener, None)

    @property
    def contested(self) -> bool:
        return self.rivals.contested(self.slot)

    @property
    def raced(self) -> bool:
        """Whether a rival is pipelining it."""
        return self.rivals.pipelining(self.slot)

    @property
    def fruitless(self) -> bool:
        return self._fruitless_reads >= tuning.FRUITLESS_READS

    def racing_fees(self, most_failures: int) -> int:
        """That overtaking a pipeline may cost before the first win."""
        return tuning.CHASES * min(self.rivals.failures(self.slot), most_failures) * self.raced

    def worth(
        self, fee_lamports: int, backoffs: Backoffs, *, incumbent: bool
    ) -> tuple[bool, float]:
        """The one order of runs: sponsored first, then by profit for each compute unit."""
        head, plan = self.head, self.plan
        units = plan.units_per_turn or MAX_COMPUTE_UNITS
        profit = max(1, head.turn_reward - fee_lamports * units / MAX_COMPUTE_UNITS) / units
        turns_left = head.budget_remaining // max(1, head.next_turn_cost)
        if plan.end:
            turns_left = plan.end_turn - head.turns
        if turns_left <= tuning.SHORT_RUN_TURNS:
            profit *= tuning.SHORT_RUN_WORTH
        if incumbent:
            profit *= tuning.INCUMBENT_WORTH
        setbacks = self._setbacks + backoffs[self.key].strikes + self.raced
        return self.sponsored, profit / (1 + setbacks)

    def see(self, head: RunHead, slot: int, now: float) -> None:
        """A later slot is believed even with fewer turns: that is a fork."""
        if self.active and (slot > self.slot or not self.active_reads):
            self.read_at, self.active_reads = now, self.active_reads + 1
        if slot == self.slot:
            return
        before, self.head, self.slot = self.head, head, slot
        self.history.read(slot, head.turns, self._orders.values())
        if (head.turns, head.budget_deposited) != (before.turns, before.budget_deposited):
            self.wake_from(Reason.WOULD_FAIL, Reason.UNDERFUNDED)
        if head.turns < before.turns or self.plan.stranded(head):
            self.plan.restart(Doubt.MOVED)
        self.plan.check(head)
        self.rivals.review(slot)
        self._fruitless_reads += self.active and (
            self.raced or (self.contested and bool(self._orders))
        )

    def count_rivals(self) -> dict[int, int]:
        """The turns that are newly known to be rivals', by slot."""
        taken = self.history.take_rivals_turns()
        for (slot, slots), turns in taken.items():
            self.rivals.took(slot, turns / slots)
        return {slot: turns for (slot, _), turns in taken.items()}

    def sizing_up_rivals(self, now: float) -> bool:
        """On coming to a run that others are turning, a look is cheaper than a guess."""
        if self.raced:
            return self.rivals.awaits_sample(now)
        return _is_lively(self.head, self.slot) and not self._orders and self.active_reads < 2

    def turns_spoken_for(self, per_slot: int) -> int:
        """A rival that fills every slot has these turns of each that a send cannot get ahead of."""
        steps = self.history.latest_steps(2)
        steady = min(steps) >= max(per_slot, max(steps) - 1) and not self.history.won_any(steps[0])
        return min(steps) if self.raced and steady and not self.rivals.overshot else 0

    def circumstances(self, turn: int, slot: int) -> Circumstances:
        return self.history.around(turn, slot, stopped=self.stopped, contested=self.contested)

    def ordered(self, order: Order) -> None:
        self._orders[order.nonce] = order

    def ended(self, order: Order) -> None:
        del self._orders[order.nonce]

    def won(self, order: Order, slot: int) -> None:
        self._fruitless_reads = self._setbacks = 0
        self.history.won(order, slot)

    def screen(self, policy: Policy, fee_lamports: int | None) -> bool:
        """Judge it by its head alone, and say whether the verdict has changed."""
        self.sponsored = policy.sponsor.holds(self.head)
        before, self.refusal = (
            self.refusal,
            policy.refusal(self.key.address, self.head, fee_lamports or 0),
        )
        if self.refusal is None and fee_lamports is None:
            self.refusal = Reason.PLANNING
        return self.refusal != before

    def announce(self, reason: Reason | None) -> list[RunChanged]:
        if reason == self.reason:
            return []
        self.reason = reason
        return [
            RunChanged(self.key, reason, self.plan.detail if reason is Reason.WOULD_FAIL else "")
        ]

    def rest(self, reason: Reason, now: float) -> None:
        self._setbacks = self._setbacks + 1 if reason is self._rest_reason else 1
        self._rest_reason, self._rest_until = reason, now + rest_s(reason, self._setbacks)
        self._fruitless_reads = 0
        self.rivals.forget()

    def resting(self, now: float) -> Reason | None:
        return self._rest_reason if now < self._rest_until else None

    def wake_from(self, *reasons: Reason) -> None:
        if self._rest_reason in reasons:
            self._rest_until = -inf

    def activate(self) -> None:
        self.active = True

    def deactivate(self) -> None:
        self.active, self.active_reads, self.read_at = False, 0, -inf
        self.plan.restart(None)

    def close(self) -> None:
        self.closed = True


def _is_lively(head: RunHead, slot: int) -> bool:
    return head.turns > 0 and slot - head.last_slot < 2
