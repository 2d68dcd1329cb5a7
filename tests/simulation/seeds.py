"""Plays one seed on a loop and in a folder of its own, and says how it ended."""

import asyncio
import gc
import signal
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.simulation.draw import Draw
from tests.simulation.play import Play
from tests.simulation.wires import WiredLoop

_MOST_CPU_S = 180


@dataclass
class Result:
    seed: int
    world: dict = field(default_factory=dict)
    seconds: float = 0.0  # simulated
    turns_won: int = 0
    trace: str = ""
    reached: set = field(default_factory=set)
    log: str = ""
    failure: BaseException | None = None


def play_seed(seed, without=(), added=()):
    draw = Draw(seed, without, added)
    result = Result(seed, vars(draw))
    gc.collect()  # or what the last world left could be finalised within this one
    with TemporaryDirectory() as folder, asyncio.Runner(loop_factory=WiredLoop) as runner:
        play = Play(draw, result, Path(folder))
        try:
            with _cpu_limit():
                runner.run(play.run())
        except (Exception, Stuck) as error:
            result.failure = error
        play.note_result(runner.get_loop().time())
    return result


class Stuck(SystemExit):
    """An exit, so that neither the daemon nor the loop catches it."""


@contextmanager
def _cpu_limit():
    """A daemon that spins never lets virtual time pass, so no timeout would end it."""

    def stuck(*_):
        raise Stuck(f"it has taken {_MOST_CPU_S} s of CPU")

    before = signal.signal(signal.SIGVTALRM, stuck)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
