"""The one owner of state: an event and the time go in, actions come out."""

from collections.abc import Sequence
from math import inf

from solders.pubkey import Pubkey

from cranker.engine.conditions import Conditions
from cranker.engine.dispatch import Dispatch
from cranker.engine.fees import LARGEST, SMALLEST
from cranker.engine.policy import Policy
from cranker.engine.results import Results
from cranker.engine.roster import Roster
from cranker.engine.settling import Settler
from cranker.model import events
from cranker.model.actions import Action, HaltChanged, SampleFloor, WantAudit, Watch
from cranker.model.reasons import Reason
from cranker.model.records import Recovered
from cranker.model.snapshot import Snapshot

_REVIEW_S = 0.5


class Engine:
    """After each `handle`, the caller owes it a Tick at `wake_at`, unless an event comes first."""

    def __init__(
        self, policy: Policy, wallets: Sequence[Pubkey], recovered: Recovered, first_nonce: int
    ) -> None:
        self._actions: list[Action] = []
        self._conditions = Conditions(policy, wallets, recovered, first_nonce)
        self._results = Results(self._conditions)
        self._settler = Settler(self._conditions, self._results)
        self._roster = Roster(self._conditions, self._settler, self._actions)
        self._dispatch = Dispatch(self._conditions, self._roster, self._results, self._actions)
        for signed in recovered.unsettled:
            self._results.expect(signed.order, None)
        self._deployed_slot: int | None = None
        self._ledger_writable = True
        self._stopping = False
        self._halt: Reason | None = None
        self._watched: frozenset[Pubkey] = frozenset()
        self._review_at = -inf
        self.wake_at = -inf

    def handle(self, event: events.Event, now: float) -> list[Action]:
        self._learn(event, now)
        reviewing = self._roster.changed or now >= self._review_at
        if reviewing:
            self._review(now)
        if reviewing or not isinstance(event, events.Tick):
            self._dispatch.share()
        self.wake_at = min(self._review_at, self._dispatch.step(now))
        if self._fault() is None and (settle := self._settler.step(now)):
            self._actions.append(settle)
        self._ask(now)
        actions = self._actions.copy()
        self._actions.clear()
        return actions

    @property
    def slot_s(self) -> float:
        return self._conditions.pace.slot_s

    @property
    def richest_wallet(self) -> Pubkey:
        return self._conditions.purse.richest_wallet

    def snapshot(self, now: float) -> Snapshot:
        conditions, active = self._conditions, self._roster.active
        purse = conditions.purse
        leads = [len(r.plan.turns) for r in active if r.plan.rehearsed and r.plan.end is None]
        flights = [flight for run in active for flight in run.pipeline.ahead(run.head.turns)]
        return Snapshot(
            runs=self._roster.reasons(),
            halt=self._halt,
            wallets=purse.wallet_views(),
            in_flight=len(self._results),
            at_risk_lamports=purse.own.held_lamports + purse.sponsored.held_lamports,
            hourly_headroom_lamports=purse.own.hourly_room_lamports(now),
            total_headroom_lamports=purse.own.total_room_lamports(),
            sponsor_headroom_lamports=purse.sponsored.hourly_room_lamports(now),
            plan_lead_turns=min(leads, default=None),
            slot_s=conditions.pace.slot_s,
            spacing_s=conditions.pace.spacing_s,
            depth=conditions.pace.depth,
            price_microlamports=max((f.order.price_microlamports for f in flights), default=0),
            fee_lamports=conditions.fees.last(LARGEST),
        )

    def _learn(self, event: events.Event, now: float) -> None:
        conditions, roster = self._conditions, self._roster
        match event:
            case events.Scanned():
                roster.scanned(event, now)
            case events.HeadsRead():
                for address, head in event.heads.items():
                    roster.see(address, head, event.slot, now)
                if self._watched and self._watched <= event.heads.keys():
                    self._dispatch.slot_ended(event.slot, now)
            case events.ProgramSeen(deployed_slot):
                if self._deployed_slot not in (None, deployed_slot):
                    roster.upgraded()
                self._deployed_slot = deployed_slot
            case events.Planned():
                if run := roster.get(event.run):
                    run.plan.extend(event)
                    run.check_plan()
            case events.FeeQuoted():
                if conditions.fees.learn(event, now):
                    roster.screen_all()
            case events.WinnersSampled():
                if run := roster.get(event.run):
                    run.bidder.sampled(event.winners)
            case events.FloorSampled(price_microlamports):
                conditions.floor_sampled(price_microlamports)
            case events.SendRate(interval_s):
                conditions.send_interval_s = interval_s
            case events.Withdrawn(nonces):
                for nonce in nonces:
                    self._results.withdrawn(nonce, now)
            case events.SendRefused():
                self._results.refused(event, now)
            case events.StatusesRead():
                self._actions += self._results.read(event, now)
            case events.Lapsed():
                self._actions += self._results.lapsed(event, now)
            case events.Audited():
                conditions.purse.audit(event, now)
                roster.changed = True
            case events.ReserveQuoted(lamports):
                conditions.purse.reserve_lamports = lamports
            case events.LedgerChanged(writable):
                self._ledger_writable = writable
                roster.changed = True
            case events.Stopping():
                self._stopping = roster.changed = True

    def _fault(self) -> Reason | None:
        """What stops all sending, sponsored or not."""
        if self._stopping:
            return Reason.STOPPING
        if not self._ledger_writable:
            return Reason.LEDGER
        if self._conditions.purse.unpaid:
            return Reason.UNPAID
        if self._conditions.purse.all_low and not self._conditions.policy.dry_run:
            return Reason.WALLET_LOW
        return None

    def _review(self, now: float) -> None:
        conditions, purse = self._conditions, self._conditions.purse
        self._review_at = now + _REVIEW_S
        fee = conditions.fees.last(SMALLEST) or 1
        # Below two fees a wallet could be refused every order and yet never be named.
        self._actions += purse.wallet_changes(2 * fee)
        halt = sponsor_halt = self._fault()
        if halt is None and not conditions.policy.dry_run:
            cost = fee + fee // 5  # with the top of a price ladder
            halt = purse.exhausted(cost, sponsored=False, now=now)
            sponsor_halt = purse.exhausted(cost, sponsored=True, now=now)
        if halt != self._halt:
            self._halt = halt
            self._actions.append(HaltChanged(halt))
        self._roster.review(halt, sponsor_halt, now)
        if not self._roster.active:
            conditions.floor.idle()

    def _ask(self, now: float) -> None:
        conditions = self._conditions
        watched = frozenset(run.key.address for run in self._roster.active)
        if self._fault() is None:
            watched |= self._settler.watched
        if watched != self._watched:
            self._watched = watched
            self._actions.append(Watch(watched))
        self._actions += conditions.fees.requests(now, busy=bool(watched))
        if conditions.floor.wants_sample(now, needed=bool(watched)):
            self._actions.append(SampleFloor())
        if conditions.purse.wants_audit(now):
            self._actions.append(WantAudit())
