import aiohttp
import pytest

from tests.localnet.client import Client


@pytest.fixture
async def rpc(localnet):
    async with aiohttp.ClientSession() as session:
        yield Client(localnet, session, localnet.rpc_url)
