"""Every known run, and which few of them are worked on."""

from collections import Counter
from collections.abc import Iterator
from math import inf

from solders.pubkey import Pubkey

from cranker.curta import RunHead, RunState
from cranker.engine.quotes import Fees
from cranker.engine.rests import Backoffs
from cranker.engine.run import Run
from cranker.engine.settling import Settler
from cranker.model.actions import Action, Doubt, DropPlan, RunChanged
from cranker.model.events import Scanned
from cranker.model.fees import SMALLEST
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import RunKey

# Their heads fit one batched read, and their copies fit rehearsal's memory.
MAX_ACTIVE_RUNS = 32


class Runs:
    def __init__(
        self,
        policy: Policy,
        fees: Fees,
        backoffs: Backoffs,
        settler: Settler,
        actions: list[Action],
    ) -> None:
        self.policy, self._fees, self._backoffs = policy, fees, backoffs
        self._settler, self._actions = settler, actions
        self._runs: dict[Pubkey, Run] = {}
        # When each run was seen to end, so that a lagging scan cannot bring it back.
        self._ended_slots: dict[Pubkey, int] = {}
        self._scanned_slot = -1
        self.active: list[Run] = []
        self.changed = False

    def __iter__(self) -> Iterator[Run]:
        return iter(self._runs.values())

    def get(self, key: RunKey) -> Run | None:
        run = self._runs.get(key.address)
        return run if run and run.key == key else None

    def scanned(self, scan: Scanned, now: float) -> None:
        if scan.slot < self._scanned_slot:
            return
        for address, head in scan.heads.items():
            # An active run is read whole at every slot; a scan has only its header.
            run = self._runs.get(address)
            if not (run and run.active and run.key.opened_slot == head.opened_slot):
                self.see(address, head, scan.slot, now)
        for run in list(self):
            if run.key.address not in scan.heads and not run.active:
                self.see(run.key.address, None, scan.slot, now)
        self._scanned_slot = scan.slot
        self._ended_slots = {a: s for a, s in self._ended_slots.items() if s > scan.slot}

    def see(self, address: Pubkey, head: RunHead | None, slot: int, now: float) -> None:
        run = self._runs.get(address)
        if slot < (run.slot if run else self._ended_slots.get(address, -1) + 1):
            return
        if run and (head is None or head.opened_slot != run.key.opened_slot):
            run.closed = True
            self._settler.note(run, now)
            self._remove(run, slot)
            run = None
        if head is None:
            return
        if run is None:
            sponsored = self.policy.sponsor.holds(head)
            run = self._runs[address] = Run(address, head, slot, sponsored=sponsored)
        elif slot > run.slot:
            run.see(head, slot)
        elif run.read_at is not None:
            return
        if run.active:
            run.read_at = now
            run.active_reads += 1
        owed = self._settler.note(run, now)
        if head.state in (RunState.COMPLETE, RunState.CANCELLED) and not owed:
            self._remove(run, slot)
        else:
            self._screen(run)

    def adopt(self, policy: Policy, now: float) -> None:
        self.policy = policy
        for run in self:
            run.sponsored, run.rest_until = policy.sponsor.holds(run.head), -inf
            self._settler.note(run, now)
        self.screen_all()

    def screen_all(self) -> None:
        for run in self:
            if run.rest_reason is Reason.BELOW_FEE:
                run.rest_until = -inf
            self._screen(run)
        self.changed = True

    def upgraded(self) -> None:
        for run in self:
            if run.rest_reason in (Reason.WOULD_FAIL, Reason.TOO_COSTLY):
                run.rest_until = -inf
            run.plan.restart(Doubt.UPGRADE)
        self.changed = True

    def review(self, halt: Reason | None, sponsor_halt: Reason | None, now: float) -> None:
        """Choose the runs to work on: the best-paying of those that nothing rules out."""
        self.changed = False
        eligible = []
        for run in self:
            reason = run.refusal or (sponsor_halt if run.sponsored else halt)
            if reason := reason or self.resting(run, now):
                self._set_aside(run, reason)
            else:
                eligible.append(run)
        eligible.sort(key=self._precedence, reverse=True)
        self.active = []
        on_trial: set[Pubkey] = set()
        for run in eligible:
            if run.head.opener in on_trial:
                self._set_aside(run, Reason.BACKED_OFF)
            elif len(self.active) == MAX_ACTIVE_RUNS:
                self._set_aside(run, Reason.QUEUED)
            else:
                run.active = True
                self.active.append(run)
                if self._backoffs[run.head.opener, None].strikes:
                    on_trial.add(run.head.opener)

    def resting(self, run: Run, now: float) -> Reason | None:
        if now < run.rest_until:
            return run.rest_reason
        backed_off = any(now < self._backoffs[key].until for key in run.backoff_keys)
        return Reason.BACKED_OFF if backed_off else None

    def announce(self, run: Run, reason: Reason | None) -> None:
        if reason != run.reason:
            run.reason = reason
            detail = run.plan.detail if reason is Reason.WOULD_FAIL else ""
            self._actions.append(RunChanged(run.key, reason, detail))

    def reasons(self) -> Counter[Reason | None]:
        return Counter(run.reason for run in self)

    def _screen(self, run: Run) -> None:
        fee = self._fees.last(SMALLEST)
        refusal = self.policy.refusal(run.key.address, run.head, fee or 0)
        if refusal is None and fee is None:
            refusal = Reason.PLANNING
        if refusal != run.refusal:
            run.refusal = refusal
            self.changed = True

    def _set_aside(self, run: Run, reason: Reason) -> None:
        self.announce(run, reason)
        if run.active:
            run.active, run.read_at, run.active_reads = False, None, 0
            run.wallet, run.claimed, run.share, run.slowdown = None, False, 0, None
            run.end_line()
            run.plan.restart(None)
            self._actions.append(DropPlan(run.key))

    def _remove(self, run: Run, slot: int) -> None:
        if run.active:
            self.active.remove(run)
            self._set_aside(run, Reason.NOT_RUNNING)
            self.changed = True
        del self._runs[run.key.address]
        self._ended_slots[run.key.address] = slot

    def _precedence(self, run: Run) -> tuple[object, ...]:
        """A run that earned nothing last time comes after all that have yet to be tried."""
        backoff = self._backoffs[run.key]
        clean, solvent = not backoff.strikes, backoff.net_lamports >= 0
        free = not run.rivals.pipelining(run.slot)
        return not run.setbacks, run.worth, clean, free, run.active, solvent, -run.key.opened_slot
