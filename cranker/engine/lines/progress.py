"""What a slot's read of the heads says of each line, and through them of the leader."""

from collections import deque
from collections.abc import Sequence

from cranker.engine import tuning
from cranker.engine.lines.bundle import Bundle
from cranker.engine.lines.course import Course
from cranker.engine.lines.errands import Errands
from cranker.engine.lines.line import Flight, Line, Reading, Verdict
from cranker.engine.prices.floor import Floor
from cranker.engine.prices.ladder import Bid
from cranker.engine.windows.leaders import Leaders
from cranker.engine.windows.rule import way_s
from cranker.model.actions import Action, SampleFloor
from cranker.model.records import Route

Judged = tuple[Course, Line, Reading]


class Progress:
    def __init__(
        self, leaders: Leaders, floor: Floor, errands: Errands, actions: list[Action]
    ) -> None:
        self.slot = 0
        self._leaders, self._floor, self._errands, self._actions = leaders, floor, errands, actions
        self._crowded_out: deque[Flight] = deque(maxlen=tuning.ACTIVE_RUNS)

    def read(self, courses: Sequence[Course], slot: int, now: float) -> list[Judged] | None:
        if (slots := slot - self.slot) <= 0:
            return None
        self.slot = slot
        self._leaders.clock.read(slot, now)
        courses = [course for course in courses if course.run.slot == slot]
        self._note_work(courses, slot, min(slots, tuning.GUESSED_SLOTS))
        moving = [course for course in courses if course.has_moved]
        judged = [
            (course, *each)
            for course in courses
            for each in course.judge(
                self._leaders.capacity.account_units,
                crowded=any(other is not course for other in moving),
            )
        ]
        for _, line, reading in judged:
            if not isinstance(line, Bundle):
                self._learn_leader(line, reading, slot)
        if moving and slots == 1:
            self._measure(judged)
        if moving:
            self._floor.moved(slot)
        else:
            self._stall(courses, judged, slot)
        self._leaders.review()
        return judged

    def gaps(self, missed: Sequence[tuple[Flight, int]]) -> None:
        for flight, slot in missed:
            if flight not in self._crowded_out:
                self._count_fate(flight, slot, gap=True)

    def _note_work(self, courses: Sequence[Course], slot: int, slots: int) -> None:
        leaders, working = self._leaders, [course for course in courses if course.admitted]
        if not working:
            return
        lead = leaders.lead(slot + 1)
        bundled = any(course.bundled for course in working)
        leaders.record.served(
            lead.window, Route.BUNDLE if bundled else lead.routes[-1], fed=lead.fed
        )
        for each in range(slot - slots + 1, slot + 1):
            leaders.record.count(each, forecast_turns=sum(c.slot_turns for c in working))

    def _learn_leader(self, line: Line, reading: Reading, slot: int) -> None:
        leaders = self._leaders
        if reading.passed:
            price = reading.passed[-1].order.price_microlamports
            rank = line.ladder.bid.terms.rank_at(price)
            leaders.record.note(slot, price_microlamports=price, offered_rank=rank)
        if reading.carried and reading.passed:
            leaders.record.count(slot, kept_slots=1)
        elif reading.carried and reading.first:
            gap = reading.verdict is Verdict.GAP
            dropped = reading.verdict is Verdict.DROPPED
            dropped |= gap and self._had_twice(reading.first, slot)
            leaders.record.count(slot, dropped_slots=dropped, gap_slots=gap and not dropped)
        # A leader that reserves by the batch can refuse one at a slot's end, and take the next.
        units = sum(flight.units for flight in reading.passed)
        units += 2 * line.ladder.bid.terms.shape.compute_limit
        if reading.first and units > leaders.capacity.proven_units:
            self._crowded_out.append(reading.first)
        for flight in reading.passed:
            self._count_fate(flight, slot, gap=False)

    def _had_twice(self, flight: Flight, slot: int) -> bool:
        """Before this slot began, so that loss hardly explains its absence."""
        if not (way := flight.given_for(slot)):
            return False
        (route, given), clock = way, self._leaders.clock
        arrived_at = given.last_at + way_s(self._leaders.window(slot), route, clock)
        return given.copies > 1 and arrived_at < clock.start_of(slot)

    def _count_fate(self, flight: Flight, slot: int, *, gap: bool) -> None:
        if (way := flight.given_for(slot)) and way[1].kept_slot >= slot:
            self._leaders.count_fate(slot, *way, gap=gap)

    def _measure(self, judged: Sequence[Judged]) -> None:
        capacity, landed_units = self._leaders.capacity, 0
        for course, line, reading in judged:
            if units := [flight.units for flight in reading.passed]:
                # Whoever took these turns, they fitted. But only ours show what did not.
                ours = not course.run.contested
                landed_units += sum(units) * ours
                admitted_units = sum(units[:-1]) + line.ladder.bid.terms.shape.compute_limit
                full = ours and reading.verdict is Verdict.ADVANCED and reading.backlog > 0
                capacity.admitted(admitted_units, full=full)
        capacity.landed(landed_units)

    def _stall(self, courses: Sequence[Course], judged: Sequence[Judged], slot: int) -> None:
        stuck: list[tuple[Bid, int]] = []
        for course, line, reading in judged:
            if reading.verdict is Verdict.STALLED and reading.first and course.admitted:
                stuck.append((line.ladder.bid, line.ladder.bid.price_microlamports))
                line.send_again(slot)
        if not stuck and any(course.admitted and not course.line for course in courses):
            stuck = [(bid, bid.ceiling_microlamports) for bid in self._errands.overdue]
        if stuck:
            bid, price = max(stuck, key=lambda each: each[0].ceiling_microlamports)
            ranks = bid.terms.rank_at(price), bid.terms.rank_at(bid.ceiling_microlamports)
            if self._floor.stalled(slot, *ranks, bid.terms.shape.compute_limit):
                self._actions.append(SampleFloor(slot))
