"""The least price that gets into a block, which differs from one leader to the next.

It rises only on evidence that our own transactions do not land. A node reports each block's
lowest price, which is ours whenever we are the cheapest in it: following that figure blindly would
bid us up against ourselves.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cranker.model.constants import WINDOW_SLOTS
from cranker.model.events import FloorSampled
from cranker.model.reasons import Reason

_STALLED_READS = 10  # with nothing landed: more than two leaders, so the operator is told
_HOPELESS_READS = 20
_SAMPLE_READS = 2  # one read with nothing landed may be a lost send
_TRIAL_READS = 6  # that a price is tried for: more than one leader
_GUESS_GROWTH = 2  # of the rank
_GUESS_SHARE = 0.75  # of the ceiling: a guess never takes all the profit
_MARGIN = 1 + 1 / 32  # above a sampled rank, which moves from block to block
_FIRST_MEMORY_SLOTS, _MAX_MEMORY_SLOTS = 64, 1_024
_LEADER_LAMPORTS = 2_500  # the leader's half of the signature fee, which counts towards rank
_OVERHEAD_UNITS = 10_000  # what a leader adds to a turn's requested units, about


def rank_at(price_microlamports: int, compute_limit: int) -> int:
    paid = price_microlamports * compute_limit + _LEADER_LAMPORTS * 1_000_000
    return paid // (compute_limit + _OVERHEAD_UNITS)


def price_at(rank: int, compute_limit: int) -> int:
    owed = rank * (compute_limit + _OVERHEAD_UNITS) - _LEADER_LAMPORTS * 1_000_000
    return max(0, -(-owed // compute_limit))


class Window(NamedTuple):
    """The rank offered in one leader's slots, and the rank needed: equal if ours landed."""

    offered_rank: int
    needed_rank: int


def share_taking(rank: int, windows: Sequence[Window]) -> float:
    """The share of leaders that take this rank.

    One that took a high offer says nothing of lower ones, so each need is weighed only against
    the windows that could have shown it.
    """
    share = 1.0
    for need in {w.needed_rank for w in windows if w.needed_rank > max(rank, w.offered_rank)}:
        telling = [w for w in windows if w.offered_rank < need and w.needed_rank <= need]
        share *= 1 - sum(w.needed_rank == need for w in telling) / len(telling)
    return share


def best_rank(windows: Sequence[Window], most_rank: int, margin: Callable[[int], int]) -> int:
    """The rank that earns most: the share of leaders that take it, times the profit left."""
    needs = {w.needed_rank for w in windows if w.offered_rank < w.needed_rank <= most_rank}
    return max([0, *sorted(needs)], key=lambda rank: share_taking(rank, windows) * margin(rank))


class Floor:
    def __init__(self) -> None:
        self.stalled_reads = 0
        self.unaffordable = False  # the latest sample asked for more than any stalled turn pays
        self._windows: dict[int, Window] = {}  # by number
        self._memory_slots = _FIRST_MEMORY_SLOTS
        self._forgot_slot = self._needed_slot = self._sampled_slot = -1
        self._offered_rank = self._most_rank = self._compute_limit = 0
        self._tried_reads = 0  # at the rank now offered
        self._guessed = False

    @property
    def windows(self) -> list[Window]:
        return list(self._windows.values())

    @property
    def needed_ranks(self) -> list[int]:
        """Of the leaders that turned us away."""
        return [w.needed_rank for w in self._windows.values() if w.needed_rank > w.offered_rank]

    @property
    def reason(self) -> Reason | None:
        if self.stalled_reads < _STALLED_READS:
            return None
        return Reason.PRICE_FLOOR if self.unaffordable else Reason.STALLED

    @property
    def hopeless(self) -> bool:
        """Whether to rest: no higher price is left to try."""
        reads = _TRIAL_READS if self.probing and self.unaffordable else _HOPELESS_READS
        return self.stalled_reads > 0 and self._tried_reads >= reads

    @property
    def probing(self) -> bool:
        """Whether so long has passed that one transaction is enough to see if any lands."""
        return self.stalled_reads >= _HOPELESS_READS

    def moved(self) -> None:
        self.stalled_reads, self.unaffordable, self._guessed = 0, False, False

    def landed(self, slot: int, offered_rank: int) -> None:
        self.moved()
        if slot // WINDOW_SLOTS not in self._windows:
            self._remember(slot, Window(offered_rank, offered_rank))
        # While some leaders still turn us away, it is likely that others would at a lower price.
        if slot - self._needed_slot > self._memory_slots and self.needed_ranks:
            self._windows, self._forgot_slot = {}, slot

    def stalled(self, slot: int, offered_rank: int, most_rank: int, compute_limit: int) -> bool:
        """Nothing of ours landed in this slot. Says whether to sample its block."""
        if not self.stalled_reads or offered_rank != self._offered_rank:
            self._tried_reads = 0
        self.stalled_reads += 1
        self._tried_reads += 1
        self._offered_rank, self._most_rank = offered_rank, most_rank
        self._compute_limit = compute_limit
        if self.stalled_reads == _STALLED_READS:
            # So many leaders in a row are no chance: what earlier ones took no longer holds.
            self._windows = {n: w for n, w in self._windows.items() if w[1] > w[0]}
        if self._tried_reads == _TRIAL_READS and not self.unaffordable:
            self._guess(slot)
        new_leader = slot // WINDOW_SLOTS > self._sampled_slot // WINDOW_SLOTS
        if sampling := new_leader and self._tried_reads >= _SAMPLE_READS:
            self._sampled_slot = slot
        return sampling

    def sampled(self, sample: FloorSampled) -> bool:
        """Says whether the block wanted more than we offered, and no more than we can pay."""
        if not self._compute_limit:
            return False
        rank = max(sample.rank, rank_at(sample.price_microlamports, self._compute_limit))
        if higher := rank > self._offered_rank:
            need = int(rank * _MARGIN)
            self._need(sample.slot, need if rank > self._most_rank else min(need, self._most_rank))
        self.unaffordable = self.stalled_reads > 0 and rank > self._most_rank
        return higher and not self.unaffordable

    def idle(self) -> None:
        """Nothing is being sent. If no guess landed either, the price was not at fault."""
        self._tried_reads = 0
        if self._guessed:
            self._windows, self._guessed = {}, False

    def _guess(self, slot: int) -> None:
        """No block says why nothing lands, so try a higher price."""
        least = rank_at(0, self._compute_limit)
        most = least + int((self._most_rank - least) * _GUESS_SHARE)
        rank = min(most, int(self._offered_rank * _GUESS_GROWTH))
        if rank > self._offered_rank * _MARGIN:
            self._guessed = True
            self._need(slot, rank)

    def _need(self, slot: int, rank: int) -> None:
        if self._forgot_slot >= 0:
            # Each try at a lower price costs a stall, so a floor that returns is kept longer.
            returned = slot - self._forgot_slot < _FIRST_MEMORY_SLOTS
            longer = min(_MAX_MEMORY_SLOTS, 2 * self._memory_slots)
            self._memory_slots = longer if returned else _FIRST_MEMORY_SLOTS
            self._forgot_slot = -1
        if self.stalled_reads >= _STALLED_READS and rank <= self._most_rank:
            self._windows.clear()  # lower needs have been tried, and were not enough
        self._remember(slot, Window(self._offered_rank, rank))
        self._needed_slot = slot

    def _remember(self, slot: int, window: Window) -> None:
        self._windows[slot // WINDOW_SLOTS] = window
        if len(self._windows) > _MAX_MEMORY_SLOTS // WINDOW_SLOTS:
            del self._windows[min(self._windows)]
