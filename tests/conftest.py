import pytest

from cranker.localnet.handle import Localnet


@pytest.fixture
async def localnet(request):
    """A cluster with 80 ms slots. `@pytest.mark.localnet(slot_s=0.2)` overrides its profile."""
    marker = request.node.get_closest_marker("localnet")
    async with Localnet("fast", **(marker.kwargs if marker else {})) as net:
        yield net


def pytest_configure(config):
    config.addinivalue_line("markers", "localnet(**overrides): the `localnet` fixture's profile")
