"""The arithmetic of priority fees, and the least and the most that a turn can request."""

from cranker.model.constants import MAX_COMPUTE_UNITS, MAX_LOADED_BYTES
from cranker.model.records import Shape

MIN_TIP_LAMPORTS = 1_000

# No turn can cost less than the first. A change of fee rules shows in the second.
SMALLEST = Shape(1_000, 32 * 1024)
LARGEST = Shape(MAX_COMPUTE_UNITS, MAX_LOADED_BYTES)

_MICRO = 1_000_000


def priority_fee_lamports(price_microlamports: int, compute_limit: int) -> int:
    return -(-price_microlamports * compute_limit // _MICRO)


def price_for(lamports: int, compute_limit: int) -> int:
    """The highest price whose priority fee is within `lamports`."""
    return lamports * _MICRO // compute_limit
