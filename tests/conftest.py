import asyncio
import fcntl
import gc
import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.simulation.wires import WiredLoop
from tests.support.clusters import cluster_for
from tests.support.forks import share_a_server

# Where this is set, every worker and every process that it starts compiles all its imports anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# A shell's background job ignores Ctrl-C, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Seeded and untimed, so that a busy machine gives the same result as an idle one.
settings.register_profile(
    "steady",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("steady")


@pytest.fixture
async def localnet(request):
    """A `fast` cluster. It is simulated, unless the test is marked `real_clock`."""
    async with cluster_for(request) as net:
        yield net


def pytest_asyncio_loop_factories(config, item):
    if "localnet" in item.fixturenames and not item.get_closest_marker("real_clock"):
        return {"virtual": WiredLoop}
    return {"real": asyncio.new_event_loop}


def pytest_xdist_auto_num_workers():
    """xdist would count the host's cores, also where this process may use fewer."""
    return len(os.sched_getaffinity(0))


def pytest_configure(config):
    config.addinivalue_line("markers", "localnet(**overrides): the `localnet` fixture's profile")
    config.addinivalue_line("markers", "real_clock: its `localnet` is a process, with real sockets")
    if config.getoption("numprocesses"):
        share_a_server()  # before the workers start, or each would import the product for its own


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """One worker at a time imports a file, so that the others find it compiled."""
    if not isinstance(collector, pytest.Module):
        return (yield)
    with collector.path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return (yield)


def pytest_collection_finish():
    # Or each sweep for cycles would go through every import and every test.
    gc.freeze()
    gc.set_threshold(20_000)
