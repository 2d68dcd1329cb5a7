from collections import ChainMap

import pytest

from tests.daemon.scene import PROFILE, Scene
from tests.support.forks import ForkedLocalnet


@pytest.fixture
async def scene(request, tmp_path):
    overrides = [marker.kwargs for marker in request.node.iter_markers("localnet")]
    async with ForkedLocalnet("fast", **ChainMap(*overrides, PROFILE)) as net:
        scene = Scene(net, await net.new_wallet(), tmp_path)
        yield scene
        for daemon in scene.daemons:
            if daemon.process:
                await daemon.kill()
            print(daemon.output[-8_000:])


@pytest.fixture
def net(scene):
    return scene.net
