"""The one rule for whether a transaction has landed or expired.

"Expired" lets a caller sign another in its place, so it needs proof that no single wrong reply
can give: that the blockhash's life is over, and that a search of that whole life found nothing.
"""

from enum import Enum
from typing import NamedTuple

LIFE_BLOCKS = 150  # of a blockhash, on every public cluster

_ASSUMED_LIFE_BLOCKS = 2 * LIFE_BLOCKS  # where no height can be believed
_HEIGHTLESS_LIFE_SLOTS = 8 * LIFE_BLOCKS  # enough even if seven slots in eight are skipped
_CACHED_SLOTS = LIFE_BLOCKS  # a validator that forgot sooner would run a transaction twice
_BURIED_SLOTS = 8


class Fate(Enum):
    LANDED = "landed"
    PENDING = "pending"  # not known yet, and it may still land
    EXPIRED = "expired"
    UNKNOWN = "unknown"  # it can land no more, but it may have


class Life(NamedTuple):
    """A transaction's blockhash, as the node gave it."""

    slot: int
    last_valid_height: int
    # A second one would pay again. A turn cannot be paid twice, and the audit checks its booking.
    payment: bool = True


class Tip(NamedTuple):
    """The confirmed end of the chain. Its height comes from two methods, to check each other."""

    slot: int
    height: int | None  # None if the node does not say
    last_valid_height: int  # of its newest blockhash


class Search(NamedTuple):
    """What one reply of getSignatureStatuses covered."""

    first_slot: int
    slot: int
    reliable: bool = False  # some endpoints' recent statuses are always null

    @classmethod
    def of_recent(cls, slot: int) -> "Search":
        return cls(slot - _CACHED_SLOTS, slot)


class Sighting(NamedTuple):
    slot: int
    confirmed: bool


def outlived(life: Life, tip: Tip) -> bool:
    """Whether no block after the tip can hold the transaction."""
    slots, blocks = tip.slot - life.slot, tip.last_valid_height - life.last_valid_height
    # A slot has at most one block, though a blockhash may be old when it is handed out.
    if not -LIFE_BLOCKS <= blocks <= slots + LIFE_BLOCKS:
        return slots > _HEIGHTLESS_LIFE_SLOTS
    life_blocks = 0 if tip.height is None else tip.last_valid_height - tip.height
    if not 0 < life_blocks <= _HEIGHTLESS_LIFE_SLOTS:
        life_blocks = _ASSUMED_LIFE_BLOCKS
    elif life.payment:
        life_blocks = max(life_blocks, LIFE_BLOCKS)  # a height that is too high shortens it
    return min(slots, blocks) > life_blocks


def absent_by(life: Life, search: Search, absent_slot: int) -> int:
    """The slot by which it is known not to have landed, after one more search in vain."""
    counts = search.reliable or not life.payment
    joins = search.first_slot <= absent_slot + 1
    return max(search.slot, absent_slot) if counts and joins else absent_slot


def fate(
    life: Life, tip: Tip | None, search: Search, seen: Sighting | None, absent_slot: int
) -> Fate:
    """`search` came after `tip`, and found `seen`. `absent_slot` is from `absent_by`."""
    caught_up = tip is not None and search.slot >= tip.slot
    if seen:
        # Some nodes call a transaction `processed` for ever. One on a dead fork would be gone.
        buried = tip and caught_up and seen.slot + _BURIED_SLOTS <= tip.slot
        return Fate.LANDED if seen.confirmed or buried else Fate.PENDING
    if not (tip and caught_up and outlived(life, tip)):
        return Fate.PENDING
    return Fate.EXPIRED if absent_slot >= tip.slot else Fate.UNKNOWN


def by_balances(searched: Fate, moved: bool | None) -> Fate:
    """The last word on one that was never found. `moved` is None if the balances cannot tell."""
    if moved is None or searched in (Fate.LANDED, Fate.PENDING):
        return searched
    return Fate.LANDED if moved else Fate.EXPIRED
