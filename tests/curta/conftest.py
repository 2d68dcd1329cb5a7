import pytest
from solana.rpc.async_api import AsyncClient

from cranker.curta.client import Client


@pytest.fixture
async def connection(localnet):
    async with AsyncClient(localnet.rpc_url) as connection:
        yield connection


@pytest.fixture
def costs():
    """Each cost that `client` asked about."""
    return []


@pytest.fixture
def client(localnet, connection, costs):
    return Client(connection, localnet.program_id, approve=lambda cost: not costs.append(cost))
