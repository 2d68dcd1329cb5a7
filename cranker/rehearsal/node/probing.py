"""Finds the sections of a run's next turn by simulation, within a budget of calls."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from itertools import chain, islice, repeat

from cranker.curta import RunHead
from cranker.curta.search import Choice, choice_count
from cranker.rehearsal.trials import WRONG_SECTIONS, Trial
from cranker.rehearsal.workers.pool import rewards_left_lamports

_LAMPORTS_A_SIMULATION = 100  # a few times what providers charge for a call
_LEAST_SIMULATIONS = 16  # for a sponsored run, whose reward may be next to nothing
_REFILL_A_SECOND = 0.1

# The first guesses are the good ones. After them, waiting for each answer only loses the turn.
_FIRST_WAVES = (1, 1, 1, 2, 4)
_WAVE = 8


class Allowance:
    """A run's budget of simulations. It refills with each turn found, and slowly with time."""

    def __init__(self, head: RunHead, matrices: int, now: float) -> None:
        self._capacity = 2 * choice_count(matrices) + _LEAST_SIMULATIONS
        self._per_turn = max(head.turn_reward // _LAMPORTS_A_SIMULATION, _LEAST_SIMULATIONS)
        worth = max(rewards_left_lamports(head) // _LAMPORTS_A_SIMULATION, _LEAST_SIMULATIONS)
        self._left = float(min(self._capacity, worth))
        self._refilled_at = now

    def left(self, now: float) -> int:
        self._add((now - self._refilled_at) * _REFILL_A_SECOND)
        self._refilled_at = now
        return int(self._left)

    def spend(self, simulations: int) -> None:
        self._left -= simulations

    def earn_turn(self) -> None:
        self._add(self._per_turn)

    def _add(self, simulations: float) -> None:
        self._left = min(self._capacity, self._left + simulations)


async def search(
    choices: Iterator[Choice],
    attempt: Callable[[Choice], Awaitable[Trial]],
    may_try: Callable[[], int],
) -> Trial | None:
    """The first answer other than "wrong sections", or that one if every choice gave it.

    None if `may_try`, the number of attempts still allowed, falls to zero first.
    """
    sizes = chain(_FIRST_WAVES, repeat(_WAVE))
    for first in choices:
        if (size := min(next(sizes), may_try())) <= 0:
            return None
        wave = first, *islice(choices, size - 1)
        answers = []
        for result in await asyncio.gather(*map(attempt, wave), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            if result.error != WRONG_SECTIONS:
                answers.append(result)
        if answers:
            return min(answers, key=lambda trial: trial.error is not None)
    return Trial((), 0, WRONG_SECTIONS)
