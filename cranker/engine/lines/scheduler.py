"""Keeps a course for each active run, shares the wallets among them, and takes each one's step."""

from collections.abc import Collection, Iterator, Sequence
from math import inf

from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.engine.lines.bundle import Bundle
from cranker.engine.lines.course import Course
from cranker.engine.lines.line import Line, Verdict
from cranker.engine.lines.progress import Judged
from cranker.engine.lines.sharing import Claim, share_out
from cranker.engine.lines.speed import Speed
from cranker.engine.lines.starter import Starter
from cranker.engine.lines.turner import Turner
from cranker.engine.money.purse import Purse
from cranker.engine.prices.floor import Floor
from cranker.engine.prices.ladder import Bid
from cranker.engine.runs.backoffs import Backoffs
from cranker.engine.runs.run import Run
from cranker.engine.windows.leaders import Leaders, Pace
from cranker.model import packing
from cranker.model.actions import Action, RunSlowed, SampleWinners
from cranker.model.constants import MAX_COMPUTE_UNITS
from cranker.model.reasons import Reason, Slowdown
from cranker.model.records import RunKey


class Scheduler:
    def __init__(
        self,
        leaders: Leaders,
        purse: Purse,
        floor: Floor,
        backoffs: Backoffs,
        starter: Starter,
        turner: Turner,
        actions: list[Action],
    ) -> None:
        self._leaders, self._purse, self._floor, self._backoffs = leaders, purse, floor, backoffs
        self._starter, self._turner, self._actions = starter, turner, actions
        self._courses: dict[RunKey, Course] = {}  # in the order of runs
        self._due_at: dict[Course, float] = {}
        self._speeds: dict[RunKey, Speed] = {}
        self._holdups: dict[RunKey, Reason | None] = {}

    @property
    def courses(self) -> Collection[Course]:
        return self._courses.values()

    @property
    def lines(self) -> Iterator[Line]:
        return (line for course in self.courses for line in course.lines)

    def slowdown(self, run: Run) -> Slowdown | None:
        return self._speeds[run.key].slowdown if run.key in self._speeds else None

    def pace(self, now: float) -> Pace | None:
        """Of the best run that has a line."""
        lead = self._leaders.leads(now)[0]
        ways = ((c, c.line, lead.routes[-1], lead.window) for c in self.courses if c.line)
        return next((self._turner.pace(*way, now) for way in ways), None)

    def react(self, judged: Sequence[Judged], now: float) -> None:
        """Give up a line that waits at too low a price, or on a route that we have left."""
        for course, line, reading in judged:
            waits = not reading.passed or course.run.raced
            if waits and line is course.line and isinstance(bid := course.bid, Bid):
                # Samples of one rival differ by as much as the margin that each bid allows for.
                margin = tuning.RIVAL_MARGIN_MICROLAMPORTS * course.run.rivals.outbidding
                outranked = bid.price_microlamports > line.ladder.bid.price_microlamports + margin
                rerouted = isinstance(line, Bundle) != course.bundled
                if course.admitted and (outranked or rerouted):
                    course.abandon()
        for course in self.courses:
            if course.run.reason is None:
                self._judge_speed(course, [each for each in judged if each[0] is course], now)

    def share(self, active: Sequence[Run], changed: Collection[Run], now: float) -> None:
        """Appraise the runs that have changed, and admit the best that there is room for."""
        self._follow(active)
        capacity, bundled = self._leaders.capacity, self._leaders.prefers_bundles(now)
        for course in (course for course in self.courses if course.run in changed):
            course.look_ahead(one_at_a_time=self._one_at_a_time(course.run), bundled=bundled)
            course.appraise(self._starter.appraise(course, course.run.head.turns))
            self._ask(course, now)
        claims = [self._claim(course, now) for course in self.courses]
        if self._purse.unpaid.on_trial:
            first = next((n for n, claim in enumerate(claims) if claim.units), 0)
            claims[first + 1 :] = [Claim(0, 0, None)] * len(claims[first + 1 :])
        wallets = [] if self._purse.policy.dry_run else self._purse.wallets.usable
        shares = share_out(claims, wallets, capacity.account_units, capacity.block_units)
        courses = list(self.courses)
        for place, (course, wallet) in enumerate(zip(courses, shares, strict=True)):
            wallet_before, rank_before = course.wallet, course.least_rank
            course.place(wallet, _rank_above(courses[place + 1 :], wallet) if wallet else 0)
            if course.least_rank != rank_before:
                course.appraise(self._starter.appraise(course, course.run.head.turns))
            elif wallet == wallet_before and course.run not in changed:
                continue
            self._due_at[course] = now
            if wallet:
                course.foresee(capacity.account_units)
                self._starter.keep_spares(course, now)

    def journalled(self, nonces: Collection[int], now: float) -> None:
        for course in self.courses:
            if sum(line.journalled(nonces) for line in course.lines):
                self._due_at[course] = now

    def hurry(self, now: float) -> None:
        """The leaders or their slots have changed, so any run may have something to send."""
        self._due_at = dict.fromkeys(self.courses, now)

    def lost(self, nonces: Collection[int]) -> None:
        for course in self.courses:
            course.lost(nonces)

    def step(self, now: float) -> float:
        """Send what is due, best run first, and return when more will be."""
        for course, due_at in self._due_at.items():
            if due_at <= now:
                self._due_at[course] = self._step(course, now)
        return min(self._due_at.values(), default=inf)

    def _step(self, course: Course, now: float) -> float:
        run = course.run
        if (run.active_reads or course.packs) and now - run.read_at > tuning.STALE_HEAD_S:
            return inf
        due_at = self._sign(course, now)
        if course.admitted and course.line:
            due_at = min(due_at, self._turner.give(course, now))
        return due_at

    def _follow(self, active: Sequence[Run]) -> None:
        before, fee = self._courses, self._purse.base_fee_lamports
        courses = [
            before.pop(run.key) if run.key in before else Course(run, self._purse.fuses)
            for run in active
        ]
        courses.sort(
            key=lambda c: c.run.worth(fee, self._backoffs, incumbent=c.admitted), reverse=True
        )
        for key, course in before.items():
            course.abandon()
            self._speeds.pop(key, None)
            self._holdups.pop(key, None)
        self._courses = {course.run.key: course for course in courses}
        self._due_at = {course: self._due_at.get(course, inf) for course in courses}

    def _one_at_a_time(self, run: Run) -> bool:
        """A run that has rested must first win a turn, except in a race, which that could not."""
        struck = any(self._backoffs[key].strikes for key in run.backoff_keys) and not run.raced
        doubtful = struck or self._floor.probing or self._purse.unpaid.on_trial
        return doubtful or not (run.plan.rehearsed and self._purse.policy.fuses)

    def _claim(self, course: Course, now: float) -> Claim:
        run, wallet = course.run, course.line.wallet if course.line else None
        if not isinstance(course.bid, Bid) or (not course.line and run.sizing_up_rivals(now)):
            return Claim(0, 0, wallet)
        units = self._leaders.capacity.account_units
        if course.one_at_a_time or run.plan.end:
            units = min(units, sum(map(packing.units_of, course.packs)))
        return Claim(units, course.bid.terms.shape.compute_limit, wallet)

    def _ask(self, course: Course, now: float) -> None:
        run = course.run
        # A head that was just noticed will do to plan from, which saves a round trip.
        if run.active_reads or run.slot + 1 >= self._leaders.clock.slot_at(now):
            signed_turns = max(
                (line.next_turn - run.head.turns for line in course.lines), default=0
            )
            lead_turns = tuning.PLAN_LEAD_TURNS + 2 * max(0, signed_turns)
            if run.reason is Reason.QUEUED:
                lead_turns = tuning.QUEUED_PLAN_TURNS
            if want := run.plan.request(run.key, run.head, run.slot, lead_turns):
                self._actions.append(want)
        every_s = tuning.DRY_RUN_SAMPLE_S if self._purse.policy.dry_run else tuning.RIVAL_SAMPLE_S
        if run.rivals.wants_sample(now, every_s):
            self._actions.append(SampleWinners(run.key))

    def _sign(self, course: Course, now: float) -> float:
        run, bid, dry_run = course.run, course.bid, self._purse.policy.dry_run
        reason, wake_at = None, inf
        if run.fruitless and not dry_run:
            reason = Reason.OUTBID
        elif self._floor.hopeless:
            reason = self._floor.reason
        elif isinstance(bid, Reason):
            reason = bid
        elif course.admitted:
            reason, wake_at = self._turner.sign(course, bid, now)
        elif not course.line and run.sizing_up_rivals(now):
            reason = Reason.PLANNING
        elif dry_run:
            reason = Reason.DRY_RUN
        elif self._purse.wallets.usable:
            reason = Reason.QUEUED
        else:  # a balance may not be known yet
            reason = Reason.WALLET_LOW if self._purse.wallets.all_low else Reason.PLANNING
        self._holdups[run.key] = reason
        if reason in tuning.RESTS_S and not (reason is Reason.OUTBID and dry_run):
            assert reason
            run.rest(reason, now)
        elif reason is None or (course.line and course.admitted):
            reason = self._floor.reason
        elif reason is Reason.PLANNING and run.reason in (None, Reason.DRY_RUN, self._floor.reason):
            return wake_at  # a probed run is between plans after every turn, which is no news
        self._actions += run.announce(reason)
        return wake_at

    def _judge_speed(self, course: Course, judged: Sequence[Judged], now: float) -> None:
        run, leaders = course.run, self._leaders
        verdicts = {reading.verdict for *_, reading in judged}
        lead, holdup = leaders.leads(now)[0], self._holdups.get(run.key)
        sends = leaders.sends_per_slot(lead.routes[0], lead.window)
        per_slot = leaders.capacity.account_units / MAX_COMPUTE_UNITS
        causes = {
            Slowdown.PROBING: not run.plan.rehearsed,
            Slowdown.RIVALS: run.contested,
            Slowdown.FULL_BLOCKS: Verdict.STALLED in verdicts and len(self._floor.shares) > 1,
            Slowdown.SEND_RATE: isinstance(course.line, Bundle)
            or sends < tuning.SLOW_SHARE * per_slot,
            Slowdown.GAPS: Verdict.GAP in verdicts,
            Slowdown.LIMITS: course.one_at_a_time or holdup not in (None, Reason.PLANNING),
            Slowdown.PLANNING: holdup is Reason.PLANNING,
            Slowdown.SHARED: sum(each.admitted for each in self.courses) > 1,
        }
        units = sum(flight.units for *_, reading in judged for flight in reading.passed)
        speed = self._speeds.setdefault(run.key, Speed())
        cause = next((cause for cause, holds in causes.items() if holds), None)
        if speed.note(cause, units / leaders.capacity.account_units):
            self._actions.append(RunSlowed(run.key, speed.slowdown))


def _rank_above(lesser: Sequence[Course], wallet: Pubkey) -> int:
    """A run must not wait under the backlog of a lesser one on its wallet."""
    ranks = (
        line.ladder.bid.terms.rank_at(line.ladder.top_microlamports) + 1
        for course in lesser
        for line in course.lines
        if line.wallet == wallet and line.next_turn > course.run.head.turns + course.slot_turns
    )
    return max(ranks, default=0)
