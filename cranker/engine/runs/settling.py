"""Settling the finished runs that the operator chose. It pays nothing, so it is done sparingly."""

from msgspec import Struct
from solders.pubkey import Pubkey

from cranker.curta import RunState
from cranker.engine import tuning
from cranker.engine.runs.run import Run
from cranker.model.policy import Policy
from cranker.model.records import RunKey


class _Debt(Struct, frozen=True):
    run: Run
    due_at: float
    tries: int = 0


class Settler:
    """Chooses one run at a time, since a settle write-locks the model that every turn reads."""

    def __init__(self) -> None:
        self._debts: dict[RunKey, _Debt] = {}
        self._chosen: RunKey | None = None
        self._chosen_slot = 0

    def note(self, run: Run, policy: Policy, now: float) -> bool:
        """Take note of a run's latest state, and say whether it is ours to settle."""
        head = run.head
        owed = (
            head.state in (RunState.COMPLETE, RunState.CANCELLED)
            and not (head.settled or run.closed or policy.dry_run)
            and policy.settle.holds(head)
            and policy.shard.holds(run.key.address)
        )
        if owed:
            self._debts.setdefault(run.key, _Debt(run, now + policy.settle_grace_s))
        else:
            self._debts.pop(run.key, None)
        return owed

    @property
    def watched(self) -> set[Pubkey]:
        return {self._chosen.address} if self._chosen in self._debts and self._chosen else set()

    def due(self, now: float) -> Run | None:
        """It is read afresh first: somebody else may have settled it since the last scan."""
        if self._chosen and (debt := self._debts.get(self._chosen)):
            return debt.run if debt.run.slot > self._chosen_slot else None
        debts = self._debts.values()
        debt = next((d for d in debts if d.due_at <= now and d.tries < tuning.SETTLE_TRIES), None)
        self._chosen, self._chosen_slot = (debt.run.key, debt.run.slot) if debt else (None, 0)
        return None

    def postpone(self, run: Run, now: float, *, tried: bool) -> None:
        tries = self._debts[run.key].tries + tried
        self._debts[run.key], self._chosen = _Debt(run, now + tuning.SETTLE_RETRY_S, tries), None
