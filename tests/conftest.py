import pytest
from hypothesis import HealthCheck, settings

from tests.support.forks import ForkedLocalnet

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
