"""Which new runs are taken up while few calls are left."""

from types import SimpleNamespace

import pytest

from cranker.tracking.admission import Admission
from tests.engine.makers import address, head


@pytest.mark.parametrize(("left_calls", "admitted"), [(0, 0), (50, 1), (100, 2), (500, 4)])
def test_any_calls_that_are_left_take_up_one_small_run(left_calls, admitted):
    admission = Admission(SimpleNamespace(low=True, left_calls=left_calls), lambda *_: True)
    heads = {address(f"run {n}"): head(opened_slot=1, core_length=30_000) for n in range(4)}
    assert len(admission.scanned(100, heads)) == admitted
