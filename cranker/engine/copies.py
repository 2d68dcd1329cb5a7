"""How many times to send each transaction. A copy costs a call, and a gap costs slots."""

MAX_COPIES = 8

_MOST_ADDED = 2  # at one gap, which may have had another cause
_PRIOR_WINS = 30  # so that a gap right at the start does not prove a hopeless link
_LEAST_COST_LAMPORTS = 10  # a send that no provider bills still takes our time and bandwidth


def best_copies(loss: float, call_lamports: int, gap_lamports: int) -> int:
    """The count with the least expected cost, if each copy is lost or late by this chance."""
    return min(range(1, MAX_COPIES + 1), key=lambda n: n * call_lamports + loss**n * gap_lamports)


class Copies:
    def __init__(self) -> None:
        self.count = 1
        self.wins_per_gap = float("inf")
        self._wins = 0  # since the last gap
        self._spent_lamports = 0  # on the last copy of each, since the count changed

    def gap(self, call_lamports: int, gap_lamports: int) -> None:
        """A turn was lost or overtaken."""
        self.wins_per_gap = self._wins + _PRIOR_WINS / 2
        loss = (self._wins + _PRIOR_WINS) ** (-1 / self.count)
        best = best_copies(loss, max(call_lamports, _LEAST_COST_LAMPORTS), gap_lamports)
        self.count = min(max(best, self.count), self.count + _MOST_ADDED)
        self._wins = self._spent_lamports = 0

    def won(self, call_lamports: int, gap_lamports: int) -> None:
        """Once the last copy has cost as much as a gap, it is worth a gap to try without it."""
        self._wins += 1
        self.wins_per_gap = max(self.wins_per_gap, self._wins)
        self._spent_lamports += max(call_lamports, _LEAST_COST_LAMPORTS)
        if self.count > 1 and self._spent_lamports > gap_lamports:
            self.count, self._spent_lamports = self.count - 1, 0
