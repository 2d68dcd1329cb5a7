import pytest

from tests.support.daemon import Daemon


@pytest.fixture
async def operator(localnet, tmp_path):
    """Settings and a funded wallet, with no daemon started."""
    return Daemon(localnet, await localnet.new_wallet(), tmp_path)
