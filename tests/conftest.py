import fcntl
import gc
import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support.forks import ForkedLocalnet, share_a_server
from tests.support.ordering import mixed, simulations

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
    """A cluster with 80 ms slots. `@pytest.mark.localnet(slot_s=0.2)` overrides its profile."""
    marker = request.node.get_closest_marker("localnet")
    async with ForkedLocalnet("fast", **(marker.kwargs if marker else {})) as net:
        yield net


def pytest_configure(config):
    config.addinivalue_line("markers", "localnet(**overrides): the `localnet` fixture's profile")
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


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):  # there are several workers
        items[:] = mixed(items)
        for item in simulations(items):
            item.add_marker(pytest.mark.xdist_group("simulations"))


def pytest_collection_finish():
    # Or each sweep for cycles would go through every import and every test.
    gc.freeze()
    gc.set_threshold(20_000)
