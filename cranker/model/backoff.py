"""The one rule for how long to wait after failures."""


def backoff_s(failures: int, first_s: float, longest_s: float) -> float:
    """Nothing after no failure, `first_s` after one, and twice as long for each further one."""
    return min(first_s * 2.0 ** min(failures - 1, 64), longest_s) if failures > 0 else 0.0
