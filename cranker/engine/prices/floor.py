"""The least rank that gets into a block, which differs from one leader to the next.

It rises only on evidence that our own transactions do not land. A node reports each block's
lowest price, which is ours whenever we are the cheapest in it: following that figure blindly would
bid us up against ourselves.
"""

from collections.abc import Sequence

from cranker.engine import tuning
from cranker.engine.prices.ranks import rank_at
from cranker.engine.windows.record import Entry, Record
from cranker.engine.windows.rule import window_of
from cranker.model.events import FloorSampled
from cranker.model.reasons import Reason


def shares_taking(entries: Sequence[Entry]) -> dict[int, float]:
    """For no rank at all, and each that a leader has asked for, the share of leaders that take it.

    One that took a high offer says nothing of lower ones, so each need is weighed only against
    the windows that could have shown it.
    """
    shares, share = {}, 1.0
    for need in sorted({entry.needed_rank for entry in entries} - {0}, reverse=True):
        shares[need] = share
        telling = [e for e in entries if e.offered_rank < need and e.needed_rank <= need]
        share *= 1 - sum(entry.needed_rank == need for entry in telling) / max(1, len(telling))
    return shares | {0: share}


class Floor:
    """Follows a stall, finds what it would take to end it, and writes that into the record."""

    def __init__(self, record: Record) -> None:
        self.shares = {0: 1.0}
        self._record = record
        self._stalled_reads = 0
        self._tried_reads = 0  # at the rank now offered
        self._offered_rank = self._most_rank = self._compute_limit = 0
        self._unaffordable = False  # the latest sample asked for more than any stalled turn pays
        self._explained = False  # it asked for more than was offered
        self._guessed = False
        self._since_slot = self._slot = self._sampled_slot = -1

    @property
    def reason(self) -> Reason | None:
        if self._stalled_reads < tuning.STALLED_READS:
            return None
        return Reason.PRICE_FLOOR if self._unaffordable else Reason.STALLED

    @property
    def probing(self) -> bool:
        """Whether so long has passed that one transaction is enough to see if any lands."""
        return self._stalled_reads >= tuning.HOPELESS_READS

    @property
    def hopeless(self) -> bool:
        """Whether to rest: no higher price is left to try."""
        soon = self.probing and self._unaffordable
        reads = tuning.GUESS_READS if soon else tuning.HOPELESS_READS
        return self._stalled_reads > 0 and self._tried_reads >= reads

    def moved(self, slot: int) -> None:
        self._stalled_reads = 0
        self._unaffordable = self._explained = self._guessed = False
        self._review(slot)

    def stalled(self, slot: int, offered_rank: int, most_rank: int, compute_limit: int) -> bool:
        """Nothing of ours landed in this slot. Says whether to sample its block."""
        if not self._stalled_reads or offered_rank != self._offered_rank:
            self._tried_reads = 0
        self._stalled_reads += 1
        self._tried_reads += 1
        self._offered_rank, self._most_rank = offered_rank, most_rank
        self._compute_limit = compute_limit
        self._record.note(slot, offered_rank=offered_rank)
        self._record.count(slot, stalled_slots=1)
        if self._stalled_reads == tuning.STALLED_READS and not self._unaffordable:
            # So many leaders in a row are no chance: what earlier ones took no longer holds.
            self._since_slot = window_of(slot - tuning.STALLED_READS + 1)
        if self._tried_reads == tuning.GUESS_READS and not self._explained:
            self._guess(slot)
        self._review(slot)
        if sampling := window_of(slot) > self._sampled_slot and (
            self._tried_reads >= tuning.SAMPLE_READS
        ):
            self._sampled_slot = slot
        return sampling

    def sampled(self, sample: FloorSampled) -> None:
        if not self._compute_limit:
            return
        rank = max(sample.rank, rank_at(sample.price_microlamports, self._compute_limit))
        self._unaffordable = self._stalled_reads > 0 and rank > self._most_rank
        self._explained = self._stalled_reads > 0 and rank > self._offered_rank
        if rank > self._offered_rank:
            need = int(rank * tuning.FLOOR_MARGIN)
            self._record.note(sample.slot, full=True)
            self._need(sample.slot, need if rank > self._most_rank else min(need, self._most_rank))
            self._review(self._slot)

    def idle(self) -> None:
        """Nothing is being sent. If no guess landed either, the price was not at fault."""
        self._tried_reads = 0
        if self._guessed:
            self._since_slot, self._guessed = self._slot + 1, False
            self._review(self._slot)

    def _guess(self, slot: int) -> None:
        """No block says why nothing lands, so try a higher price."""
        least = rank_at(0, self._compute_limit)
        most = least + int((self._most_rank - least) * tuning.GUESS_SHARE)
        rank = min(most, self._offered_rank * tuning.GUESS_GROWTH)
        if rank > self._offered_rank * tuning.FLOOR_MARGIN:
            self._guessed = True
            self._need(slot, rank)

    def _need(self, slot: int, rank: int) -> None:
        if self._stalled_reads >= tuning.STALLED_READS and rank <= self._most_rank:
            self._since_slot = window_of(slot)  # lower needs have been tried, and were not enough
        self._record.note(slot, needed_rank=rank)

    def _review(self, slot: int) -> None:
        """Each try at a lower price costs a stall, so a floor that returns is kept longer."""
        self._slot = slot
        entries = [entry for entry in self._record.entries if entry.offered_rank]
        needs = [entry.first_slot for entry in entries if entry.needed_rank]
        lately = needs and slot - needs[-1] <= len(needs) * tuning.FLOOR_MEMORY_SLOTS
        self.shares = shares_taking(
            [e for e in entries if lately and e.first_slot >= self._since_slot]
        )
