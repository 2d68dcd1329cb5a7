"""Estimates from a block's contents the lowest rank that got into it."""

from collections import deque
from collections.abc import Sequence

from cranker.chain.rpc.blocks import Included
from cranker.model.constants import MAX_COMPUTE_UNITS

# No call gives the block limit. No cluster's is below this, and fuller blocks show a higher one.
_LEAST_BLOCK_LIMIT = 48_000_000
_FULL_SHARE = 0.9
_REMEMBERED_BLOCKS = 32


class Floors:
    def __init__(self) -> None:
        self._block_costs: deque[int] = deque(maxlen=_REMEMBERED_BLOCKS)

    def clearing_rank(self, block: Sequence[Included]) -> int:
        """The rank that would have displaced a full turn's worth; zero if there was room.

        The very lowest ranks would mislead: something small always fits in a gap.
        """
        self._block_costs.append(sum(each.cost_units for each in block))
        if self._block_costs[-1] < _FULL_SHARE * max(_LEAST_BLOCK_LIMIT, *self._block_costs):
            return 0
        displaced_units = 0
        for rank, cost_units in sorted((r, cost) for r, cost in block if r is not None):
            displaced_units += cost_units
            if displaced_units >= MAX_COMPUTE_UNITS:
                return rank
        return 0
