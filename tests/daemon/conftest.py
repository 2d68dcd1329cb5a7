import pytest

from tests.daemon.scene import PROFILE, Scene
from tests.support.forks import ForkedLocalnet


@pytest.fixture
async def scene(request, tmp_path):
    marker = request.node.get_closest_marker("localnet")
    async with ForkedLocalnet("fast", **PROFILE | (marker.kwargs if marker else {})) as net:
        scene = Scene(net, await net.new_wallet(), tmp_path)
        yield scene
        for daemon in scene.daemons:
            if daemon.process:
                await daemon.kill()
            print(daemon.output[-8_000:])


@pytest.fixture
def net(scene):
    return scene.net
