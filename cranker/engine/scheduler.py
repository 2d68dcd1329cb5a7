"""Shares wallets and depth among the active runs, and takes each one's next step."""

from collections import Counter
from dataclasses import dataclass
from math import inf

from solders.pubkey import Pubkey

from cranker.engine.depth import Claim, share_out
from cranker.engine.link import Link
from cranker.engine.pacing import depth_for
from cranker.engine.quotes import Fees
from cranker.engine.rests import RESTS_S, Backoffs
from cranker.engine.risk import Risk
from cranker.engine.run import Run
from cranker.engine.runs import Runs
from cranker.engine.turner import Turner, Wait
from cranker.engine.wallets import Wallets
from cranker.model.actions import Action, Resend, SampleWinners, Send
from cranker.model.fees import LARGEST
from cranker.model.reasons import Reason, Slowdown
from cranker.model.records import Route

_MIN_PLAN_TURNS = 200
_SAMPLE_S, _DRY_RUN_SAMPLE_S = 1.0, 10.0
_TURN_TAKING_SLOTS = 16  # about a ladder; then a run that pays as much gets the wallet
_FRUITLESS_READS = 25  # in which only rivals win, after which a run gives up its place
_COPY_SLOTS = 0.25  # between two copies of a queued turn
_CHASES = 3  # of a pipeline, that may fail before a run is backed off
_FLOATS_PER_LIMIT = 6  # the fuses that are funded at once must leave room in the limit


