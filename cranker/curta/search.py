"""Orders the guesses at a turn's sections by what worked before. It assumes no layout."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, permutations
from typing import NamedTuple

Choice = tuple[int, ...]  # one or two matrix sections, numbered from one

_MAX_CONTEXTS = 4096
_GUESSES_A_CONTEXT = 4


class Trail(NamedTuple):
    """The sections that a run's latest turns read."""

    last: Choice = ()
    streak: int = 0  # turns in a row that read `last`
    before: Choice = ()  # what was read before that streak

    @property
    def here(self) -> int:
        return self.last[-1] if self.last else 1

    def then(self, choice: Choice) -> "Trail":
        if choice == self.last:
            return self._replace(streak=self.streak + 1)
        return Trail(choice, 1, self.last)


def choice_count(matrices: int) -> int:
    """Every single section and every ordered pair."""
    return matrices * matrices


class Guesser:
    """Learns, from all the runs of one model, which sections tend to follow which."""

    def __init__(self, matrices: int) -> None:
        self._matrices = matrices
        self._followers: dict[Hashable, Counter[Choice]] = {}
        # Choices as distances from the last section read, which carry over to places not yet seen.
        self._steps: Counter[tuple[int, ...]] = Counter()

    def learn(self, trail: Trail, choice: Choice) -> None:
        self._steps[tuple((section - trail.here) % self._matrices for section in choice)] += 1
        for context in _contexts(trail):
            if context in self._followers or len(self._followers) < _MAX_CONTEXTS:
                self._followers.setdefault(context, Counter())[choice] += 1

    def choices(self, trail: Trail, hint: Choice = ()) -> Iterator[Choice]:
        """Every choice exactly once, the likeliest first."""
        exact, *similar = (
            _commonest(self._followers.get(context, Counter())) for context in _contexts(trail)
        )
        stepped = [
            tuple((trail.here + step - 1) % self._matrices + 1 for step in steps)
            for steps in _commonest(self._steps)
        ]
        learnt = chain(exact[:1], stepped, exact[1:], *similar)
        varied = self._varied(each for each in chain(exact, *similar) if each[0] != trail.here)
        tried: set[Choice] = {()}
        for choice in chain([hint], learnt, self._onwards(trail), varied, self._nearest(trail)):
            if choice not in tried and len(set(choice)) == len(choice):
                tried.add(choice)
                yield choice

    def _onwards(self, trail: Trail) -> Iterator[Choice]:
        """A forward pass tends to stay in a section, go on to the next, or begin again."""
        here = trail.here
        yield (here,)
        for section in (here % self._matrices + 1, 1):
            yield (here, section)
            yield (section,)
        yield trail.last

    def _varied(self, choices: Iterable[Choice]) -> Iterator[Choice]:
        """Earlier jumps with one section changed: where an embedding is depends on its token."""
        sections = range(1, self._matrices + 1)
        for first, second in (choice for choice in choices if len(choice) == 2):
            yield from ((section, second) for section in sections)
            yield from ((first, section) for section in sections)

    def _nearest(self, trail: Trail) -> Iterator[Choice]:
        """Every choice, from the last section read onwards."""
        here = trail.here
        ring = [*range(here, self._matrices + 1), *range(1, here)]
        if trail.last:
            yield from ((here, section) for section in ring)
        yield from ((section,) for section in ring)
        yield from zip(ring, ring[1:] + ring[:1], strict=True)
        yield from permutations(ring, 2)


def _commonest(counts: Counter[Choice]) -> list[Choice]:
    return [choice for choice, _ in counts.most_common(_GUESSES_A_CONTEXT)]


def _contexts(trail: Trail) -> tuple[Hashable, ...]:
    """Ways to describe where a run stands, from the most exact to the least."""
    return tuple(trail), (trail.last, trail.streak), (trail.last,)
