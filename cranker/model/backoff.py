"""The one rule for how long to wait after failures."""


def backoff_s(failures: int, first_s: float, longest_s: float, growth: float = 2.0) -> float:
    """Nothing after no failure, `first_s` after one, and `growth` times more for each next."""
    return min(first_s * growth ** min(failures - 1, 64), longest_s) if failures > 0 else 0.0
