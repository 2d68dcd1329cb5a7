"""Updates each line, the leader's capacity and the stall count from a slot's read of the heads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, mode

from solders.pubkey import Pubkey

from cranker.engine.floor import rank_at
from cranker.engine.funding import Funder
from cranker.engine.fuses import Fuses
from cranker.engine.line import Line
from cranker.engine.link import Link
from cranker.engine.pacing import window_of
from cranker.engine.run import Run
from cranker.model.actions import Action, RunSlowed, SampleFloor
from cranker.model.constants import WINDOW_SLOTS
from cranker.model.reasons import Slowdown

_JUDGED_READS = 20
_SLOW_SHARE = 0.7  # of what a slot takes
_MAX_SLOTS_APART = 2 * WINDOW_SLOTS  # reads further apart than this had no work between them


@dataclass(slots=True)
class Progress:
    link: Link
    fuses: Fuses
    funder: Funder
    actions: list[Action]
    slot: int = 0

    def read(self, active: Sequence[Run], lines: dict[Run, Line], slot: int, now: float) -> None:
        slots, link = slot - self.slot, self.link
        if slots <= 0:
            return
        self.slot = slot
        link.pace.read(slot, now)
        runs = [run for run in active if run.slot == slot]
        lines = {run: line for run, line in lines.items() if run.slot == slot}
        for run, line in lines.items():
            self._advance(run, line, now)
        sent_before = now - link.pace.overdue_s
        moved = any(line.passed for line in lines.values())
        if moved and slots == 1:
            self._measure_capacity(lines, sent_before)
        waiting = []
        for run, line in lines.items():
            still = run.line is line and not line.passed and slot >= line.opens_slot
            if still and line.waiting(sent_before):
                waiting.append(line)
                self._stall(run, line, now, behind_our_own=moved)
        if not moved:
            self._nothing_landed(runs, waiting, sent_before)
        for run in runs:
            self._hand_over(run)
            self._judge_speed(run, lines.get(run))
        if sending := [run for run in runs if run.share]:
            link.worked(min(slots, _MAX_SLOTS_APART), sending)

    def _advance(self, run: Run, line: Line, now: float) -> None:
        was_stalled = line.stalled_reads > 0
        last = line.advance(run.head.turns)
        if last and line.bundled:
            self.link.bundles.landed(len(last.bundle))
        elif last and not (was_stalled or run.rivals.contested(run.slot)):
            self.link.pace.landed(now - last.first_sent_at, queued=last.queued)
        if line.broken(run.head.turns, self.fuses.float_lamports(line.fuse) if line.fuse else None):
            run.end_line(broken=True)

    def _measure_capacity(self, lines: dict[Run, Line], sent_before: float) -> None:
        if any(line.bundled for line in lines.values()):
            return
        landed: Counter[Pubkey] = Counter()
        for line in lines.values():
            landed[line.wallet] += line.passed
        # One that waits may have been lost. With a second behind it, that would have been a gap.
        full = any(run.line is line and line.waiting(sent_before, 2) for run, line in lines.items())
        full = full and not any(run.rivals.contested(run.slot) for run in lines)
        self.link.pace.wallet.sample(max(landed.values()), full=full)
        self.link.pace.block.sample(landed.total(), full=full)

    def _stall(self, run: Run, line: Line, now: float, *, behind_our_own: bool) -> None:
        # While our other runs land, this one most likely waits behind them.
        patience = 2 * WINDOW_SLOTS if behind_our_own and not line.bundled else 1
        sent_before = now - patience * self.link.pace.overdue_s
        if not line.waiting(sent_before):
            return
        line.stall(sent_before)
        first = line.flights[0]
        anticipated = first.order.first_turn > line.first_turn
        size, reads = len(first.bundle), line.stalled_reads
        if line.bundled and self.link.bundles.stalled(size, reads, anticipated=anticipated):
            run.end_line()

    def _nothing_landed(self, runs: list[Run], lines: list[Line], sent_before: float) -> None:
        singles = (line for line in lines if not line.bundled)
        stuck = [(line.ladder, line.flights[0].order.price_microlamports) for line in singles]
        if not stuck:
            funding = (self.funder.overdue(run.wallet, sent_before) for run in runs if run.share)
            stuck = [(ladder, ladder.ceiling_microlamports) for ladder in funding if ladder]
        if not stuck:
            return
        ladder, price = max(stuck, key=lambda each: each[0].ceiling_microlamports)
        limit = ladder.shape.compute_limit
        ranks = rank_at(price, limit), rank_at(ladder.ceiling_microlamports, limit)
        if self.link.floor.stalled(self.slot, *ranks, limit):
            self.actions.append(SampleFloor(self.slot))

    def _hand_over(self, run: Run) -> None:
        if (line := run.line) and not line.bundled:
            making = self.slot + 1
            window = window_of(making)
            slots_left = max(0, window * WINDOW_SLOTS - making)
            per_slot = 0 if line.stalled_reads else line.passed or self.link.pace.wallet.per_slot
            line.hand_over(window, slots_left * per_slot)

    def _judge_speed(self, run: Run, line: Line | None) -> None:
        """Name what most often held a run back, if it has been well below the chain's limit."""
        if run.reason is not None:
            run.recent.clear()
            return
        run.recent.append((self._holdup(run, line), line.passed if line else 0))
        if len(run.recent) < _JUDGED_READS:
            return
        slow = mean(n for _, n in run.recent) < _SLOW_SHARE * self.link.pace.wallet.per_slot
        cause = mode([c for c, _ in run.recent if c] or [Slowdown.GAPS]) if slow else None
        run.recent.clear()
        if cause is not run.slowdown:
            run.slowdown = cause
            self.actions.append(RunSlowed(run.key, cause))

    def _holdup(self, run: Run, line: Line | None) -> Slowdown | None:
        link = self.link
        if not run.plan.rehearsed:
            return Slowdown.PROBING
        if run.rivals.contested(run.slot):
            return Slowdown.RIVALS
        if line is None or line is not run.line:
            return Slowdown.GAPS
        if line.stalled_reads:
            return Slowdown.FULL_BLOCKS if link.floor.needed_ranks else Slowdown.GAPS
        if line.bundled or link.per_slot < _SLOW_SHARE * link.pace.wallet.per_slot:
            return Slowdown.SEND_RATE
        return run.holdup
