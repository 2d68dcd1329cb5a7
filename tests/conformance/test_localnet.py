import pytest

from tests.conformance.record import record, recorded
from tests.conformance.shapes import compare


# The scene has one blockhash, which must last as many seconds as on a real cluster.
@pytest.mark.localnet(
    blockhash_life_blocks=750, status_cache_slots=1_500, slices_notifications=True, takes_quic=True
)
async def test_the_localnet_answers_as_agave_did(localnet):
    assert compare(recorded(), await record(localnet)) == []


def test_the_comparison_sees_fields_types_and_fees():
    def exchange(result):
        return {"call": {"method": "getTransaction", "reply": {"result": result}}}

    original = exchange({"slot": 1, "fee": 5_000})
    assert compare(original, exchange({"slot": 2, "fee": 5_000})) == []
    for changed in ({"slot": "1", "fee": 5_000}, {"slot": 1, "fee": 5_001}, {"slot": 1}):
        assert len(compare(original, exchange(changed))) == 1
