import pytest

from tests.support.clusters import daemon_for


@pytest.fixture
async def operator(localnet, tmp_path):
    """Settings and a funded wallet, with no daemon started."""
    return daemon_for(localnet, await localnet.new_wallet(), tmp_path)
