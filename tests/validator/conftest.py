import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

from cranker.curta import RunState
from cranker.localnet.standin.models import standin_model
from tests.support import real_cluster

_LIGHT_MODELS = "stories260K", "stories15M", "sections40", "sections63"


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.xdist_group("validator"))
    # The recorded replies are those of a cluster that no other test has changed.
    items.sort(key=lambda item: item.path != Path(__file__).with_name("test_fixtures.py"))


@pytest.fixture(scope="session")
def ports():
    """One cluster for all these tests, since it is slow to start."""
    if real_cluster.BINARY is None:
        pytest.skip(real_cluster.NO_BINARY)
    models = [replace(standin_model(name), light=True) for name in _LIGHT_MODELS]
    with real_cluster.running([standin_model("quick"), *models]) as ports:
        yield ports


@pytest.fixture
async def validator(ports):
    async with real_cluster.RealCluster(ports) as net:
        yield net
        await asyncio.gather(*(_close(net, run) for run in net.opened))


async def _close(net, run):
    """Or the next test would find it."""
    if head := await net.run_head(run):
        if head.state in (RunState.RUNNING, RunState.STARVED):
            await net.cancel_run(run)
        await net.close_run(run)
