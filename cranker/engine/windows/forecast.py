"""Where a run will stand after each coming slot, if every slot takes all that fits."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable

from msgspec import Struct

from cranker.engine import tuning
from cranker.model.constants import WINDOW_SLOTS

# To the end of the window after next, however late the read of the head.
_HORIZON_SLOTS = 4 * WINDOW_SLOTS


class Forecast(Struct, frozen=True):
    slot: int  # in which the head was read
    heads: tuple[int, ...]  # that one, and one for each slot after it as far as the plan goes

    def expected(self, slot: int) -> int:
        """The next turn, once this slot has ended."""
        return self.heads[max(0, min(slot - self.slot, len(self.heads) - 1))]

    def slot_of(self, turn: int) -> int:
        return self.slot + bisect_right(self.heads, turn)


def forecast(
    head: int,
    slot: int,
    opens_slot: int,
    steps: Iterable[tuple[int, int]],
    compute_limit: int,
    account_units: int,
) -> Forecast:
    """`steps` gives the head after each coming transaction, and its units.

    A leader admits a transaction if the units that it requests fit, and then charges those used.
    """
    heads = [head] * max(1, min(opens_slot - slot, _HORIZON_SLOTS))
    used_units = 0
    for end_turn, units in steps:
        if used_units and used_units + compute_limit > account_units:
            heads.append(head)
            used_units = 0
            if len(heads) > _HORIZON_SLOTS:
                return Forecast(slot, tuple(heads))
        head, used_units = end_turn, used_units + units
    return Forecast(slot, (*heads, head))


class Capacity:
    """The units that a slot gives one account, and all our accounts together."""

    def __init__(self) -> None:
        self.account_units = tuning.FIRST_ACCOUNT_UNITS
        self.proven_units = tuning.LEAST_ACCOUNT_UNITS  # the same, once a slot has been full
        self._full_slots_units: deque[int] = deque(maxlen=tuning.MEASURED_SLOTS)
        self._blocks_units: deque[int] = deque(maxlen=tuning.MEASURED_SLOTS)

    def admitted(self, units: int, *, full: bool) -> None:
        """A slot had room for this much. Only one that left turns waiting shows that it was all."""
        units += tuning.CAPACITY_SLACK_UNITS
        self.proven_units = max(self.proven_units, units)
        if full or units > self.account_units:
            self._full_slots_units.append(units)
            self.account_units = self.proven_units = max(self._full_slots_units)

    def landed(self, units: int) -> None:
        self._blocks_units.append(units)

    @property
    def block_units(self) -> int:
        return max([self.account_units, *self._blocks_units])
