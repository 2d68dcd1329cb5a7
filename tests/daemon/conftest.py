import pytest

from tests.daemon.scene import PROFILE, Scene
from tests.support.clusters import cluster_for


@pytest.fixture
async def scene(request, tmp_path):
    async with cluster_for(request, **PROFILE) as net:
        scene = Scene(net, await net.new_wallet(), tmp_path)
        yield scene
        for daemon in scene.daemons:
            if daemon.process:
                await daemon.kill()
            print(daemon.output[-8_000:])


@pytest.fixture
def net(scene):
    return scene.net
