"""A speed is asserted for the median seed, so that no change is judged by one seed's luck."""

import functools
import inspect


def median_seed(test):
    """The test takes a `seed`, and passes if two of three seeds do."""

    @functools.wraps(test)
    def with_three_seeds(**parameters):
        passes = 0
        for seed in range(3):
            try:
                test(seed=seed, **parameters)
                passes += 1
            except AssertionError:
                if seed > passes:  # the second to fail
                    raise
            if passes == 2:
                return

    signature = inspect.signature(test)
    others = [each for each in signature.parameters.values() if each.name != "seed"]
    with_three_seeds.__signature__ = signature.replace(parameters=others)
    return with_three_seeds
