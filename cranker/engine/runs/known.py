"""Every known run, and which few of them are worked on."""

from collections import Counter
from collections.abc import Iterator, Mapping

from solders.pubkey import Pubkey

from cranker.curta import RunHead, RunState
from cranker.engine import tuning
from cranker.engine.money.fees import Fees
from cranker.engine.runs.backoffs import Backoffs
from cranker.engine.runs.run import Run
from cranker.engine.runs.settling import Settler
from cranker.model.actions import Action, Doubt, DropPlan
from cranker.model.events import Scanned
from cranker.model.fees import SMALLEST
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import RunKey


class Runs:
    def __init__(
        self,
        policy: Policy,
        fees: Fees,
        backoffs: Backoffs,
        settler: Settler,
        actions: list[Action],
    ) -> None:
        self._policy, self._fees, self._backoffs = policy, fees, backoffs
        self._settler, self._actions = settler, actions
        self._runs: dict[Pubkey, Run] = {}
        # When each run was seen to end, so that a lagging scan cannot bring it back.
        self._ended_slots: dict[Pubkey, int] = {}
        self._scanned_slot = -1
        self.active: list[Run] = []
        self._changed = False

    def __iter__(self) -> Iterator[Run]:
        return iter(self._runs.values())

    def get(self, key: RunKey) -> Run | None:
        run = self._runs.get(key.address)
        return run if run and run.key == key else None

    def scanned(self, scan: Scanned, now: float) -> None:
        if scan.slot < self._scanned_slot:
            return
        self.noticed(scan.heads, scan.slot, now)
        for run in list(self):
            if run.key.address not in scan.heads and not run.active:
                self.see(run.key.address, None, scan.slot, now)
        self._scanned_slot = scan.slot
        self._ended_slots = {a: s for a, s in self._ended_slots.items() if s > scan.slot}

    def noticed(self, heads: Mapping[Pubkey, RunHead | None], slot: int, now: float) -> None:
        """An active run is left to the slot's read, which shows its fuses at the same moment."""
        for address, head in heads.items():
            run = self._runs.get(address)
            if not (run and run.active and head and run.key.opened_slot == head.opened_slot):
                self.see(address, head, slot, now)

    def see(self, address: Pubkey, head: RunHead | None, slot: int, now: float) -> None:
        run = self._runs.get(address)
        if slot < (run.slot if run else self._ended_slots.get(address, -1) + 1):
            return
        if run and (head is None or head.opened_slot != run.key.opened_slot):
            run.close()
            self._settler.note(run, self._policy, now)
            self._remove(run, slot)
            run = None
        if head is None:
            return
        if run is None:
            run = self._runs[address] = Run(address, head, slot)
        run.see(head, slot, now)
        self._changed |= run.screen(self._policy, self._fees.last(SMALLEST))
        owed = self._settler.note(run, self._policy, now)
        if head.state in (RunState.COMPLETE, RunState.CANCELLED) and not owed:
            self._remove(run, slot)

    def adopt(self, policy: Policy, now: float) -> None:
        self._policy = policy
        for run in self:
            run.wake_from(*Reason)
            self._settler.note(run, policy, now)
        self.screen_all()

    def screen_all(self) -> None:
        for run in self:
            run.wake_from(Reason.BELOW_FEE)
            run.screen(self._policy, self._fees.last(SMALLEST))
        self._changed = True

    def upgraded(self) -> None:
        for run in self:
            run.wake_from(Reason.WOULD_FAIL, Reason.TOO_COSTLY)
            run.plan.restart(Doubt.UPGRADE)
        self._changed = True

    def need_review(self, now: float) -> bool:
        return self._changed or any(self._resting(run, now) for run in self.active)

    def review(self, halt: Reason | None, sponsor_halt: Reason | None, now: float) -> None:
        """Choose the runs to work on: the best of those that nothing rules out."""
        self._changed = False
        eligible = []
        for run in self:
            reason = run.refusal or (sponsor_halt if run.sponsored else halt)
            if reason := reason or self._resting(run, now):
                self._set_aside(run, reason)
            else:
                eligible.append(run)
        fee = self._fees.last(SMALLEST) or 0
        eligible.sort(
            key=lambda run: run.worth(fee, self._backoffs, incumbent=run.active), reverse=True
        )
        self.active = []
        on_trial: set[Pubkey] = set()
        for run in eligible:
            if run.head.opener in on_trial:
                self._set_aside(run, Reason.BACKED_OFF)
            elif len(self.active) == tuning.ACTIVE_RUNS:
                self._set_aside(run, Reason.QUEUED)
            else:
                run.activate()
                self.active.append(run)
                if self._backoffs[run.head.opener, None].strikes:
                    on_trial.add(run.head.opener)

    def reasons(self) -> Counter[Reason | None]:
        return Counter(run.reason for run in self)

    def _resting(self, run: Run, now: float) -> Reason | None:
        backed_off = any(now < self._backoffs[key].until for key in run.backoff_keys)
        return run.resting(now) or (Reason.BACKED_OFF if backed_off else None)

    def _set_aside(self, run: Run, reason: Reason) -> None:
        self._actions += run.announce(reason)
        if run.active:
            run.deactivate()
            self._actions.append(DropPlan(run.key))

    def _remove(self, run: Run, slot: int) -> None:
        if run.active:
            self.active.remove(run)
            self._set_aside(run, Reason.NOT_RUNNING)
            self._changed = True
        del self._runs[run.key.address]
        self._ended_slots[run.key.address] = slot