@dataclass(slots=True)
class Scheduler:
    runs: Runs
    turner: Turner
    link: Link
    wallets: Wallets
    risk: Risk
    backoffs: Backoffs
    fees: Fees
    actions: list[Action]

    def share(self, now: float) -> None:
        link, runs = self.link, sorted(self.runs.active, key=self._precedence, reverse=True)
        wanted = {run: self._wanted_depth(run, now) for run in runs}
        self._assign_wallets(runs, wanted)
        claims = [Claim(r.wallet or Pubkey.default(), wanted[r], r.failures > 1) for r in runs]
        per_wallet = max([link.depth, *wanted.values()])
        # A wallet's worth more than a full block shows whether blocks would take more.
        spare = per_wallet * (len(self.wallets.addresses) if link.pace.block.rising else 1)
        in_all = depth_for(link.pace.block.per_slot, link.pace.delay_slots) + spare
        if link.routes.current is Route.BUNDLE:
            per_wallet = link.bundles.size
        elif interval_s := link.routes[link.routes.single].interval_s:
            sendable = depth_for(link.pace.slot_s / interval_s, link.pace.delay_slots)
            in_all = min(in_all, max(per_wallet, sendable))
        # A new ladder would outrank what is left of another, and keep it waiting.
        backlogged = {run.wallet for run in runs if run.in_flight > link.per_slot}
        endless = {run.wallet for run in runs if run.plan.turns and not run.plan.end}
        awaited = set()  # no later run may refill these wallets, or take the waiting run's place
        for run, share in zip(runs, share_out(claims, per_wallet, in_all), strict=True):
            share = 0 if run.wallet in awaited else share
            if waits := not run.in_flight and run.wallet in backlogged and share > link.per_slot:
                awaited.add(run.wallet)
            if share and not run.claimed:
                run.served_slot = run.slot
            run.claimed, run.share = share > 0, 0 if waits else share
            run.beside_longer = run.wallet in endless
            self._size_float(run, now)

    def step(self, now: float, *, everyone: bool) -> float:
        """Send what is due, best run first, and return when more will be.

        Runs with no share are looked at only if `everyone` is, since only a read changes them.
        """
        runs = [run for run in self.runs.active if everyone or run.share or run.line]
        runs.sort(key=lambda r: (r.worth, -r.line.sent_at if r.line else inf), reverse=True)
        wake_at = min((self._step(run, now) for run in runs), default=inf)
        wake_at = min([wake_at, *(self._send_copies(run, now, wake_at) for run in runs)])
        return now if self.runs.changed else wake_at

    def _step(self, run: Run, now: float) -> float:
        self._ask(run, now)
        hopeless = self._hopeless(run)
        while isinstance(step := hopeless or self.turner.step(run, now), Send | Resend):
            self.link.sent(step, run.head.turn_reward, now)
            self.actions.append(step)
            run.holdup = None
            if isinstance(step, Send) and run.plan.ends_at(step.drafts[-1].order.end_turn):
                self.runs.changed = True  # packed turns leave some of its share for other runs
        if isinstance(step, Reason):
            run.holdup = self._holdup(run, step)
        if isinstance(step, Reason) and (hopeless or step is Reason.OUTBID or not run.in_flight):
            self._refuse(run, step, now)
        elif not self.runs.policy.dry_run and (run.share or run.line):
            self.runs.announce(run, self.link.floor.reason)
        return step.until if isinstance(step, Wait) else inf

    def _send_copies(self, run: Run, now: float, new_turn_at: float) -> float:
        """Copies take only the sends that no new turn is waiting for."""
        route, spread_s = self.link.routes.single, _COPY_SLOTS * self.link.pace.slot_s
        route_state = self.link.routes[route]
        while (line := run.line) and (flight := line.spare()):
            at = max(flight.sent_at + spread_s, route_state.next_send_at)
            if route_state.interval_s and max(at, now) + route_state.interval_s > new_turn_at:
                break
            if at > now:
                return at
            flight.spare_copies, flight.sent_at = flight.spare_copies - 1, now
            staged = line.staged(run.slot)
            copy = Resend((flight.order,), 0.0, route, spare=True, next_leader_only=staged)
            self.link.sent(copy, run.head.turn_reward, now)
            self.actions.append(copy)
        return inf

    def _ask(self, run: Run, now: float) -> None:
        if run.read_at is not None:
            in_flight_turns = max(0, run.line.next_turn - run.head.turns) if run.line else 0
            lead_turns = _MIN_PLAN_TURNS + 2 * in_flight_turns
            if want := run.plan.request(run.key, run.head, run.slot, lead_turns):
                self.actions.append(want)
        every_s = _DRY_RUN_SAMPLE_S if self.runs.policy.dry_run else _SAMPLE_S
        if run.rivals.wants_sample(now, every_s):
            self.actions.append(SampleWinners(run.key))

    def _hopeless(self, run: Run) -> Reason | None:
        if self.runs.policy.dry_run:
            return None
        if run.fruitless_reads >= _FRUITLESS_READS:
            return Reason.OUTBID
        return self.link.floor.reason if self.link.floor.hopeless else None

    def _refuse(self, run: Run, reason: Reason, now: float) -> None:
        stall = self.link.floor.reason
        turning = run.reason in (None, Reason.DRY_RUN) and (run.moved_turns or run.line)
        # A probed run is between plans after every turn, which is no news.
        if reason is not Reason.PLANNING or not (turning or (stall and run.reason is stall)):
            self.runs.announce(run, reason)
        if reason in RESTS_S and not (reason is Reason.OUTBID and self.runs.policy.dry_run):
            run.rest(reason, now)
            self.runs.changed = True

    def _holdup(self, run: Run, reason: Reason) -> Slowdown | None:
        if reason is Reason.PLANNING:
            return Slowdown.PLANNING
        fused = run.line is not None and run.line.fuse is not None
        short = not fused and 0 < run.in_flight < run.share
        if reason is not Reason.QUEUED or short or self._on_trial(run):
            return Slowdown.LIMITS
        return Slowdown.SHARED if len(self.runs.active) > 1 else None

    def _on_trial(self, run: Run) -> bool:
        """After a rest it gets one turn at a time, except in a race, which that could not win."""
        struck = any(self.backoffs[key].strikes for key in run.backoff_keys)
        return struck and not run.rivals.pipelining(run.slot)

    def _wanted_depth(self, run: Run, now: float) -> int:
        link, plan = self.link, run.plan
        if not plan.turns or run.sizing_up_rivals(now):
            return run.in_flight
        if link.routes.current is Route.BUNDLE:
            return link.bundles.size
        if not plan.rehearsed or self._on_trial(run) or link.floor.probing:
            return 1
        depth = link.depth
        if run.rivals.pipelining(run.slot):
            depth = max(depth, depth_for(run.rivals.turns_per_slot, link.pace.delay_slots))
        unsent_turns = max(0, plan.end_turn - (run.line.next_turn if run.line else run.head.turns))
        return min(depth, run.in_flight + unsent_turns) if plan.end else depth

    def _size_float(self, run: Run, now: float) -> None:
        """Its fuse pays for the failures that rivals call for, if the run and the limit allow."""
        run.failures, run.racing_fees = 1, 0
        if (wanted := run.rivals.failures(run.slot)) == 1 or self._on_trial(run):
            return
        fee = run.line.ladder.top_fee_lamports if run.line else self.fees.last(LARGEST) or 1
        limit = self.risk.unlost_lamports(sponsored=run.sponsored, now=now)
        wanted = min(wanted, limit // (_FLOATS_PER_LIMIT * fee))
        run.racing_fees = _CHASES * wanted * run.rivals.pipelining(run.slot)
        room = self.backoffs.room_lamports(run.key, fee, run.racing_fees)
        run.failures = max(1, min(wanted, room // fee))

    def _assign_wallets(self, runs: list[Run], wanted: dict[Run, int]) -> None:
        """The least loaded of those that can pay. A run keeps its wallet while it has turns out."""
        wallets = self.wallets
        # Enough for a line of the dearest turns if any wallet has it; else the fullest.
        line_lamports = 2 * (self.fees.last(LARGEST) or 0) * self.link.depth
        enough = min(wallets.spendable_lamports(wallets.richest), line_lamports)
        known = [w for w in wallets.balances if w not in wallets.low]
        usable = [w for w in known if wallets.spendable_lamports(w) >= enough] or known
        load = Counter[Pubkey | None]()
        for run in sorted(runs, key=lambda run: not run.in_flight):
            if not run.in_flight:
                run.wallet = min(usable, key=lambda w: (load[w], w != run.wallet), default=None)
            load[run.wallet] += wanted[run]

    def _precedence(self, run: Run) -> tuple[object, ...]:
        """Among equals, uncontested ones come first and take turns. One won from rivals is kept."""
        rounds = (run.slot - run.served_slot) // _TURN_TAKING_SLOTS
        keeps = run.claimed and (not rounds or run.failures > 1)
        free, quiet = not run.rivals.pipelining(run.slot), not run.rivals.contested(run.slot)
        # A run that has lost money sits out a round for each fee.
        due = self.backoffs[run.key].net_lamports + rounds * (self.fees.last(LARGEST) or 0) >= 0
        next_up = not run.claimed, -run.served_slot, run.plan.end is not None
        return run.worth, free, keeps, quiet, due, *next_up
