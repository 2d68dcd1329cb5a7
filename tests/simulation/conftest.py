import gc
from collections import ChainMap

import pytest

from tests.daemon.scene import PROFILE
from tests.simulation.scene import SimulatedScene
from tests.simulation.wires import WiredLoop
from tests.simulation.world import World


def pytest_asyncio_loop_factories(config, item):
    return {"simulated": WiredLoop}


@pytest.fixture
async def scene(request, tmp_path):
    """`@pytest.mark.localnet(profile="public", seed=3, slot_s=0.4)` chooses another world."""
    gc.collect()  # or what an earlier test left could be finalised into this daemon's log
    overrides = [marker.kwargs for marker in request.node.iter_markers("localnet")]
    async with World(**ChainMap(*overrides, PROFILE, {"profile": "today"})) as net:
        scene = SimulatedScene(net, await net.new_wallet(), tmp_path)
        yield scene
        for daemon in scene.daemons:
            print(daemon.output[-8_000:])
        await scene.end()


@pytest.fixture
def net(scene):
    return scene.net
