"""The figures of a part of the books, and a compact table of them for each of many groups."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from operator import add

import msgspec
from msgspec.structs import astuple

from cranker.model.records import Outcome


class Totals(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """As JSON it is an array of these, and zeros at its end may be left out."""

    turns_won: int = 0
    turns_lost: int = 0
    turns_early: int = 0
    turns_duplicate: int = 0
    turns_failed: int = 0
    turns_expired: int = 0
    turns_unknown: int = 0
    transactions: int = 0
    settles: int = 0  # those that succeeded
    rewards_lamports: int = 0
    fees_lamports: int = 0
    tips_lamports: int = 0
    unknown_lamports: int = 0  # the most that `unknown` transactions cost; not in the profit
    deposits_lamports: int = 0
    withdrawals_lamports: int = 0
    unexplained_lamports: int = 0
    calls: int = 0
    call_cost_lamports: int = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(add, astuple(self), astuple(other)))

    @property
    def turns(self) -> Counter[Outcome]:
        return +Counter({outcome: getattr(self, f"turns_{outcome}") for outcome in Outcome})

    @property
    def profit_lamports(self) -> int:
        return self.rewards_lamports - self.fees_lamports - self.tips_lamports

    @property
    def profit_after_calls_lamports(self) -> int:
        return self.profit_lamports - self.call_cost_lamports


_totals_in = msgspec.json.Decoder(Totals).decode
_rows_in = msgspec.json.Decoder(list[list[int]]).decode


def sum_of(arrays: Iterable[str]) -> str:
    """Totals as JSON, added up. Raises ValidationError if a figure is no integer."""
    rows = _rows_in(f"[{','.join(arrays)}]")
    return msgspec.json.encode(list(map(sum, zip_longest(*rows, fillvalue=0)))).decode()


def total_of(arrays: Iterable[str]) -> Totals:
    return _totals_in(sum_of(arrays))


class Groups(Mapping[str, Totals]):
    """In the order of their labels. There may be one for every run, so each is one string."""

    def __init__(self, lines: Sequence[str] = ()) -> None:
        """A line is a label, a tab, and totals as JSON. Those with one label are added up."""
        self._lines: list[str] = []
        start, alike = "\n", []
        for line in [*sorted(lines), ""]:
            if line.startswith(start):
                alike.append(line[len(start) :])
                continue
            if alike:
                self._lines[-1] = start + sum_of([self._lines[-1][len(start) :], *alike])
                alike.clear()
            start = line[: line.find("\t") + 1]
            self._lines.append(line)
        self._lines.pop()

    def __add__(self, other: "Groups") -> "Groups":
        return Groups(self._lines + other._lines)

    def rows(self) -> Iterator[tuple[str, Totals]]:
        """As `items`, with no search for each."""
        for line in self._lines:
            label, array = line.split("\t")
            yield label, _totals_in(array)

    def __getitem__(self, label: str) -> Totals:
        start = f"{label}\t"
        at = bisect_left(self._lines, start)
        if at == len(self._lines) or not self._lines[at].startswith(start):
            raise KeyError(label)
        return _totals_in(self._lines[at].removeprefix(start))

    def __iter__(self) -> Iterator[str]:
        return (line[: line.find("\t")] for line in self._lines)

    def __len__(self) -> int:
        return len(self._lines)
