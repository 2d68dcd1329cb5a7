"""Forecasts a funded cranker's profit from what a dry run observes."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from statistics import mean, median_low
from typing import NamedTuple

from solders.pubkey import Pubkey

from cranker.curta import RunHead
from cranker.inspection.appraisal import turns_left
from cranker.inspection.shapes import shape_of
from cranker.model import events
from cranker.model.actions import Action, RunChanged
from cranker.model.constants import HOUR_S, MAX_COMPUTE_UNITS
from cranker.model.fees import LARGEST, priority_fee_lamports
from cranker.model.packing import MAX_PACK_TURNS, covers
from cranker.model.policy import Policy
from cranker.model.reasons import Reason
from cranker.model.records import RunKey, Shape

UNTAKEN_AFTER_S = 5.0
CAUTIOUS_WIN_SHARE = 0.5
CAUTIOUS_FEES_PER_RACE_WON = 1.5
CAUTIOUS_FEES_PER_UNTAKEN_TURN = 1.2
# As measured on the model of a public cluster.
DIRECT_CALLS_PER_TURN = 0.3
FEWEST_RPC_CALLS_PER_TURN, MOST_RPC_CALLS_PER_TURN = 3, 5

_IDLE_CALLS_PER_HOUR = 216  # besides scans: balances, fee quotes, and checks of the cluster
_REMEMBERED_WINNERS = 512
_WOULD_TURN = (Reason.DRY_RUN, Reason.QUEUED)


class Span(NamedTuple):
    """The cautious and the hopeful estimate of one quantity."""

    cautious: int
    hopeful: int


@dataclass(frozen=True, slots=True)
class Rival:
    signer: Pubkey
    share: float  # of the sampled turns
    price_microlamports: int  # the median


@dataclass(frozen=True, slots=True)
class Outlook:
    """The forecast's figures at one moment."""

    watched_s: float
    fee_lamports: int
    turns_seen: int
    turns_per_hour: int
    paying_turns_per_hour: int  # on runs that our settings would have turned
    rivals: tuple[Rival, ...]  # the largest first
    waiting_runs: int
    waiting_turns: Span  # rehearsed, and estimated
    waiting_profit_lamports: Span  # earned once
    hourly_profit_lamports: Span
    waiting_calls: int
    hourly_calls: int
    waiting_after_calls_lamports: Span
    hourly_after_calls_lamports: Span


@dataclass(slots=True)
class _Run:
    head: RunHead
    slot: int
    most_turns: int  # a fork's turns are taken again, but paid once
    moved_at: float
    reason: Reason | None = Reason.PLANNING
    planned_until: int = 0
    plan_ends: bool = False
    turns_per_transaction: int = 1
    shape: Shape = LARGEST  # of its next transaction, once that is planned


@dataclass(slots=True)
class _Waiting:
    """Sums over runs that nobody turns."""

    runs: int = 0
    rehearsed_turns: int = 0
    turns: int = 0
    cautious_lamports: float = 0.0
    hopeful_lamports: float = 0.0


