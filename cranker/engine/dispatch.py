"""Shares wallets and depth among the active runs, and takes each one's next step."""

from collections import Counter
from math import ceil, inf

from solders.pubkey import Pubkey

from cranker.engine.conditions import Conditions
from cranker.engine.fees import LARGEST, MIN_TIP_LAMPORTS
from cranker.engine.pipeline import FIRST_WINDOW
from cranker.engine.planner import Planner, Wait
from cranker.engine.results import Results
from cranker.engine.roster import Roster
from cranker.engine.routing import MAX_BUNDLE_TRANSACTIONS
from cranker.engine.run import Run
from cranker.engine.shares import Claim, share_out
from cranker.engine.tempo import wanted_depth
from cranker.model.actions import Action, SampleWinners, Send
from cranker.model.reasons import Reason
from cranker.model.records import Route

_MIN_PLAN_TURNS = 200
_SAMPLE_S = 1.0
_DRY_RUN_SAMPLE_S = 10.0
# A run refused for one of these is neither read nor rehearsed for so long.
_RESTS_S = {
    Reason.BELOW_FEE: 300.0,
    Reason.UNDERFUNDED: 300.0,
    Reason.WOULD_FAIL: 600.0,
    Reason.TOO_COSTLY: 600.0,
    Reason.PRICE_FLOOR: 30.0,
    Reason.OUTBID: 10.0,
}
_MAX_OUTBID_DOUBLINGS = 6


