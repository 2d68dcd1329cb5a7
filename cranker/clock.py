"""The one clock. Every part reads the time here, so that a simulation can supply its own.

The event loop's time will not do, since uvloop counts whole milliseconds.
"""

import time
from contextvars import ContextVar
from typing import Protocol


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def time(self) -> float: ...


# Tasks and callbacks inherit it from whoever starts them.
CLOCK: ContextVar[Clock] = ContextVar("clock", default=time)


def monotonic() -> float:
    """Seconds that never step. Only differences mean anything."""
    return CLOCK.get().monotonic()


def unix_time() -> float:
    """The system's Unix seconds, which step when somebody sets the clock."""
    return CLOCK.get().time()
