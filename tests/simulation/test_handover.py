import pytest

from cranker.localnet.links import HOLDING_SLOTS
from tests.conformance.handover import Handover
from tests.conformance.record import recorded_handover
from tests.support.validator_rpc import PlainRpc


@pytest.mark.localnet(
    profile="public",
    account_limit=20_000_000,
    blockhash_life_blocks=150,
    leader_spread_s=0,
    late_share=0,
)
async def test_the_localnets_leaders_change_as_agaves_did(net):
    async with PlainRpc(net.rpc_url) as rpc:
        assert await Handover(net, rpc, HOLDING_SLOTS).play() == recorded_handover()