class Dispatch:
    def __init__(
        self, conditions: Conditions, roster: Roster, results: Results, actions: list[Action]
    ) -> None:
        self._conditions, self._roster = conditions, roster
        self._results, self._actions = results, actions
        self._slot = 0

    def slot_ended(self, slot: int, now: float) -> None:
        """Learn from how the heads moved, and mend any line whose head did not."""
        conditions, pace = self._conditions, self._conditions.pace
        slots = min(slot - self._slot, 8)
        if slots <= 0:
            return
        self._slot = slot
        pace.read(slot, now)
        runs = [run for run in self._roster.active if run.slot == slot]
        anything_moved = any(run.moved_turns for run in runs)
        stuck_prices = []
        for run in runs:
            if run.moved_turns:
                continue
            first = run.pipeline.line.get(run.head.turns)
            if first and first.companions:
                # Any bundle behind this one was tried too soon, and is gone.
                run.pipeline.abandon(first.companions[-1].end_turn)
                if first.sends == 1 and first.read_slot < slot - 1:
                    conditions.routes.premature()
            # While our other runs land, this one most likely waits behind them.
            overdue_s = pace.overdue_s * (6 if anything_moved else 1)
            if first is None or first.overdue(now, overdue_s):
                run.pipeline.rewind(run.head.turns)
                if first and first.sends == 1 and len(run.pipeline.ahead(run.head.turns)) == 1:
                    conditions.gap(reordered=False)  # any turn behind it would have failed
            if first and first.sends > 1 and not first.refused and not first.companions:
                stuck_prices.append(first.order.price_microlamports)
        if stuck_prices:
            conditions.floor.stuck(max(stuck_prices), slots)
        if sending := [run for run in runs if run.reason is None]:
            conditions.routes.worked(slots, self._bundle_ceiling(sending))

    def share(self) -> None:
        conditions, runs = self._conditions, self._roster.active
        self._assign_wallets(runs)
        claimants = sorted(runs, key=_claim_order, reverse=True)
        claims = [_claim(run, conditions) for run in claimants]
        per_wallet = max([conditions.pace.depth, *(claim.wanted for claim in claims)])
        in_all = max(per_wallet, conditions.pace.block_depth) + len(conditions.purse.wallets) - 1
        sustained = inf
        if conditions.routes.current is Route.BUNDLE:
            in_all = per_wallet * len(conditions.purse.wallets)  # one that finds no room is free
        elif conditions.send_interval_s:
            in_flight_s = conditions.pace.slot_s + conditions.pace.delay_s
            sustained = max(FIRST_WINDOW, ceil(in_flight_s / conditions.send_interval_s))
        shares = share_out(claims, per_wallet, in_all, sustained)
        for run, claim, share in zip(claimants, claims, shares, strict=True):
            run.pipeline.share = claim.wanted if conditions.policy.dry_run else share

    def step(self, now: float) -> float:
        """Send what is due, best run first, and return when more will be."""
        runs = sorted(
            self._roster.active, key=lambda r: (r.worth, -r.pipeline.sent_at), reverse=True
        )
        alone = sum(run.pipeline.share > 0 for run in runs) <= 1
        return min((self._step(run, now, alone) for run in runs), default=inf)

    def _step(self, run: Run, now: float, alone: bool) -> float:
        if self._roster.resting(run, now):
            self._roster.changed = True
            return now
        self._ask(run, now)
        while True:
            step = Planner(run, self._conditions, now, alone=alone).step()
            if isinstance(step, Reason):
                return self._refuse(run, step, now)
            if not self._conditions.policy.dry_run:
                self._roster.announce(run, None)
            if isinstance(step, Wait):
                return step.until
            if isinstance(step, Send):
                for draft in step.drafts:
                    self._results.expect(draft.order, run)
            self._actions.append(step)

    def _ask(self, run: Run, now: float) -> None:
        if run.read_at is not None:
            in_flight_turns = max(0, run.pipeline.cursor - run.head.turns)
            lead_turns = _MIN_PLAN_TURNS + 2 * in_flight_turns
            if want := run.plan.request(run.key, run.head, run.slot, lead_turns):
                self._actions.append(want)
        every_s = _DRY_RUN_SAMPLE_S if self._conditions.policy.dry_run else _SAMPLE_S
        if run.bidder.wants_sample(run.rivals.last_slot, now, every_s):
            self._actions.append(SampleWinners(run.key))

    def _refuse(self, run: Run, reason: Reason, now: float) -> float:
        # A probed run is between plans after every turn, which is no news.
        if not (
            reason is Reason.PLANNING and run.reason in (None, Reason.DRY_RUN) and run.moved_turns
        ):
            self._roster.announce(run, reason)
        rest_s = _RESTS_S.get(reason)
        if rest_s is None or (reason is Reason.OUTBID and self._conditions.policy.dry_run):
            return inf
        if reason is Reason.OUTBID:
            rest_s *= 2 ** min(run.outbid_count, _MAX_OUTBID_DOUBLINGS)
            run.outbid_count += 1
            run.bidder.forget()
        elif reason is Reason.PRICE_FLOOR:
            self._conditions.floor.idle()
        run.rest(reason, now + rest_s)
        self._roster.changed = True
        return now

    def _assign_wallets(self, runs: list[Run]) -> None:
        """Spread runs evenly. One changes wallet only between pipelines, which keeps its order."""
        purse = self._conditions.purse
        load = Counter(run.pipeline.wallet for run in runs)
        for run in runs:
            pipeline = run.pipeline
            if ahead := pipeline.on_the_way(run.head.turns):
                pipeline.wallet = ahead[-1].order.wallet
                continue
            load[pipeline.wallet] -= 1
            most = purse.spendable_lamports(purse.richest_wallet)
            # Enough for a pipeline of the dearest turns if any wallet has it; else the fullest.
            dearest = max(run.head.turn_reward, 2 * (self._conditions.fees.last(LARGEST) or 0))
            enough = min(most, dearest * self._conditions.pace.depth)
            usable = [w for w in purse.wallets if purse.spendable_lamports(w) >= enough]
            pipeline.wallet = min(usable, key=lambda w: (load[w], w != pipeline.wallet))
            load[pipeline.wallet] += 1

    def _bundle_ceiling(self, runs: list[Run]) -> float:
        """The best score for bundles: one a slot for each run, within the block engine's rate."""
        conditions, best = self._conditions, runs[0]
        if conditions.routes.bundle_interval_s is None:
            return 0.0
        bundles = min(len(runs), conditions.pace.slot_s / conditions.routes.bundle_interval_s)
        size = MAX_BUNDLE_TRANSACTIONS if best.plan.rehearsed else 1
        flights = [f for f in best.flights.values() if f.order.route is Route.PLAIN]
        turns = max((f.order.turn_count for f in flights), default=1)
        cost = (conditions.fees.last(LARGEST) or 0) + MIN_TIP_LAMPORTS / size
        return bundles * size * (turns - cost / max(best.head.turn_reward, 1))


def _claim_order(run: Run) -> tuple[tuple[bool, int], bool, tuple[bool, int]]:
    """Among equals a new run starts at once, and a race that is under way keeps its depth."""
    racing, pipeline = run.rivals.contested(run.slot), run.pipeline
    return run.worth, run.head.turns == 0, (racing and pipeline.share > 1, pipeline.window * racing)


def _claim(run: Run, conditions: Conditions) -> Claim:
    if run.pipeline.wallet is None:
        return Claim(run.worth, Pubkey.default(), 0)
    wanted, least = wanted_depth(run, conditions), 0
    if conditions.routes.current is Route.BUNDLE:
        least = wanted  # the block engine's requests are scarce
    elif run.rivals.contested(run.slot):
        least = wanted if run.outpaced else min(wanted, FIRST_WINDOW)
    return Claim(run.worth, run.pipeline.wallet, wanted, least)
