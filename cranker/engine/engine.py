"""The engine: an event and the time go in, actions come out."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf

from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.engine.lines.errands import Errands
from cranker.engine.lines.progress import Judged, Progress
from cranker.engine.lines.results import Results
from cranker.engine.lines.scheduler import Scheduler
from cranker.engine.lines.starter import Starter
from cranker.engine.lines.turner import Turner
from cranker.engine.money.purse import Purse
from cranker.engine.prices.floor import Floor
from cranker.engine.runs.backoffs import Backoffs
from cranker.engine.runs.known import Runs
from cranker.engine.runs.run import Run
from cranker.engine.runs.settling import Settler
from cranker.engine.view import ranked_runs, snapshot
from cranker.engine.windows.leaders import Leaders
from cranker.model import events
from cranker.model.actions import Action, HaltChanged, Remember, WantAudit, Watch
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import Recovered
from cranker.model.snapshot import RunView, Snapshot

# These change when and where a send can go, but not what is worth sending.
_TIMING = (events.Tick, events.Journalled, events.SlotBegan, events.LeadersSeen)
# These come many at once, so they are acted on together, at the next Tick.
_BURSTS = (events.Planned, events.RunNoticed, events.Lapsed)


class Engine:
    """After each `handle`, the caller owes it a Tick at `wake_at`, unless an event comes first."""

    def __init__(
        self,
        policy: Policy,
        fuses_by_wallet: Mapping[Pubkey, Sequence[Pubkey]],
        recovered: Recovered,
        first_nonce: int,
    ) -> None:
        actions: list[Action] = []
        self._actions = actions
        purse = self._purse = Purse(policy, dict(fuses_by_wallet), recovered, first_nonce)
        leaders = self._leaders = Leaders(policy.bundle_interval_s, actions)
        backoffs = self._backoffs = Backoffs(recovered.backoffs)
        floor = self._floor = Floor(leaders.record)
        errands = self._errands = Errands(leaders, purse, actions)
        self._settler = Settler()
        self._runs = Runs(policy, purse.fees, backoffs, self._settler, actions)
        self._results = Results(purse, backoffs, leaders.record, errands, actions)
        self._progress = Progress(leaders, floor, errands, actions)
        starter = Starter(leaders, purse, floor, backoffs, errands)
        turner = Turner(leaders, purse, starter, self._results, actions)
        self._scheduler = Scheduler(leaders, purse, floor, backoffs, starter, turner, actions)
        self._deployed_slot: int | None = None
        self._ledger_writable = True
        self._stopping = self._calls_spent = self._standby = self.paused = False
        self._changed: set[Run] = set()  # by a burst, since they were last appraised
        self._halt: Reason | None = None
        self._watch = Watch(frozenset())
        self._review_at = self.wake_at = -inf

    def handle(self, event: events.Event, now: float) -> list[Action]:
        judged = self._learn(event, now)
        if isinstance(event, _BURSTS):
            self.wake_at = now
            return self._take_actions()
        fault, news = self._fault(now), not isinstance(event, _TIMING)
        changed, self._changed = self._changed, set()
        review = now >= self._review_at or bool(fault and not self._halt)
        if review := review or bool((news or changed) and self._runs.need_review(now)):
            self._review(now)
        if news or review:
            changed = set(self._runs.active)
        if rethink := news or review or bool(changed):
            self._purse.see_slot(self._leaders.clock.slot_at(now), now)
            self._scheduler.share(self._runs.active, changed, now)
        if judged is not None:
            self._scheduler.react(judged, now)
        self.wake_at = min(self._review_at, self._scheduler.step(now))
        if fault is None:
            self.wake_at = min(self.wake_at, self._run_errands(now, rethink=rethink))
        if rethink:
            self._review_at = now if self._runs.need_review(now) else self._review_at
            self.wake_at = min(self.wake_at, self._review_at)
            self._ask(now)
        return self._take_actions()

    def steer(self, policy: Policy, *, paused: bool, standby: bool = False, now: float) -> None:
        """The operator's latest wishes, which hold from the next event on."""
        if policy != self._purse.policy:
            self._purse.adopt(policy)
            self._runs.adopt(policy, now)
        self.paused, self._standby, self._review_at = paused, standby, -inf

    @property
    def slot_s(self) -> float:
        return self._leaders.clock.slot_s

    @property
    def richest_wallet(self) -> Pubkey:
        return self._purse.wallets.richest

    def snapshot(self, now: float) -> Snapshot:
        return snapshot(self._runs, self._scheduler, self._leaders, self._purse, self._halt, now)

    def ranked_runs(self) -> Iterator[RunView]:
        return ranked_runs(self._runs, self._scheduler)

    def _take_actions(self) -> list[Action]:
        actions = self._actions.copy()
        self._actions.clear()
        return actions

    def _learn(self, event: events.Event, now: float) -> list[Judged] | None:
        """Returns the verdicts on the lines, if the event is a new slot's read."""
        runs, leaders, purse = self._runs, self._leaders, self._purse
        match event:
            case events.SlotBegan(slot):
                leaders.clock.began(slot, now)
                self._scheduler.hurry(now)
            case events.LeadersSeen(windows):
                for first_slot in leaders.see(windows):
                    for line in self._scheduler.lines:
                        line.disconnected(first_slot)
                self._scheduler.hurry(now)
            case events.Scanned():
                runs.scanned(event, now)
            case events.RunNoticed():
                runs.noticed(event.heads, event.slot, now)
                self._review_at = now if runs.need_review(now) else self._review_at
            case events.HeadsRead():
                return self._read(event, now)
            case events.ProgramSeen(deployed_slot):
                if self._deployed_slot not in (None, deployed_slot):
                    runs.upgraded()
                self._deployed_slot = deployed_slot
            case events.Planned():
                if run := runs.get(event.run):
                    run.plan.extend(event)
                    run.plan.check(run.head)
                    self._changed.add(run)
            case events.FeeQuoted():
                if purse.fees.learn(event, now):
                    runs.screen_all()
            case events.WinnersSampled():
                if run := runs.get(event.run):
                    run.rivals.sampled(event.winners, now)
            case events.FloorSampled():
                self._floor.sampled(event)
            case events.RouteChanged():
                leaders.outlets.learn(event)
            case events.Journalled(nonces):
                self._errands.journalled(nonces)
                self._scheduler.journalled(nonces, now)
            case events.Withdrawn(nonces):
                self._results.withdrawn(nonces, now)
                self._scheduler.lost(nonces)
            case events.SendRefused(nonces, retry_in_s, route=route, first_slot=first_slot):
                leaders.outlets.pause(route, leaders.window(first_slot), now + retry_in_s)
                for line in self._scheduler.lines:
                    line.refused(nonces, route)
            case events.StatusesRead():
                failures = self._results.read(event, now)
                self._progress.gaps(failures.missed)
                self._scheduler.lost(failures.spoilt)
                for course in self._scheduler.courses:
                    course.explained(event.slot)
                self._count_rivals()
            case events.Lapsed(signed):
                self._results.lapsed(event, now)
                self._scheduler.lost((signed.order.nonce,))
            case events.Audited():
                surcharge_lamports = purse.fees.surcharge_lamports
                self._results.unpaid(purse.audited(event, now), now)
                if purse.fees.surcharge_lamports != surcharge_lamports:
                    runs.screen_all()
                self._review_at = -inf
            case events.ReserveQuoted(lamports):
                purse.learn_rent(lamports)
            case events.LedgerChanged(writable):
                self._ledger_writable, self._review_at = writable, -inf
            case events.CallBudgetChanged(spent):
                self._calls_spent, self._review_at = spent, -inf
            case events.Stopping():
                self._stopping = True
        return None

    def _read(self, read: events.HeadsRead, now: float) -> list[Judged] | None:
        self._purse.wallets.see(read.balances, read.slot)
        self._purse.fuses.see(read.balances, read.slot)
        for address, head in read.heads.items():
            self._runs.see(address, head, read.slot, now)
        self._count_rivals()
        return self._progress.read(list(self._scheduler.courses), read.slot, now)

    def _count_rivals(self) -> None:
        for run in self._runs.active:
            for slot, turns in run.count_rivals().items():
                self._leaders.record.count(slot, rival_turns=turns)

    def _fault(self, now: float) -> Reason | None:
        """What stops all sending, sponsored or not."""
        dry_run = self._purse.policy.dry_run
        faults = {
            Reason.STOPPING: self._stopping,
            Reason.LEDGER: not self._ledger_writable,
            Reason.UNPAID: self._purse.unpaid.halted(now),
            Reason.PAUSED: self.paused and not dry_run,
            Reason.STANDBY: self._standby,
            Reason.CATCHING_UP: bool(self._purse.wallets.catching_up),
            Reason.CALL_BUDGET: self._calls_spent,
            Reason.WALLET_LOW: self._purse.wallets.all_low and not dry_run,
        }
        return next((reason for reason, holds in faults.items() if holds), None)

    def _review(self, now: float) -> None:
        purse = self._purse
        self._review_at = now + tuning.REVIEW_S
        self._actions += purse.wallet_changes()
        halt = sponsor_halt = self._fault(now)
        if halt is None and not purse.policy.dry_run:
            cost = purse.base_fee_lamports * 6 // 5  # with the top of a price ladder
            halt = purse.risk.exhausted(cost, sponsored=False, now=now)
            sponsor_halt = purse.risk.exhausted(cost, sponsored=True, now=now)
        if halt != self._halt:
            self._halt = halt
            self._actions.append(HaltChanged(halt))
        self._runs.review(halt, sponsor_halt, now)
        self._leaders.close_windows(now, stopping=self._stopping)
        if not self._runs.active:
            self._floor.idle()

    def _run_errands(self, now: float, *, rethink: bool) -> float:
        slot = self._leaders.clock.slot_at(now)
        if rethink and not self._purse.policy.dry_run:
            floor_rank = min(self._floor.shares.keys() - {0}, default=0)
            self._errands.collect_surplus(floor_rank, slot, now)
            self._errands.settle(self._settler, floor_rank, now)
        return self._errands.send(now)

    def _ask(self, now: float) -> None:
        purse = self._purse
        addresses = {run.key.address for run in self._runs.active}
        if self._fault(now) is None:
            addresses |= self._settler.watched
        wallets = {c.wallet for c in self._scheduler.courses if c.admitted and c.wallet}
        wallets |= {line.wallet for line in self._scheduler.lines}
        twin = purse.twin.claim(now) if addresses else None
        if twin and not purse.policy.dry_run:
            wallets |= purse.wallets.balances.keys()
        fuses = (fuse for wallet in wallets for fuse in purse.fuses.of(wallet))
        watch = Watch(frozenset(addresses), frozenset((*wallets, *fuses, *self._errands.payees)))
        if watch != self._watch:
            self._watch = watch
            self._actions.append(watch)
        slot = self._leaders.clock.slot_at(now)
        self._actions += purse.fees.requests(slot, now, busy=bool(addresses))
        self._actions += map(Remember, self._backoffs.take_unsaved())
        if purse.wallets.wants_audit(twin, now):
            self._actions.append(WantAudit())
