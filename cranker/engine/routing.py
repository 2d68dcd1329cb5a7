"""Which route to send by: whichever has been measured to earn most, net of its calls."""

from collections import deque
from dataclasses import dataclass, field
from math import inf
from statistics import fmean

from cranker.model.events import RouteChanged, SendRefused
from cranker.model.records import Route

_WARM_UP_SLOTS = 3  # in which a backlog builds; they are not scored
_TRIAL_SLOTS = 8  # two leaders, since one may be full or take no bundles
_JUDGED_SLOTS = 24
_BETTER = 1.1  # a change of route costs a slot, so it must promise this much
_BETTER_THAN_DIRECT = 1.5  # the others cost calls or tips, so chance alone must not choose them
_HOPE = 0.6  # of its ceiling, is what an untried route of single sends is expected to earn
_FIRST_MEMORY_SLOTS = {Route.DIRECT: 30, Route.PLAIN: 300, Route.BUNDLE: 30}  # by a trial's cost
_MAX_MEMORY_SLOTS = 5_000
_TIMER_SLACK_S = 0.003  # a timer that fires late must not slow the sends after it


@dataclass(slots=True)
class RouteRecord:
    memory_slots: int
    usable: bool = False
    interval_s: float = 0.0
    calls_per_send: int = 0
    next_send_at: float = -inf
    score: float = 0.0
    known_until_slot: int = -1


@dataclass(slots=True)
class _Trial:
    since_slot: int
    earned: float = 0.0
    scores: deque[float] = field(default_factory=lambda: deque(maxlen=_JUDGED_SLOTS))


class Routes:
    """Scores are profit a slot, as a share of a reward, so runs of any reward compare."""

    def __init__(self, bundle_interval_s: float | None) -> None:
        self._records = {route: RouteRecord(_FIRST_MEMORY_SLOTS[route]) for route in Route}
        self.learn(RouteChanged(Route.PLAIN, 0.0))
        self.learn(RouteChanged(Route.BUNDLE, bundle_interval_s or 0, bool(bundle_interval_s), 0))
        self._chosen = Route.DIRECT  # it costs no calls, so it is tried first
        self._slot = 0  # counts only slots with work
        self._trial = _Trial(0)

    def learn(self, change: RouteChanged) -> None:
        record = self._records[change.route]
        record.usable, record.interval_s = change.usable, change.interval_s
        record.calls_per_send = change.calls_per_send

    @property
    def current(self) -> Route:
        return self._chosen if self._records[self._chosen].usable else Route.PLAIN

    @property
    def single(self) -> Route:
        """The route for what is no bundle."""
        return Route.PLAIN if self.current is Route.BUNDLE else self.current

    def __getitem__(self, route: Route) -> RouteRecord:
        return self._records[route]

    def sent(self, route: Route, sends: int, now: float) -> None:
        record = self._records[route]
        since = max(record.next_send_at, now - min(_TIMER_SLACK_S, record.interval_s / 2))
        record.next_send_at = since + sends * record.interval_s

    def pause(self, route: Route, until: float) -> None:
        self[route].next_send_at = max(self[route].next_send_at, until)

    def earned(self, route: Route, share: float) -> None:
        if route is self.current:
            self._trial.earned += share

    def refused(self, refusal: SendRefused, now: float) -> None:
        self.pause(refusal.route, now + refusal.retry_in_s)
        if refusal.route is Route.BUNDLE is self._chosen and not refusal.throttled:
            self._switch(Route.DIRECT, 0.0)

    def reconsider(self) -> None:
        """The price or the way of starting has changed, so the scores so far say nothing."""
        self._trial = _Trial(self._slot)
        for record in self._records.values():
            record.known_until_slot = -1

    def worked(self, slots: int, ceilings: dict[Route, float]) -> None:
        """Close some slots of work. Each route could at best score its ceiling in each."""
        self._slot += slots
        trial = self._trial
        if self._slot - trial.since_slot > _WARM_UP_SLOTS:
            trial.scores.extend([trial.earned / slots] * slots)
        trial.earned = 0.0
        if not (scores := list(trial.scores)):
            return
        # A trial ends early once it would be lost even if the rest of it went perfectly.
        hoped = scores + [max(ceilings[self.current], *scores)] * (_TRIAL_SLOTS - len(scores))
        alive = any(each > 0 for each in hoped[-_TRIAL_SLOTS:])
        others = [r for r, record in self._records.items() if record.usable and r != self.current]
        expected = {route: self._expected(route, ceilings[route]) for route in others}
        best = max(others, key=expected.__getitem__, default=None)
        better = _BETTER_THAN_DIRECT if self.current is Route.DIRECT else _BETTER
        if best and expected[best] > max(0, better * fmean(hoped) * alive):
            self._switch(best, fmean(scores) * alive)
        elif self._slot - trial.since_slot > _MAX_MEMORY_SLOTS // 10:
            self._records[self.current].memory_slots = _FIRST_MEMORY_SLOTS[self.current]

    def _expected(self, route: Route, ceiling: float) -> float:
        record = self._records[route]
        if self._slot <= record.known_until_slot:
            return record.score
        if route is Route.DIRECT or self.current is Route.BUNDLE:
            return _BETTER * ceiling
        return ceiling * (_HOPE if route is Route.PLAIN else 1)

    def _switch(self, route: Route, score: float) -> None:
        record = self._records[self.current]
        record.score, record.known_until_slot = score, self._slot + record.memory_slots
        record.memory_slots = min(_MAX_MEMORY_SLOTS, record.memory_slots * 2)
        self._chosen, self._trial = route, _Trial(self._slot)
