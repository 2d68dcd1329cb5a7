"""The course of one active run: what lies ahead of it, its line, and the line that comes next."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from math import inf

from msgspec import Struct
from solders.pubkey import Pubkey

from cranker.engine.lines.line import OPEN, Line, Read, Reading, Verdict
from cranker.engine.money.fuses import Fuses
from cranker.engine.prices.ladder import Bid
from cranker.engine.runs.run import Run
from cranker.engine.windows.forecast import Forecast, forecast
from cranker.model import packing
from cranker.model.constants import MAX_COMPUTE_UNITS
from cranker.model.reasons import Reason
from cranker.model.records import Shape

_NEVER = 2**62


class Handover(Struct, frozen=True):
    """Where a line ends, and the next one takes over."""

    turn: int
    slot: int  # the first of the next line


class Course:
    def __init__(self, run: Run, fuses: Fuses) -> None:
        self.run = run
        self.packs: list[packing.Pack] = []
        self.one_at_a_time = self.bundled = False
        self.bid: Bid | Reason = Reason.PLANNING
        self.wallet: Pubkey | None = None  # once one has room for it
        self.least_rank = 0  # that outranks the lesser runs on that wallet
        self.forecast = Forecast(run.slot, (run.head.turns,))
        self.slot_turns = 0  # that one slot could take
        self.line: Line | None = None
        self.successor: Line | None = None  # staged, and so far known to later leaders alone
        self._fuses = fuses
        self._reaches: dict[Line, int] = {}  # the turn at which each must end, at the latest
        self._unexplained_slot = -1

    @property
    def admitted(self) -> bool:
        return self.wallet is not None

    @property
    def lines(self) -> Iterator[Line]:
        return (line for line in (self.line, self.successor) if line)

    @property
    def most_pack_turns(self) -> int:
        """A rival that takes one turn of a pack fails all of it."""
        return 1 if self.run.contested else packing.MAX_PACK_TURNS

    @property
    def pack_turns(self) -> int:
        """In the next transaction."""
        return len(self.packs[0]) if self.packs else 1

    @property
    def awaits_news(self) -> bool:
        """The head is known to be out of date, or the last line broke unexplained with no win."""
        return self.run.history.is_overtaken or self._unexplained_slot == self.run.slot

    @property
    def has_moved(self) -> bool:
        """Whether the head has passed any of the line since it was last judged."""
        flights = self.line.flights if self.line else None
        return flights[0].order.first_turn < self.run.head.turns if flights else False

    def look_ahead(self, *, one_at_a_time: bool, bundled: bool) -> None:
        self.bundled = bundled
        packs = self.run.plan.packs(self.run.head, self.most_pack_turns)
        self.packs, self.one_at_a_time = packs[:1] if one_at_a_time else packs, one_at_a_time

    def appraise(self, bid: Bid | Reason) -> None:
        self.bid = bid

    def place(self, wallet: Pubkey | None, least_rank: int) -> None:
        self.wallet, self.least_rank = wallet, least_rank

    def foresee(self, account_units: int) -> None:
        """Make the forecast, and drop a successor that the run will not reach in time."""
        run, bid = self.run, self.line.ladder.bid if self.line else self.bid
        limit = bid.terms.shape.compute_limit if isinstance(bid, Bid) else MAX_COMPUTE_UNITS
        steps = ((pack[-1].index + 1, packing.units_of(pack)) for pack in self.packs)
        opens_slot = self.line.opens_slot if self.line else 0
        self.forecast = forecast(run.head.turns, run.slot, opens_slot, steps, limit, account_units)
        self.slot_turns = next(
            (each - run.head.turns for each in self.forecast.heads if each > run.head.turns), 0
        )
        successor = self.successor
        if successor and self.forecast.expected(successor.opens_slot - 1) < successor.first_turn:
            self._close(successor)
        if self.line:
            self.line.cut_where_dropped(self.forecast)
        self._reaches = {line: self._reach(line) for line in self.lines}

    def packs_from(self, turn: int) -> list[packing.Pack]:
        return self.packs[bisect_left(self.packs, turn, key=lambda pack: pack[0].index) :]

    def pack_at(self, turn: int, end_turn: int) -> packing.Pack:
        """Empty if it is not planned, or may yet grow while earlier turns keep the leader busy."""
        plan, head = self.run.plan, self.run.head
        if plan.footprint is None:
            return ()
        most = min(self.most_pack_turns, end_turn - turn)
        pack = packing.pack_at(plan.turns, turn, most, plan.footprint, head.account_bytes)
        complete = turn + len(pack) in plan.turns or plan.ends_at(turn + len(pack))
        return pack if complete or turn == head.turns else ()

    def fits(self, pack: packing.Pack, shape: Shape) -> bool:
        assert self.run.plan.footprint
        return packing.suits(shape, pack, self.run.plan.footprint, self.run.head.account_bytes)

    def handover(self, line: Line, private_slots: Collection[int]) -> Handover:
        """The last good place to end a line.

        Best is a window's boundary, where the next ladder can wait at the new leader. Failing
        that it is a slot's end, so that the next ladder has a whole slot to arrive in.
        """
        if line is self.line and self.successor:
            return Handover(self.successor.first_turn, self.successor.opens_slot)
        ahead, reach = self.forecast, self._reaches[line]
        if reach >= ahead.heads[-1]:
            return Handover(reach, _NEVER)
        ends = [
            Handover(turn, slot)
            for slot, turn in enumerate(ahead.heads[1:], ahead.slot + 2)
            if max(line.next_turn, line.first_turn + 1) <= turn <= reach
        ]
        boundaries = [end for end in ends if end.slot in private_slots]
        return (boundaries or ends or [Handover(reach, ahead.slot_of(reach - 1) + 1)])[-1]

    def open(self, line: Line) -> None:
        if line.fuse:
            self._fuses.take(line.fuse, lone=line.ladder.is_lone)
        if self.line:
            self.successor = line
        else:
            self.line = line

    def judge(self, account_units: int, *, crowded: bool) -> list[tuple[Line, Reading]]:
        """Take the run's latest read. A successor is judged once the run has come to it."""
        run, readings = self.run, []
        read = Read(run.slot, run.head.turns, account_units, run.contested, crowded)
        reached = self.successor if self._has_reached(self.successor) else None
        for line in filter(None, (self.line, reached)):
            left = self._fuses.float_lamports(line.fuse) if line.fuse else inf
            reading = line.judge(read, left)
            readings.append((line, reading))
            if reading.verdict not in OPEN:
                self._close(line)
            if reading.verdict in (Verdict.GAP, Verdict.BEATEN) and not line.landed:
                self._unexplained_slot = run.slot
        if reached and reached is self.successor:
            self.line, self.successor = reached, None
        return readings

    def explained(self, slot: int) -> None:
        """The statuses of this slot have been read."""
        if slot >= self._unexplained_slot:
            self._unexplained_slot = -1

    def abandon(self) -> None:
        """Stop counting on what is in flight. It may still land, and is still followed."""
        for line in list(self.lines):
            self._close(line)

    def lost(self, nonces: Collection[int]) -> None:
        """These can no longer win, so neither can those behind them."""
        if self.successor and self.successor.holds(nonces):
            self._close(self.successor)
        if self.line and self.line.holds(nonces):
            self.abandon()

    def drop_if_empty(self) -> None:
        for line in list(self.lines):
            if not line.flights:
                self._close(line)

    def _reach(self, line: Line) -> int:
        """Where its rungs run out, or a transaction no longer fits its shape."""
        turn = line.next_turn
        for pack in self.packs_from(turn)[: line.rungs_left]:
            if not self.fits(pack, line.ladder.bid.terms.shape):
                break
            turn = pack[-1].index + 1
        return turn

    def _has_reached(self, line: Line | None) -> bool:
        return line is not None and self.run.head.turns >= line.first_turn

    def _close(self, line: Line) -> None:
        if line.fuse:
            self._fuses.release(line.fuse, self.run.slot)
        self.line, self.successor = (None if x is line else x for x in (self.line, self.successor))
