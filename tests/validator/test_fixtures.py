from tests.conformance.handover import Handover
from tests.conformance.record import record, recorded, recorded_handover
from tests.conformance.shapes import compare
from tests.support.real_cluster import HOLDING_SLOTS, RealCluster
from tests.support.validator_rpc import PlainRpc


async def test_the_recorded_replies_are_still_true(ports, validator):
    async with RealCluster(ports, near=True) as near:
        exchanges = await record(near)
    validator.opened += near.opened
    assert compare(recorded(), exchanges) == []


async def test_the_recorded_rules_for_changing_leaders_are_still_true(validator):
    async with PlainRpc(validator.rpc_url) as rpc:
        handover = Handover(validator, rpc, HOLDING_SLOTS, (await validator.identities())[:1])
        assert await handover.play() == recorded_handover()
