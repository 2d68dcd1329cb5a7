from tests.conformance.record import record, recorded
from tests.conformance.shapes import compare


async def test_the_recorded_replies_are_still_true(validator):
    assert compare(recorded(), await record(validator)) == []
