"""What is remembered of a run's rivals, and when their price is sampled."""

import pytest

from cranker.engine.prices.rivals import Rivals


@pytest.mark.parametrize(("slot", "pipelining"), [(1_150, True), (1_151, False)])
def test_a_run_that_is_still_being_turned_is_taken_to_have_its_last_rival(slot, pipelining):
    rivals = Rivals()
    rivals.took(1_000, 10)
    assert not rivals.pipelining(slot)
    rivals.still_there(slot)
    assert rivals.pipelining(slot) is pipelining


def test_empty_samples_are_repeated_quickly_only_while_the_run_waits_for_them():
    rivals, asked_at = Rivals(), []
    rivals.took(1_000, 10)
    for sixteenths in range(160):
        if rivals.wants_sample(now := sixteenths / 16, every_s=1):
            rivals.sampled([], now)
            asked_at.append(now)
    assert sum(at < 3 for at in asked_at) == 10
    assert sum(at >= 4 for at in asked_at) == 6
