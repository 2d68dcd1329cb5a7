"""The engine: an event and the time go in, actions come out."""

from collections.abc import Mapping, Sequence
from math import inf

from solders.pubkey import Pubkey

from cranker.engine.funding import Funder
from cranker.engine.fuses import Fuses
from cranker.engine.link import Link
from cranker.engine.orders import Orders
from cranker.engine.progress import Progress
from cranker.engine.quotes import Fees
from cranker.engine.rests import Backoffs
from cranker.engine.results import Results
from cranker.engine.risk import Risk
from cranker.engine.runs import Runs
from cranker.engine.scheduler import Scheduler
from cranker.engine.settling import Settler
from cranker.engine.turner import Turner
from cranker.engine.verdicts import Verdicts
from cranker.engine.wallets import Wallets
from cranker.model import events
from cranker.model.actions import Action, HaltChanged, Remember, WantAudit, Watch
from cranker.model.fees import LARGEST, SMALLEST
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import Recovered, Route
from cranker.model.snapshot import RunView, Snapshot, WalletView

_REVIEW_S = 0.5
_LEAST_FEES = 2  # below these a wallet could be refused every order and yet never be named


class Engine:
    """After each `handle`, the caller owes it a Tick at `wake_at`, unless an event comes first."""

    def __init__(
        self,
        policy: Policy,
        fuses_by_wallet: Mapping[Pubkey, Sequence[Pubkey]],
        recovered: Recovered,
        first_nonce: int,
    ) -> None:
        addresses = list(fuses_by_wallet)
        actions: list[Action] = []
        self._policy, self._actions = policy, actions
        fees = self._fees = Fees()
        link = self._link = Link(policy.bundle_interval_s, policy.call_lamports)
        risk = self._risk = Risk(policy, addresses, recovered)
        wallets = self._wallets = Wallets(addresses, risk)
        fuses = self._fuses = Fuses(fuses_by_wallet)
        backoffs = self._backoffs = Backoffs(recovered.backoffs)
        results = self._results = Results(risk, wallets, Verdicts(link, backoffs, risk, wallets))
        orders = Orders(fees, risk, wallets, fuses, first_nonce)
        funder = Funder(fuses, orders, results, link)
        self._settler = Settler(policy, fees, link, orders, results)
        runs = self.runs = Runs(policy, fees, backoffs, self._settler, actions)
        self._progress = Progress(link, fuses, funder, actions)
        money = wallets, fuses, backoffs, orders, funder, results
        turner = Turner(policy, fees, link, *money, actions)
        self._scheduler = Scheduler(runs, turner, link, wallets, risk, backoffs, fees, actions)
        for signed in recovered.unsettled:
            results.expect(signed.order)
        self._deployed_slot: int | None = None
        self._ledger_writable = True
        self._stopping = self._standby = self.paused = False
        self._halt: Reason | None = None
        self._watch = Watch(frozenset())
        self._review_at = -inf
        self.wake_at = -inf

    def handle(self, event: events.Event, now: float) -> list[Action]:
        self._learn(event, now)
        fault = self._fault()
        reviewing = self.runs.changed or now >= self._review_at or (fault and not self._halt)
        if reviewing:
            self._review(now)
        if reviewing or not isinstance(event, events.Tick):
            self._scheduler.share(now)
        everyone = bool(reviewing) or isinstance(event, events.HeadsRead)
        self.wake_at = min(self._review_at, self._scheduler.step(now, everyone=everyone))
        if fault is None and (settle := self._settler.step(now)):
            self._link.sent(settle, 0, now)
            self._actions.append(settle)
        self._ask(now)
        actions = self._actions.copy()
        self._actions.clear()
        return actions

    def steer(self, policy: Policy, *, paused: bool, standby: bool = False, now: float) -> None:
        """The operator's latest wishes, which hold from the next event on."""
        if policy != self._policy:
            self._policy = self._settler.policy = self._scheduler.turner.policy = policy
            self._link.call_lamports = policy.call_lamports
            self._risk.adopt(policy)
            self.runs.adopt(policy, now)
        self.paused, self._standby, self.runs.changed = paused, standby, True

    @property
    def slot_s(self) -> float:
        return self._link.pace.slot_s

    @property
    def richest_wallet(self) -> Pubkey:
        return self._wallets.richest

    def snapshot(self, now: float) -> Snapshot:
        link, risk, active = self._link, self._risk, self.runs.active
        leads = [len(r.plan.turns) for r in active if r.plan.rehearsed and r.plan.end is None]
        firsts = [run.line.flights[0] for run in active if run.line and run.line.flights]
        return Snapshot(
            runs=self.runs.reasons(),
            halt=self._halt,
            wallets={wallet: self._wallet_view(wallet) for wallet in self._wallets.balances},
            in_flight=len(self._results),
            at_risk_lamports=risk.own.held_lamports + risk.sponsored.held_lamports,
            hourly_headroom_lamports=risk.own.hourly_room_lamports(now),
            total_headroom_lamports=risk.own.total_room_lamports(),
            sponsor_headroom_lamports=risk.sponsored.hourly_room_lamports(now),
            plan_lead_turns=min(leads, default=None),
            slot_s=link.pace.slot_s,
            spacing_s=link.pace.spacing_s(queued=False),
            depth=link.depth,
            price_microlamports=max((f.order.price_microlamports for f in firsts), default=0),
            fee_lamports=self._fees.last(LARGEST),
            active=tuple(
                RunView(r.key, r.head.turns, r.head.turn_reward, r.reason, r.slowdown)
                for r in active
            ),
            route=link.routes.current,
            copies=link.copies(queued=True),
        )

    def _wallet_view(self, wallet: Pubkey) -> WalletView:
        held = [fuse.lamports for fuse in self._fuses.of[wallet] if fuse.lamports]
        low = wallet in self._wallets.low
        return WalletView(self._wallets.balances[wallet], low, sum(held), len(held))

    def _learn(self, event: events.Event, now: float) -> None:
        runs, link = self.runs, self._link
        match event:
            case events.Scanned():
                runs.scanned(event, now)
            case events.HeadsRead(slot, heads, balances):
                self._wallets.see(balances, slot)
                self._risk.see_floats(self._fuses.see(balances, slot))
                lines = {run: run.line for run in runs.active if run.line}  # some may now end
                for address, head in heads.items():
                    runs.see(address, head, slot, now)
                if self._watch.addresses & heads.keys():
                    self._progress.read(runs.active, lines, slot, now)
            case events.ProgramSeen(deployed_slot):
                if self._deployed_slot not in (None, deployed_slot):
                    runs.upgraded()
                self._deployed_slot = deployed_slot
            case events.Planned():
                if run := runs.get(event.run):
                    run.plan.extend(event)
                    run.check_plan()
            case events.FeeQuoted():
                if self._fees.learn(event, now):
                    runs.screen_all()
            case events.WinnersSampled():
                if run := runs.get(event.run):
                    run.rivals.sampled(event.winners)
            case events.FloorSampled():
                if link.floor.sampled(event):
                    link.routes.reconsider()
            case events.RouteChanged():
                link.routes.learn(event)
            case events.Withdrawn(nonces):
                for nonce in nonces:
                    self._results.withdrawn(nonce)
                for route in Route:  # whatever stopped the signing will not have mended at once
                    link.routes.pause(route, now + link.pace.slot_s)
            case events.SendRefused():
                for nonce in event.nonces:
                    self._results.refused(nonce, throttled=event.throttled)
                link.routes.refused(event, now)
            case events.StatusesRead():
                self._actions += self._results.read(event, now)
                runs.changed |= any(runs.resting(run, now) for run in runs.active)
            case events.Lapsed():
                self._actions += self._results.lapsed(event, now)
            case events.Audited():
                self._audited(event, now)
            case events.ReserveQuoted(lamports):
                self._wallets.rent_lamports = self._fuses.rent_lamports = lamports
            case events.LedgerChanged(writable):
                self._ledger_writable = writable
                runs.changed = True
            case events.Stopping():
                self._stopping = runs.changed = True

    def _audited(self, audit: events.Audited, now: float) -> None:
        balances = {f.address: audit.fuses.get(f.address, 0) for f in self._fuses.of[audit.wallet]}
        borne_out = self._risk.audit(audit, self._fuses.see(balances, audit.slot), now)
        excess_lamports = (0 if audit.other_payer else audit.short_lamports) + sum(
            c.after.fee_lamports - c.before.fee_lamports
            for c in audit.corrections
            if c.before.fee_lamports and c.after.fee_lamports and c.after.signed.order.turn_count
        )
        turns = sum(bool(booking.signed.order.turn_count) for booking in borne_out)
        if excess_lamports and turns:
            self._fees.overcharged(excess_lamports // turns, now)
            self.runs.screen_all()
        self._wallets.audited(audit, borne_out, overcharged=excess_lamports > 0)
        if audit.fuses_shared:
            self._fuses.shared.add(audit.wallet)
        self.runs.changed = True

    def _fault(self) -> Reason | None:
        """What stops all sending, sponsored or not."""
        if self._stopping:
            return Reason.STOPPING
        if not self._ledger_writable:
            return Reason.LEDGER
        if self._risk.unpaid:
            return Reason.UNPAID
        if self.paused and not self._policy.dry_run:
            return Reason.PAUSED
        if self._standby:
            return Reason.STANDBY
        if self._wallets.all_low and not self._policy.dry_run:
            return Reason.WALLET_LOW
        return None

    def _review(self, now: float) -> None:
        self._review_at = now + _REVIEW_S
        fee = self._fees.last(SMALLEST) or 1
        self._actions += self._wallets.changes(_LEAST_FEES * fee)
        halt = sponsor_halt = self._fault()
        if halt is None and not self._policy.dry_run:
            cost = fee + fee // 5  # with the top of a price ladder
            halt = self._risk.exhausted(cost, sponsored=False, now=now)
            sponsor_halt = self._risk.exhausted(cost, sponsored=True, now=now)
        if halt != self._halt:
            self._halt = halt
            self._actions.append(HaltChanged(halt))
        self.runs.review(halt, sponsor_halt, now)
        if not self.runs.active:
            self._link.floor.idle()

    def _ask(self, now: float) -> None:
        active = self.runs.active
        addresses = {run.key.address for run in active}
        if self._fault() is None:
            addresses |= self._settler.watched
        wallets = {run.wallet for run in active if run.wallet and not self._policy.dry_run}
        fuses = (f for wallet in wallets for f in self._fuses.watched(wallet, self._progress.slot))
        watch = Watch(frozenset(addresses), frozenset((*wallets, *fuses)))
        if watch != self._watch:
            self._watch = watch
            self._actions.append(watch)
        self._actions += self._fees.requests(now, busy=bool(addresses))
        self._actions += map(Remember, self._backoffs.take_unsaved())
        if self._wallets.wants_audit(now):
            self._actions.append(WantAudit())
