"""A busy machine, which now and then does nothing for some milliseconds."""

from bisect import bisect_right
from random import Random

_MEAN_STALL_S = 0.012


class Stalls:
    def __init__(self, share, seed, now):
        self._share, self._random = share, Random(seed)
        self._edges = [now, now]  # each stall's start and end

    def after(self, at):
        """When work that is due then gets done."""
        while self._share and self._edges[-1] <= at:
            for mean_s in (_MEAN_STALL_S * (1 - self._share) / self._share, _MEAN_STALL_S):
                self._edges.append(self._edges[-1] + self._random.expovariate(1 / mean_s))
        edge = bisect_right(self._edges, at)
        return self._edges[edge] if edge % 2 else at
