"""A clock that stands still while the process is paused or busy.

These tests are about deadlines of a second or so. On the wall's clock, a loaded machine would make
a prompt server look silent.
"""

import asyncio
import selectors

import pytest

from cranker.chain import pauses
from cranker.chain.pubsub import subscriptions as pubsub
from cranker.chain.rpc import bundles, caps, endpoint, failover, node, pool, vetting

LONGEST_STEP_S = 0.02
WORKING_STEP_S = 1e-5


class CountingSelector(selectors.DefaultSelector):
    """Counts each wait as the time that was asked for, however long it took."""

    now = 0.0

    def select(self, timeout=None):
        step_s = LONGEST_STEP_S if timeout is None else min(timeout, LONGEST_STEP_S)
        ready = super().select(step_s)
        self.now += WORKING_STEP_S + (0 if ready else step_s)
        return ready


class SteadyLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = CountingSelector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

    def skip(self, seconds):
        """As if the process had been stopped for so long."""
        self._clock.now += seconds


def pytest_asyncio_loop_factories(config, item):
    return {"steady": SteadyLoop}


@pytest.fixture(autouse=True)
def the_loops_clock(monkeypatch):
    for module in (bundles, caps, endpoint, failover, node, pauses, pool, pubsub, vetting):
        monkeypatch.setattr(module, "monotonic", lambda: asyncio.get_running_loop().time())
