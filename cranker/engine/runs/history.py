"""Who took each recent turn of a run, and in which slot."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from itertools import islice
from math import inf

from msgspec import Struct

from cranker.model.records import Order

_REMEMBERED_READS = 256
_REMEMBERED_TURNS = 2_048


class Circumstances(Struct, frozen=True):
    """What is known of a run around the slot in which one of our turns failed."""

    turns_before: int | None = None  # before that slot, by the last read or by our own wins
    turns_after: int | None = None  # at the first read of that slot or later
    stopped: bool = False  # it was no longer running at that read
    our_win_slot: int | None = None  # where another transaction of ours won the same turn
    contested: bool = False  # rivals have lately taken turns


class _Passed(Struct, frozen=True):
    """A turn that somebody took."""

    slot: int  # of the read that showed it
    slots: int  # since the read before
    nonces: set[int]  # our transactions that may have won it


class History:
    def __init__(self, slot: int, turns: int) -> None:
        self._reads = deque([(slot, turns)], maxlen=_REMEMBERED_READS)
        self._win_slots: dict[int, int] = {}
        self._passed: dict[int, _Passed] = {}

    def read(self, slot: int, turns: int, orders: Iterable[Order]) -> None:
        """`orders` are ours for this run that have not been booked."""
        slot_before, turns_before = self._reads[-1]
        self._reads.append((slot, turns))
        if turns < turns_before or self._win_slots.get(turns, inf) <= slot:  # a fork has died
            self._win_slots = {t: s for t, s in self._win_slots.items() if t < turns}
        for turn in range(turns_before, turns)[-_REMEMBERED_TURNS:]:
            if turn not in self._win_slots:
                self._passed[turn] = _Passed(slot, slot - slot_before, set())
        for order in orders:
            if order.first_turn < turns and order.end_turn > turns_before:
                for turn in self._passed.keys() & range(order.first_turn, order.end_turn):
                    self._passed[turn].nonces.add(order.nonce)
        _trim(self._passed)

    def latest_steps(self, count: int) -> list[int]:
        """The turns that each of the last slots took, newest first; zero where not known."""
        turns = dict(islice(reversed(self._reads), count + 1))
        slots = range(self._reads[-1][0], self._reads[-1][0] - count, -1)
        return [turns[s] - turns[s - 1] if s in turns and s - 1 in turns else 0 for s in slots]

    @property
    def is_overtaken(self) -> bool:
        """Whether statuses have shown us win the turn at which the head was last read."""
        return self._reads[-1][1] in self._win_slots

    def won_any(self, last_turns: int) -> bool:
        head = self._reads[-1][1]
        return not self._win_slots.keys().isdisjoint(range(head - last_turns, head))

    def won(self, order: Order, slot: int) -> None:
        for turn in range(order.first_turn, order.end_turn):
            self._win_slots[turn] = slot
            self._passed.pop(turn, None)
        _trim(self._win_slots)

    def did_not_win(self, order: Order, slot: int) -> None:
        """By this slot it had failed, or had not landed."""
        for turn in range(order.first_turn, order.end_turn):
            if (passed := self._passed.get(turn)) and passed.slot <= slot:
                passed.nonces.discard(order.nonce)

    def take_rivals_turns(self) -> Mapping[tuple[int, int], int]:
        """Those that cannot have been ours, each once, by their read's slot and span."""
        theirs = [turn for turn, passed in self._passed.items() if not passed.nonces]
        return Counter((each.slot, each.slots) for each in map(self._passed.pop, theirs))

    def around(self, turn: int, slot: int, *, stopped: bool, contested: bool) -> Circumstances:
        before = after = None
        for read_slot, turns in reversed(self._reads):
            if read_slot < slot:
                before = turns
                break
            after = turns
        latest = self._reads[-1][1]
        if after is None and stopped:
            after = latest
        stopped = stopped and after == latest
        if self._win_slots.get(turn - 1, slot) < slot:
            before = max(before or 0, turn)
        if after is None and self._win_slots.get(turn + 1, inf) <= slot:
            after = turn + 2
        return Circumstances(before, after, stopped, self._win_slots.get(turn), contested)


def _trim(by_turn: dict[int, int] | dict[int, _Passed]) -> None:
    while len(by_turn) > _REMEMBERED_TURNS:
        del by_turn[next(iter(by_turn))]
