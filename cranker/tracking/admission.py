"""Which runs the engine is told of. While few calls are left, new ones wait their turn."""

from collections.abc import Callable, Mapping

from solders.pubkey import Pubkey

from cranker.curta import RunHead
from cranker.model.constants import BYTES_A_CALL
from cranker.model.records import RunKey
from cranker.tracking.budget import CallBudget

_RIPE_SLOTS = 25  # a run that is closed sooner has cost its opener nothing but fees
_STARTING_CALLS = 20
_SPENDABLE_SHARE = 0.25  # of what is left, so that large runs leave some for small ones


class Admission:
    def __init__(self, budget: CallBudget, may_pay: Callable[[Pubkey, RunHead], bool]) -> None:
        self.budget, self._may_pay = budget, may_pay
        self._admitted: set[RunKey] = set()

    def noticed(self, address: Pubkey, head: RunHead) -> bool:
        """Whether to pass on a notification."""
        if (run := RunKey(address, head.opened_slot)) not in self._admitted:
            self.budget.opened(head)
        if not self.budget.low:
            self._admitted.add(run)
        return not self.budget.low

    def scanned(self, slot: int, heads: Mapping[Pubkey, RunHead]) -> Mapping[Pubkey, RunHead]:
        """Leaves out new runs that are young, and the largest that the calls left do not cover."""
        runs = {RunKey(address, head.opened_slot): head for address, head in heads.items()}
        if not self.budget.low:
            self._admitted = set(runs)
            return heads
        costly = {run: head for run, head in runs.items() if self._may_pay(run.address, head)}
        self._admitted &= costly.keys()
        # One start is always covered, or other calls could keep a small budget from ever earning.
        spare_calls = self.budget.left_calls * _SPENDABLE_SHARE + _STARTING_CALLS
        for run in sorted(costly, key=lambda r: (runs[r].account_bytes, -runs[r].turn_reward)):
            if run not in self._admitted and slot - run.opened_slot >= _RIPE_SLOTS:
                spare_calls -= _STARTING_CALLS + runs[run].account_bytes * 4 / 3 / BYTES_A_CALL
                if spare_calls >= 0:
                    self._admitted.add(run)
        waiting = costly.keys() - self._admitted
        return {run.address: head for run, head in runs.items() if run not in waiting}