class Forecast:
    """Observes a dry run. It keeps the runs of the last scan, and only sums of earlier ones."""

    def __init__(self, policy: Policy, scan_interval_s: float, *, direct: bool = True) -> None:
        self._hopeful_calls = DIRECT_CALLS_PER_TURN if direct else FEWEST_RPC_CALLS_PER_TURN
        self._policy, self._scan_interval_s = policy, scan_interval_s
        self._runs: dict[Pubkey, _Run] = {}
        self._winners: deque[events.Winner] = deque(maxlen=_REMEMBERED_WINNERS)
        self._began_at: float | None = None
        self._stopped_at = inf
        self._first_slot = 0
        self._quotes: dict[Shape, int] = {}
        self._floor_microlamports = 0
        self._turns_seen = self._paying_turns = 0
        # Sums over the paying turns: rewards, fees at a price of zero, and units requested.
        self._paying_rewards_lamports = self._paying_fees_lamports = self._paying_units = 0

    def __len__(self) -> int:
        return len(self._runs)

    def saw(self, fact: events.Event | Action, now: float) -> None:
        if self._stopped_at < inf:
            return  # a stopping daemon sets every run aside, which says nothing of them
        match fact:
            case events.Stopping():
                self._stopped_at = now
            case events.Scanned(slot, heads):
                if self._began_at is None:
                    self._began_at, self._first_slot = now, slot
                self._read(dict.fromkeys(self._runs.keys() - heads.keys()), slot, now)
                self._read(heads, slot, now)
            case events.HeadsRead(slot, heads) if self._began_at is not None:
                self._read(heads, slot, now)
            case events.Planned() if run := self._run(fact.run):
                _note_plan(run, fact)
            case RunChanged(reason=Reason.PLANNING):
                pass  # a late quote or plan does not undo the last verdict
            case RunChanged(key, reason) if run := self._run(key):
                run.reason = reason
            case events.FeeQuoted(shape, lamports) if shape.turns:
                if self._quotes.get(shape, lamports) != lamports:
                    self._quotes.clear()  # the fee rules have changed
                self._quotes[shape] = lamports
            case events.FloorSampled(price_microlamports):
                self._floor_microlamports = price_microlamports
            case events.WinnersSampled(_, winners):
                self._winners.extend(winners)

    def outlook(self, now: float) -> Outlook | None:
        """None until there has been a scan, a fee quote and time to see a run stand still."""
        if self._began_at is None or LARGEST not in self._quotes:
            return None
        now = min(now, self._stopped_at)
        if (watched_s := now - self._began_at) < UNTAKEN_AFTER_S:
            return None
        hours = watched_s / HOUR_S
        waiting, new = self._waiting(now, since_slot=-1), self._waiting(now, self._first_slot)
        prices = [winner.price_microlamports for winner in self._winners]
        race_price = median_low(prices) if prices else 0
        cautious = CAUTIOUS_WIN_SHARE * self._races_lamports(race_price, CAUTIOUS_FEES_PER_RACE_WON)
        hopeful = self._races_lamports(0, 1)
        idle_calls = _IDLE_CALLS_PER_HOUR + HOUR_S / self._scan_interval_s
        cautious_turns = CAUTIOUS_WIN_SHARE * self._paying_turns + new.rehearsed_turns
        hourly_calls = Span(
            round(idle_calls + MOST_RPC_CALLS_PER_TURN * cautious_turns / hours),
            round(idle_calls + self._hopeful_calls * (self._paying_turns + new.turns) / hours),
        )
        waiting_calls = Span(
            MOST_RPC_CALLS_PER_TURN * waiting.rehearsed_turns,
            round(self._hopeful_calls * waiting.turns),
        )
        hourly_profit = Span(
            round((cautious + new.cautious_lamports) / hours),
            round((hopeful + new.hopeful_lamports) / hours),
        )
        waiting_profit = Span(round(waiting.cautious_lamports), round(waiting.hopeful_lamports))
        return Outlook(
            watched_s=watched_s,
            fee_lamports=self._quotes[LARGEST],
            turns_seen=self._turns_seen,
            turns_per_hour=round(self._turns_seen / hours),
            paying_turns_per_hour=round(self._paying_turns / hours),
            rivals=self._rivals(),
            waiting_runs=waiting.runs,
            waiting_turns=Span(waiting.rehearsed_turns, waiting.turns),
            waiting_profit_lamports=waiting_profit,
            hourly_profit_lamports=hourly_profit,
            waiting_calls=waiting_calls.hopeful,
            hourly_calls=hourly_calls.hopeful,
            waiting_after_calls_lamports=self._after_calls(waiting_profit, waiting_calls),
            hourly_after_calls_lamports=self._after_calls(hourly_profit, hourly_calls),
        )

    def _after_calls(self, profit: Span, calls: Span) -> Span:
        price = self._policy.call_lamports
        return Span(
            profit.cautious - price * calls.cautious, profit.hopeful - price * calls.hopeful
        )

    def _run(self, key: RunKey) -> _Run | None:
        run = self._runs.get(key.address)
        return run if run and run.head.opened_slot == key.opened_slot else None

    def _read(self, heads: Mapping[Pubkey, RunHead | None], slot: int, now: float) -> None:
        for address, head in heads.items():
            run = self._runs.get(address)
            if run and slot < run.slot:
                continue
            if head is None:
                self._runs.pop(address, None)
                continue
            if run is None or run.head.opened_slot != head.opened_slot:
                # Only a run that opened under our eyes had all its turns taken under them.
                opened_here = head.opened_slot > self._first_slot
                run = self._runs[address] = _Run(head, slot, 0 if opened_here else head.turns, now)
            if (taken := head.turns - run.most_turns) > 0:
                self._turns_seen += taken
                if self._pays(address, run):
                    self._paying_turns += taken
                    self._paying_rewards_lamports += taken * head.turn_reward
                    self._paying_fees_lamports += taken * self._quote(run.shape)
                    self._paying_units += taken * run.shape.compute_limit
                run.most_turns, run.moved_at = head.turns, now
            run.head, run.slot = head, slot

    def _pays(self, address: Pubkey, run: _Run) -> bool:
        """A sponsored run may be turned at a loss, which is no part of this forecast."""
        head, fee = run.head, self._fee_lamports(run)
        return self._policy.refusal(address, head, fee) is None and head.turn_reward > fee

    def _quote(self, needed: Shape) -> int:
        """The daemon asks for the quote of each shape that it would send."""
        return min((fee for shape, fee in self._quotes.items() if covers(shape, needed)), default=0)

    def _fee_lamports(self, run: _Run) -> int:
        priority = priority_fee_lamports(self._floor_microlamports, run.shape.compute_limit)
        return self._quote(run.shape) + priority

    def _races_lamports(self, price_microlamports: int, fees_per_win: float) -> float:
        """Never negative, since the daemon leaves a race that it cannot profit from."""
        price = max(price_microlamports, self._floor_microlamports)
        fees = self._paying_fees_lamports + priority_fee_lamports(price, self._paying_units)
        return max(0.0, self._paying_rewards_lamports - fees_per_win * fees)

    def _waiting(self, now: float, since_slot: int) -> _Waiting:
        total = _Waiting()
        for address, run in self._runs.items():
            head, fee = run.head, self._fee_lamports(run)
            untaken = run.reason in _WOULD_TURN and now - run.moved_at >= UNTAKEN_AFTER_S
            if not (untaken and head.opened_slot > since_slot and self._pays(address, run)):
                continue
            rehearsed = max(0, run.planned_until - head.turns)
            turns = rehearsed if run.plan_ends else max(rehearsed, turns_left(head))
            total.runs += 1
            total.rehearsed_turns += rehearsed
            total.turns += turns
            margin = head.turn_reward - fee * CAUTIOUS_FEES_PER_UNTAKEN_TURN
            total.cautious_lamports += rehearsed * max(0.0, margin)
            total.hopeful_lamports += turns * (head.turn_reward - fee / run.turns_per_transaction)
        return total

    def _rivals(self) -> tuple[Rival, ...]:
        by_signer: defaultdict[Pubkey, list[events.Winner]] = defaultdict(list)
        for winner in self._winners:
            by_signer[winner.signer].append(winner)
        turns = sum(winner.turns for winner in self._winners)
        rivals = [
            Rival(
                signer,
                sum(win.turns for win in wins) / turns,
                median_low(win.price_microlamports for win in wins),
            )
            for signer, wins in by_signer.items()
        ]
        return tuple(sorted(rivals, key=lambda rival: rival.share, reverse=True))


def _note_plan(run: _Run, planned: events.Planned) -> None:
    run.plan_ends = planned.end is not None
    if planned.turns:
        run.shape = shape_of(planned.turns, planned.footprint, run.head)
        run.planned_until = planned.turns[-1].index + 1
    if run.plan_ends:
        run.planned_until = planned.end_turn
    if planned.turns and planned.rehearsed:
        units = max(1.0, mean(turn.compute_units for turn in planned.turns))
        run.turns_per_transaction = max(1, min(MAX_PACK_TURNS, int(MAX_COMPUTE_UNITS // units)))
