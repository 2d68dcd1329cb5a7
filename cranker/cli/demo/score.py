"""What the demo shows: each run's progress, the race so far, and the final books."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from cranker.curta import Run, RunState
from cranker.model.actions import Action, Book
from cranker.model.events import Event
from cranker.model.records import Outcome

_RATE_WINDOW_S = 4.0


@dataclass(frozen=True, slots=True)
class Progress:
    model_name: str
    run: Run
    total_turns: int | None  # None: a real model, whose turns nobody knows beforehand

    @property
    def share_done(self) -> float:
        head = self.run.head
        if head.state is RunState.COMPLETE:
            return 1.0
        return (
            head.turns / self.total_turns if self.total_turns else head.generated / head.max_tokens
        )


@dataclass(slots=True)
class Score:
    """The race so far. Our figures are the daemon's bookings; the rest come from the chain."""

    elapsed_s: float = 0.0
    runs: list[Progress] = field(default_factory=list)
    runs_completed: int = 0
    rival_turns: int | None = None  # None: there is no rival
    turns: Counter[Outcome] = field(default_factory=Counter)
    rewards_lamports: int = 0
    costs_lamports: int = 0
    _recent: deque[tuple[float, int]] = field(default_factory=deque)  # (elapsed, turns won)

    @property
    def profit_lamports(self) -> int:
        return self.rewards_lamports - self.costs_lamports

    @property
    def turns_per_s(self) -> float:
        if len(self._recent) < 2:
            return 0.0
        (first_s, first), (last_s, last) = self._recent[0], self._recent[-1]
        return (last - first) / (last_s - first_s)

    def saw(self, fact: Event | Action) -> None:
        if isinstance(fact, Book):
            booking = fact.booking
            self.turns[booking.outcome] += booking.signed.order.turn_count
            self.rewards_lamports += booking.reward_lamports
            self.costs_lamports += booking.fee_lamports + booking.tip_lamports

    def advance(self, elapsed_s: float) -> None:
        self.elapsed_s = elapsed_s
        self._recent.append((elapsed_s, self.turns[Outcome.WON]))
        while len(self._recent) > 2 and self._recent[1][0] <= elapsed_s - _RATE_WINDOW_S:
            self._recent.popleft()


@dataclass(frozen=True, slots=True)
class FinalBooks:
    """Totals under the keys of `cranker report --json`."""

    ledger: Mapping[str, int]
    chain: Mapping[str, int]

    @property
    def agree(self) -> bool:
        return self.ledger == self.chain
