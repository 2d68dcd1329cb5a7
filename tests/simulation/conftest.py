import pytest

from tests.daemon.scene import PROFILE
from tests.simulation.scene import SimulatedScene
from tests.simulation.wires import WiredLoop
from tests.support.clusters import cluster_for


def pytest_asyncio_loop_factories(config, item):
    return {"simulated": WiredLoop}


@pytest.fixture
async def scene(request, tmp_path):
    """`@pytest.mark.localnet(profile="public", seed=3, slot_s=0.4)` chooses another world."""
    async with cluster_for(request, profile="today", **PROFILE) as net:
        scene = SimulatedScene(net, await net.new_wallet(), tmp_path)
        yield scene
        for daemon in scene.daemons:
            print(daemon.output[-8_000:])
        await scene.end()


@pytest.fixture
def net(scene):
    return scene.net
