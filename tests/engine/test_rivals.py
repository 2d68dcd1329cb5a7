"""When a rival's price is sampled."""

from cranker.engine.prices.rivals import Rivals


def test_empty_samples_are_repeated_quickly_only_while_the_run_waits_for_them():
    rivals, asked_at = Rivals(), []
    rivals.took(1_000, 10)
    for sixteenths in range(160):
        if rivals.wants_sample(now := sixteenths / 16, every_s=1):
            rivals.sampled([], now)
            asked_at.append(now)
    assert sum(at < 3 for at in asked_at) == 10
    assert sum(at >= 4 for at in asked_at) == 6
